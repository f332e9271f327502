package main

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

// manyClients times all the tokens that clients get in a second, prompts included.
func manyClients(ctx context.Context, r rig, hosts []host) (_ []comparison, err error) {
	const clients, promptTokens, answerTokens = 8, 4, 32
	var running servers
	defer running.stop(&err)
	ours, err := r.serveWeft(ctx, &running, arrangement{name: "weft", hosts: hosts, parallel: "layers", slots: clients, context: shortContext})
	if err != nil {
		return nil, err
	}
	peer, err := r.serveLlama(ctx, &running, r.peer.bin, arrangement{name: "llama-server, two rpc-servers", hosts: hosts, slots: clients, context: shortContext})
	if err != nil {
		return nil, err
	}
	rng := rand.New(rand.NewPCG(4, 0))
	crowd := func(e endpoint, size int) probe {
		return probe{fmt.Sprintf("%s, %d at once", e.name, size), func() (float64, error) {
			return crowdRate(ctx, e, rng, size, promptTokens, answerTokens)
		}}
	}
	rates, err := probeInTurns(r.rounds, crowd(ours.endpoint, clients), crowd(ours.endpoint, 1), crowd(peer, clients))
	const figure = "8 clients, tokens/s"
	return []comparison{atLeast(3, figure, rates[0], "one client", rates[1]), atLeast(1.3, figure, rates[0], peer.name, rates[2])}, err
}

// crowdRate has clients ask at once, and gives the tokens that they all got in a second.
func crowdRate(ctx context.Context, e endpoint, rng *rand.Rand, clients, promptTokens, answerTokens int) (float64, error) {
	var group errgroup.Group
	began := time.Now()
	for range clients {
		q := question{Prompt: randomPrompt(rng, promptTokens), MaxTokens: answerTokens}
		group.Go(func() error { _, err := e.ask(ctx, q); return err })
	}
	err := group.Wait()
	return float64(clients*answerTokens) / time.Since(began).Seconds(), err
}

// secondTurn times the first token of both turns of a chat that opens with 2,000 tokens.
func secondTurn(ctx context.Context, r rig) (_ []comparison, err error) {
	const tokens = 2000
	var running servers
	defer running.stop(&err)
	e, err := r.serveWeft(ctx, &running, arrangement{name: "weft", hosts: r.sharing(2), parallel: "layers", context: 2 * tokens})
	if err != nil {
		return nil, err
	}
	start := comparison{Figure: "second turn's first token, s", Against: "the first turn's", Target: 0.1}
	for round := range r.rounds {
		chat := []message{{"user", fmt.Sprint(round, strings.Repeat(" a", tokens))}}
		first, err := e.ask(ctx, question{Messages: chat, MaxTokens: decodeSteps})
		if err != nil {
			return nil, err
		}
		chat = append(chat, message{"assistant", first.text}, message{"user", "And what happened next?"})
		second, err := e.ask(ctx, question{Messages: chat, MaxTokens: decodeSteps})
		if err != nil {
			return nil, err
		}
		log.Printf("%d tokens started after %s, and then %d after %s", first.PromptTokens, first.first, second.PromptTokens, second.first)
		start.Samples, start.References = append(start.Samples, second.first.Seconds()), append(start.References, first.first.Seconds())
	}
	return []comparison{start}, nil
}

// shortRequest times the whole answer to "Hi", sent half a second after much other work.
func shortRequest(ctx context.Context, r rig) (results []comparison, err error) {
	var running servers
	defer running.stop(&err)
	e, err := r.serveWeft(ctx, &running, arrangement{name: "weft", hosts: r.apart(2), parallel: "layers", slots: 16, context: 4096})
	if err != nil {
		return nil, err
	}
	rng := rand.New(rand.NewPCG(5, 0))
	for _, load := range []struct {
		name                            string
		requests, promptTokens, choices int
		answerTokens                    int
	}{{"8 prompts of 900 tokens", 8, 900, 1, 16}, {"64 choices", 1, 30, 64, 64}} {
		play := func(withHi bool) (hi, all float64, err error) {
			var group errgroup.Group
			began := time.Now()
			for range load.requests {
				q := question{Prompt: randomPrompt(rng, load.promptTokens), Choices: load.choices, MaxTokens: load.answerTokens}
				group.Go(func() error { _, err := e.ask(ctx, q); return err })
			}
			if withHi {
				group.Go(func() error {
					time.Sleep(500 * time.Millisecond)
					asked := time.Now()
					_, err := e.ask(ctx, question{Messages: []message{{"user", "Hi"}}, MaxTokens: 12})
					hi = time.Since(asked).Seconds()
					return err
				})
			}
			err = group.Wait()
			return hi, time.Since(began).Seconds(), err
		}
		wait := comparison{Figure: "Hi beside " + load.name + ", s", Against: "their time", Target: 0.2}
		cost := comparison{Figure: load.name + " with Hi, s", Against: "without it", Target: 1.1}
		if err := takeTurns(r.rounds, func() error {
			hi, all, err := play(true)
			wait.Samples, wait.References, cost.Samples = append(wait.Samples, hi), append(wait.References, all), append(cost.Samples, all)
			return err
		}, func() error {
			_, all, err := play(false)
			cost.References = append(cost.References, all)
			return err
		}); err != nil {
			return nil, err
		}
		results = append(results, wait, cost)
	}
	return results, nil
}
