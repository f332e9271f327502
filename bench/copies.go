package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"
)

// copies times 16 clients on two workers of one core each, and on one. Two servers that
// know nothing of each other, with half the clients each, show what the machine allows.
func copies(ctx context.Context, r rig) (_ []comparison, err error) {
	const clients, promptTokens, answerTokens, target = 16, 4, 48, 1.85
	var running servers
	defer running.stop(&err)
	hosts := r.apart(2)
	for i := range hosts {
		hosts[i].flags = []string{"--models-dir", filepath.Dir(r.model)} // four loads over the network would take most of the time
	}
	all, err := r.serveEach(ctx, &running,
		arrangement{name: "two workers", hosts: hosts, parallel: "auto", slots: clients, context: shortContext},
		arrangement{name: "one worker of one core", hosts: hosts[:1], parallel: "auto", slots: clients, context: shortContext},
		arrangement{name: "a server on the other core", hosts: hosts[1:], parallel: "auto", slots: clients, context: shortContext})
	if err != nil {
		return nil, err
	}
	both, one, other := all[0].endpoint, all[1].endpoint, all[2].endpoint
	rng := rand.New(rand.NewPCG(6, 0))
	crowd := func(name string, endpoints ...endpoint) probe {
		return probe{name, func() (float64, error) {
			var group errgroup.Group
			began := time.Now()
			for i := range clients {
				q := question{Prompt: randomPrompt(rng, promptTokens), MaxTokens: answerTokens}
				group.Go(func() error { _, err := endpoints[i%len(endpoints)].ask(ctx, q); return err })
			}
			err := group.Wait()
			return clients * answerTokens / time.Since(began).Seconds(), err
		}}
	}
	ours := crowd(both.name, both)
	if err := await(ctx, func() error { // the clients' waiting is what loads the copy
		missing := both.hasCopies(ctx, 2) // asked first, so that the copy has had a whole round before it is timed
		_, err := ours.measure()
		return cmp.Or(err, missing)
	}); err != nil {
		return nil, err
	}
	rates, err := probeInTurns(r.rounds, ours, crowd(one.name, one), crowd("two servers", one, other))
	const figure = "16 clients, tokens/s"
	return []comparison{
		atLeast(target, figure, rates[0], one.name, rates[1]),
		atLeast(target, figure, rates[2], "one core, for two separate servers", rates[1]),
		atLeast(0.95, figure, rates[0], "two separate servers", rates[2]),
	}, err
}

func (e endpoint) hasCopies(ctx context.Context, want int) error {
	body, err := e.call(ctx, http.MethodGet, "/status", nil)
	if err != nil {
		return err
	}
	defer body.Close()
	var status struct{ Models []struct{ Copies []struct{} } }
	if err := json.NewDecoder(body).Decode(&status); err != nil || len(status.Models) == 0 || len(status.Models[0].Copies) != want {
		return fmt.Errorf("%s does not have %d copies of its model", e.name, want)
	}
	return nil
}
