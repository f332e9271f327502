package main

import (
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

const shortContext = 256

func shortTokens() []int32 { return randomPrompt(rand.New(rand.NewPCG(1, 0)), 8) }

// serveEach starts a weft endpoint for each arrangement.
func (r rig) serveEach(ctx context.Context, running *servers, arrangements ...arrangement) (endpoints []weftEndpoint, err error) {
	for _, a := range arrangements {
		e, err := r.serveWeft(ctx, running, a)
		if err != nil {
			return nil, err
		}
		endpoints = append(endpoints, e)
	}
	return endpoints, nil
}

// pipelinedPrefill times a long prompt on two workers of one core each, and on one.
func pipelinedPrefill(ctx context.Context, r rig) (_ []comparison, err error) {
	const tokens = 2048
	var running servers
	defer running.stop(&err)
	endpoints, err := r.serveEach(ctx, &running,
		arrangement{name: "two workers", hosts: r.apart(2), parallel: "layers", context: tokens + 1},
		arrangement{name: "one worker of one core", hosts: r.apart(1), parallel: "layers", context: tokens + 1})
	if err != nil {
		return nil, err
	}
	var probes []probe
	rng := rand.New(rand.NewPCG(2, 0))
	for _, e := range endpoints {
		probes = append(probes, probe{e.name, func() (float64, error) {
			began := time.Now()
			_, err := e.ask(ctx, question{Prompt: randomPrompt(rng, tokens), MaxTokens: 1})
			return tokens / time.Since(began).Seconds(), err
		}})
	}
	rates, err := probeInTurns(r.rounds, probes...)
	return []comparison{atLeast(1.7, "prefill of 2,048, tokens/s", rates[0], endpoints[1].name, rates[1])}, err
}

// tensorParallel times one stream on two workers of one core each. One worker with
// both cores shows how much the memory bus allows when there is nothing to exchange.
func tensorParallel(ctx context.Context, r rig) (_ []comparison, err error) {
	var running servers
	defer running.stop(&err)
	ours, err := r.serveEach(ctx, &running,
		arrangement{name: "two workers by tensors", hosts: r.apart(2), parallel: "tensor", context: shortContext},
		arrangement{name: "one worker of one core", hosts: r.apart(1), parallel: "layers", context: shortContext},
		arrangement{name: "one worker of two cores", hosts: []host{{cores: r.cores[:min(2, len(r.cores))]}}, parallel: "layers", context: shortContext})
	if err != nil {
		return nil, err
	}
	peer, err := r.serveLlama(ctx, &running, r.peer.bin, arrangement{name: "llama.cpp, two rpc-servers", hosts: r.apart(2), context: shortContext})
	if err != nil {
		return nil, err
	}
	rates, err := decodeRates(ctx, r.rounds, shortTokens(), ours[0].endpoint, ours[1].endpoint, peer, ours[2].endpoint)
	if err != nil {
		return nil, err
	}
	target := 1.5
	if strings.Contains(r.model, "Q8_0") { // more bytes for each exchange
		target = 1.6
	}
	return []comparison{
		atLeast(target, decodeFigure, rates[0], ours[1].name, rates[1]), atLeast(target, decodeFigure, rates[0], peer.name, rates[2]),
		atLeast(0.95, decodeFigure, rates[0], ours[2].name, rates[3]),
		ours[0].predictionError(rates[0]), ours[1].predictionError(rates[1]), ours[2].predictionError(rates[3]),
	}, nil
}

// slowLinks times four workers by layers with a delay on every link. Those without
// one have the same relays.
func slowLinks(ctx context.Context, r rig) (_ []comparison, err error) {
	const delay, allowedMilliseconds = 2 * time.Millisecond, 11
	behind := func(delay time.Duration) []host { return slices.Repeat([]host{{cores: r.cores, delay: &delay}}, 4) }
	var running servers
	defer running.stop(&err)
	ours, err := r.serveEach(ctx, &running,
		arrangement{name: "four workers, 2 ms links", hosts: behind(delay), parallel: "layers", context: shortContext},
		arrangement{name: "four workers, no delay", hosts: behind(0), parallel: "layers", context: shortContext})
	if err != nil {
		return nil, err
	}
	peer, err := r.serveLlama(ctx, &running, r.peer.bin, arrangement{name: "llama.cpp, four rpc-servers, 2 ms links", hosts: behind(delay), context: shortContext})
	if err != nil {
		return nil, err
	}
	rates, err := decodeRates(ctx, r.rounds, shortTokens(), ours[0].endpoint, ours[1].endpoint, peer)
	if err != nil {
		return nil, err
	}
	added := comparison{Figure: "added to a token by the delay, ms", Against: "the limit", Target: 1}
	for i := range rates[0] {
		added.Samples, added.References = append(added.Samples, 1e3/rates[0][i]-1e3/rates[1][i]), append(added.References, allowedMilliseconds)
	}
	return []comparison{added, atLeast(1.1, decodeFigure, rates[0], peer.name, rates[2]), ours[0].predictionError(rates[0])}, nil
}

// unequalWorkers offers `--parallel auto` a second worker that has no vector kernels.
func unequalWorkers(ctx context.Context, r rig) (_ []comparison, err error) {
	var running servers
	defer running.stop(&err)
	both := r.apart(2)
	both[1].env = []string{"WEFT_CPU=generic"}
	ours, err := r.serveEach(ctx, &running,
		arrangement{name: "a fast and a slow worker", hosts: both, parallel: "auto", context: shortContext},
		arrangement{name: "the fast one alone", hosts: both[:1], parallel: "auto", context: shortContext})
	if err != nil {
		return nil, err
	}
	rates, err := decodeRates(ctx, r.rounds, shortTokens(), ours[0].endpoint, ours[1].endpoint)
	if err != nil {
		return nil, err
	}
	return []comparison{atLeast(0.95, decodeFigure, rates[0], ours[1].name, rates[1]), ours[0].predictionError(rates[0])}, nil
}
