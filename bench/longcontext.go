package main

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const longPrompt = 8192

// longContext times decoding after 8,192 tokens, on one worker.
func longContext(ctx context.Context, r rig) (_ []comparison, err error) {
	const length = longPrompt + shortContext
	var running servers
	defer running.stop(&err)
	prompt := randomPrompt(rand.New(rand.NewPCG(3, 0)), longPrompt)
	ours, err := r.serveWeft(ctx, &running, arrangement{name: "weft", hosts: r.sharing(1), parallel: "layers", context: length})
	if err != nil {
		return nil, err
	}
	endpoints := []endpoint{ours.endpoint}
	for _, flash := range []string{"on", "off"} {
		peer, err := r.serveLlama(ctx, &running, r.peer.bin, arrangement{
			name: llamaName + ", flash attention " + flash, context: length,
			flags: []string{"-fa", flash, "-dev", "none", "--cache-ram", "0", "--slot-save-path", r.modelDir + "/"},
		})
		if err == nil {
			err = r.fill(ctx, peer, prompt, "flash-"+flash)
		}
		if err != nil {
			return nil, err
		}
		endpoints = append(endpoints, peer)
	}
	if r.ik.bin != "" {
		peer, err := r.serveLlama(ctx, &running, r.ik.bin, arrangement{name: ikName, context: length, flags: []string{"-rtr", "--log-disable"}})
		if err != nil {
			return nil, err
		}
		endpoints = append(endpoints, peer)
	}
	decoded, err := againstFastest(ctx, r.rounds, 1.1, longFigure, prompt, endpoints)
	return []comparison{decoded}, err
}

const longFigure = "decode at 8,192, tokens/s"

// againstFastest compares the decoding of the first endpoint with that of the fastest other.
func againstFastest(ctx context.Context, rounds int, target float64, figure string, prompt []int32, endpoints []endpoint) (comparison, error) {
	// This round reads the prompt, and does not count.
	if _, err := decodeRates(ctx, 1, prompt, endpoints...); err != nil {
		return comparison{}, err
	}
	rates, err := decodeRates(ctx, rounds, prompt, endpoints...)
	if err != nil {
		return comparison{}, err
	}
	medians := make([]float64, len(rates))
	for i := 1; i < len(rates); i++ {
		medians[i] = median(rates[i])
	}
	best := slices.Index(medians, slices.Max(medians))
	return atLeast(target, figure, rates[0], endpoints[best].name, rates[best]), nil
}

// fill puts the prompt into llama.cpp's cache. That takes minutes, so the cache is
// saved for each layout, and serves for every mix of the generated model: its values
// do not change the time.
func (r rig) fill(ctx context.Context, e endpoint, prompt []int32, layout string) error {
	shapes, _, _ := strings.Cut(trial{model: r.model}.modelName(), "-random-")
	file := shapes + "-" + layout + ".slot"
	action := "restore"
	if _, err := os.Stat(filepath.Join(r.modelDir, file)); err != nil {
		log.Printf("%s reads %d tokens", e.name, len(prompt))
		if _, err := e.ask(ctx, question{Prompt: prompt, MaxTokens: 1}); err != nil {
			return err
		}
		action = "save"
	}
	body, err := e.call(ctx, http.MethodPost, "/slots/0?action="+action, fmt.Appendf(nil, `{"filename":%q}`, file))
	if err != nil {
		return err
	}
	return body.Close()
}
