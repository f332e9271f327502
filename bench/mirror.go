package main

import (
	"context"
	"log"
	"math/rand/v2"
	"time"
)

// longRecovery has one round, since each takes a long prefill.
func longRecovery(ctx context.Context, r rig) ([]comparison, error) { return recovery(ctx, r, 8192, 1) }

// onRecurrentModel runs a scenario on one period of Qwen3.5's layers, of which three in
// four are recurrent, in place of the rig's model.
func onRecurrentModel(run scenarioRun) scenarioRun { return onPreset("qwen3.5-35b-a3b", 4, run) }

// mirrorCost times a long prompt and its answer with mirrors and without. Each worker has
// one core, so no idle one can hide the copying in the prefill.
func mirrorCost(ctx context.Context, r rig, promptTokens int) (_ []comparison, err error) {
	const (
		answerTokens = 129
		// catchUp lets a mirror finish, so that the other side does not pay for it.
		catchUp = time.Second
	)
	var running servers
	defer running.stop(&err)
	with := arrangement{name: "mirrored", hosts: r.apart(2), parallel: "layers", context: promptTokens + answerTokens}
	without := with
	without.name, without.flags = "--no-mirror", []string{"--no-mirror"}
	endpoints, err := r.serveEach(ctx, &running, with, without)
	if err != nil {
		return nil, err
	}
	var prefills, decodes [2][]float64
	var steps []func() error
	for i, e := range endpoints {
		rng := rand.New(rand.NewPCG(15, 0)) // both get the same prompts, and so use the same experts
		steps = append(steps, func() error {
			reply, err := e.ask(ctx, question{Prompt: randomPrompt(rng, promptTokens), MaxTokens: answerTokens})
			prefillRate, decodeRate := float64(promptTokens)/reply.first.Seconds(), reply.decodeRate()
			prefills[i], decodes[i] = append(prefills[i], prefillRate), append(decodes[i], decodeRate)
			log.Printf("%s: prefill %.4g, decode %.4g", e.name, prefillRate, decodeRate)
			time.Sleep(catchUp)
			return err
		})
	}
	err = takeTurns(r.rounds, steps...)
	return []comparison{
		atLeast(0.95, "prefill, tokens/s", prefills[0], without.name, prefills[1]),
		atLeast(0.95, decodeFigure, decodes[0], without.name, decodes[1]),
	}, err
}
