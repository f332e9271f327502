package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// gpuNames is one GPU, as weft and as llama.cpp call it.
type gpuNames struct{ ours, peers string }

// checkPeer refuses a llama.cpp that lacks the GPU, and so would lose on the CPU. To it, "none" is the CPU.
func (g gpuNames) checkPeer(listed string) error {
	if g.peers == "none" || strings.Contains(listed, " "+g.peers+":") {
		return nil
	}
	return fmt.Errorf("llama-server has no device %s: build it with -DGGML_CUDA=ON, or give --llama-gpu one of its list:\n%s", g.peers, listed)
}

func gpuExperts(ctx context.Context, r rig) (_ []comparison, err error) {
	if r.model, err = generateEvenlyRouted(r.modelDir, 8, false); err != nil {
		return nil, err
	}
	results, err := sameGPU(ctx, r)
	return on(r.model, results...), err
}

// sameGPU has both servers hold the whole model on one GPU, and take turns.
func sameGPU(ctx context.Context, r rig) ([]comparison, error) {
	const longPrompt, shortPrompt, longAnswer, shortAnswer, clients = 2048, 32, 128, 64, 64
	listed, err := output(exec.CommandContext(ctx, filepath.Join(r.peer.bin, "llama-server"), "--list-devices"))
	if err == nil {
		err = r.gpu.checkPeer(string(listed))
	}
	if err != nil {
		return nil, err
	}
	rng := rand.New(rand.NewPCG(6, 0))
	alone, err := r.compareOnGPU(ctx, arrangement{context: longPrompt + 256},
		gpuFigure{decodeFigure, 1.2, func(e endpoint) (float64, error) {
			answer, err := e.ask(ctx, question{Prompt: randomPrompt(rng, shortPrompt), MaxTokens: 1 + longAnswer})
			return answer.decodeRate(), err
		}},
		gpuFigure{"prefill, tokens/s", 1, func(e endpoint) (float64, error) {
			began := time.Now()
			_, err := e.ask(ctx, question{Prompt: randomPrompt(rng, longPrompt), MaxTokens: 1})
			return longPrompt / time.Since(began).Seconds(), err
		}})
	if err != nil {
		return nil, err
	}
	together, err := r.compareOnGPU(ctx, arrangement{slots: clients, context: 256},
		gpuFigure{fmt.Sprint(clients, " clients, tokens/s"), 1.5, func(e endpoint) (float64, error) {
			return crowdRate(ctx, e, rng, clients, shortPrompt, shortAnswer)
		}})
	return append(alone, together...), err
}

// A gpuFigure is a rate, and the least ratio of weft's to llama.cpp's.
type gpuFigure struct {
	name    string
	target  float64
	measure func(endpoint) (float64, error)
}

func (r rig) compareOnGPU(ctx context.Context, a arrangement, figures ...gpuFigure) (results []comparison, err error) {
	var running servers
	defer running.stop(&err)
	a.name, a.flags = "llama-server on "+r.gpu.peers, []string{"--device", r.gpu.peers, "-ngl", "999", "-fit", "off", "--cache-ram", "0"}
	peer, err := r.serveLlama(ctx, &running, r.peer.bin, a)
	if err != nil {
		return nil, err
	}
	a.name, a.flags, a.devices, a.parallel = "weft on "+r.gpu.ours, nil, r.gpu.ours, "auto"
	ours, err := r.serveWeft(ctx, &running, a)
	if err != nil {
		return nil, err
	}
	for _, f := range figures {
		of := func(e endpoint) probe {
			return probe{e.name + ", " + f.name, func() (float64, error) { return f.measure(e) }}
		}
		// The first round does not count: in it both engines load kernels and record their graphs.
		rates, err := probeInTurns(1+r.rounds, of(ours.endpoint), of(peer))
		if err != nil {
			return nil, err
		}
		results = append(results, atLeast(f.target, f.name, rates[0][1:], peer.name, rates[1][1:]))
	}
	return results, nil
}
