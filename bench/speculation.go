package main

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/schedule"
	"github.com/weft/weft/split"
)

// Random weights cannot give a real rate of acceptance. So these cases are their own
// coordinator, with a drafter that knows the answer, costs nothing, and errs at a set rate.

const (
	speculationSteps = 192
	defaultDrafts    = 7 // the default of --draft
)

// oracle drafts a text, but for the positions that it has wrong.
type oracle struct {
	text  []int32
	wrong []bool
}

func newOracle(text []int32, acceptance float64, seed uint64) oracle {
	o, rng := oracle{text, make([]bool, len(text))}, rand.New(rand.NewPCG(seed, 0))
	// An exact count at random places, so that rounds differ only in where the errors fall.
	for _, position := range rng.Perm(len(text))[:int((1-acceptance)*float64(len(text))+0.5)] {
		o.wrong[position] = true
	}
	return o
}

func (o *oracle) Draft(_ context.Context, tokens []int32, most int) []int32 {
	return o.after(len(tokens), most)
}

func (o *oracle) after(length, most int) (drafts []int32) {
	for position := length; position < min(length+most, len(o.text)); position++ {
		if drafts = append(drafts, o.text[position]); o.wrong[position] {
			drafts[len(drafts)-1] ^= 1
		}
	}
	return drafts
}

// speculator is an engine on a cluster, and its drafter.
type speculator struct {
	*schedule.Engine
	drafter *oracle
}

// oneAtATime hides that a program can take several runs at once.
type oneAtATime struct{ schedule.Program }

// speculation times one stream on two workers of one core each, by layers.
func speculation(ctx context.Context, r rig, delay *time.Duration) (results []comparison, err error) {
	var running servers
	defer running.stop(&err)
	hosts := r.apart(2)
	for i := range hosts {
		hosts[i].delay = delay
	}
	c, err := r.coordinate(ctx, &running, r.model, cluster.Config{Spread: true, Parallel: split.Layers}, hosts...)
	if err != nil {
		return nil, err
	}
	defer c.close()
	var plain, pipelined, serial speculator
	for _, s := range []*speculator{&pipelined, &serial, &plain} {
		if *s, err = newSpeculator(ctx, c, s != &plain, s != &serial); err != nil {
			return nil, err
		}
		defer s.Close()
	}
	text, _, err := plain.answer(ctx)
	if err != nil {
		return nil, err
	}
	probes := []probe{plain.probe(ctx, "no drafts", text, 0), pipelined.probe(ctx, "pipelined drafts", text, 0.9), serial.probe(ctx, "drafts that are not pipelined", text, 0.9)}
	if delay == nil {
		probes = append(probes, pipelined.probe(ctx, "drafts that are always wrong", text, 0))
	}
	rates, err := probeInTurns(r.rounds, probes...)
	if err != nil {
		return nil, err
	}
	const figure = "decode with drafts right 90% of the time, tokens/s"
	if results = []comparison{atLeast(2, figure, rates[1], probes[0].name, rates[0])}; delay != nil {
		return append(results, atLeast(1.2, figure, rates[1], probes[2].name, rates[2])), nil
	}
	return append(results, atLeast(1.1, figure, rates[1], probes[2].name, rates[2]),
		atLeast(0.95, "decode with drafts that are always wrong, tokens/s", rates[3], probes[0].name, rates[0])), nil
}

func newSpeculator(ctx context.Context, c ownCoordinator, drafts, pipelined bool) (speculator, error) {
	limits := nn.Limits{Context: shortContext}
	if drafts {
		limits.Drafts = defaultDrafts
	}
	program, network, err := c.compile(ctx, limits)
	if err != nil {
		return speculator{}, err
	}
	if !pipelined {
		program = oneAtATime{program}
	}
	drafter := new(oracle)
	return speculator{schedule.NewEngine(program, network, schedule.Options{Drafter: drafter}), drafter}, nil
}

// answer returns the prompt with its greedy answer.
func (s speculator) answer(ctx context.Context) (text []int32, result schedule.Result, err error) {
	text = shortTokens()
	streams, err := s.Submit(ctx, schedule.Request{Prompt: shortTokens(), MaxTokens: 1 + speculationSteps, IgnoreEnd: true})
	if err != nil {
		return nil, result, err
	}
	for token, ok := streams[0].Next(); ok; token, ok = streams[0].Next() {
		text = append(text, token.ID)
	}
	result, err = streams[0].Result()
	return text, result, err
}

// probe fails unless the answer is the given text.
func (s speculator) probe(ctx context.Context, name string, text []int32, acceptance float64) probe {
	var round uint64
	return probe{name, func() (float64, error) {
		round++
		*s.drafter = newOracle(text, acceptance, round)
		got, result, err := s.answer(ctx)
		if err == nil && !slices.Equal(got, text) {
			err = fmt.Errorf("%s changed the answer", name)
		}
		log.Printf("%s: %d of %d draft tokens stood", name, result.Accepted, result.Drafted)
		return float64(result.Decode.Tokens) / result.Decode.Duration.Seconds(), err
	}}
}
