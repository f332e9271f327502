package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"net/http"
	"slices"
	"time"
)

const (
	joinTarget = time.Minute
	// joinPrompt is the tokens of each prompt: enough for two stages to overlap.
	joinPrompt = 384
)

// joiningWorker adds a worker with an empty cache to a server that has its default settings
// and one client with long prompts. A failed request or a changed answer is an error.
func joiningWorker(ctx context.Context, r rig) ([]comparison, error) {
	wait := comparison{Figure: "from a worker's start to its layers, s", Against: "a minute", Target: 1}
	gain := comparison{Figure: "prompt tokens/s after that", Against: "before it", Target: 1.25, AtLeast: true}
	for range r.rounds {
		took, before, after, err := r.addWorker(ctx)
		if err != nil {
			return nil, err
		}
		log.Printf("it had layers after %.1f s; prompts went from %.1f to %.1f tokens/s", took.Seconds(), before, after)
		wait.Samples, wait.References = append(wait.Samples, took.Seconds()), append(wait.References, joinTarget.Seconds())
		gain.Samples, gain.References = append(gain.Samples, after), append(gain.References, before)
	}
	return []comparison{wait, gain}, nil
}

func (r rig) addWorker(ctx context.Context) (took time.Duration, before, after float64, err error) {
	var running servers
	defer running.stop(&err)
	hosts := r.apart(2)
	e, err := r.serveWeft(ctx, &running, arrangement{name: "weft", hosts: hosts[:1], parallel: "auto", slots: 4, context: 4096})
	if err != nil {
		return 0, 0, 0, err
	}
	rng := rand.New(rand.NewPCG(6, 0))
	fresh := func() question { return question{Prompt: randomPrompt(rng, joinPrompt), MaxTokens: 4} }
	first := fresh()
	want, err := e.ask(ctx, first)
	if err != nil {
		return 0, 0, 0, err
	}

	moved, asked := make(chan struct{}), make(chan error, 1)
	go func() {
		for {
			_, err := e.ask(ctx, fresh())
			select {
			case <-moved:
			default:
				if err == nil {
					continue
				}
			}
			asked <- err
			return
		}
	}()
	began := time.Now()
	hosts[1].flags = []string{"--cache-size", "0"}
	if _, err = r.startWorker(ctx, &running, workerName(1), listenAddress(running.cmds[0]), hosts[1]); err == nil {
		err = e.awaitLayers(ctx, workerName(1))
	}
	took = time.Since(began)
	close(moved)
	if err = errors.Join(err, <-asked); err != nil {
		return 0, 0, 0, err
	}

	again, err := e.ask(ctx, first)
	if err == nil && again.text != want.text {
		err = fmt.Errorf("the move changed an answer from %q to %q", want.text, again.text)
	}
	if err != nil {
		return 0, 0, 0, err
	}
	later, err := e.ask(ctx, fresh())
	return took, joinPrompt / want.first.Seconds(), joinPrompt / later.first.Seconds(), err
}

// awaitLayers returns once /status shows layers on a worker.
func (e endpoint) awaitLayers(ctx context.Context, worker string) error {
	type part struct {
		Worker string
		Layers [][2]int
	}
	for deadline := time.Now().Add(3 * joinTarget); time.Now().Before(deadline); time.Sleep(250 * time.Millisecond) {
		body, err := e.call(ctx, http.MethodGet, "/status", nil)
		if err != nil {
			return err
		}
		var status struct{ Models []struct{ Parts []part } }
		if err = errors.Join(json.NewDecoder(body).Decode(&status), body.Close()); err != nil {
			return err
		}
		for _, m := range status.Models {
			if slices.ContainsFunc(m.Parts, func(p part) bool { return p.Worker == worker && len(p.Layers) > 0 }) {
				return nil
			}
		}
	}
	return fmt.Errorf("%s has no layers after %s", worker, 3*joinTarget)
}
