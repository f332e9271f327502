package generate

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
)

// Bench times a prompt of random tokens and, apart from it, greedy steps that
// ignore end tokens. As in llama-bench, both start after depth untimed tokens.
func (e *Engine) Bench(ctx context.Context, promptTokens, decodeTokens, depth int) (timings Timings, err error) {
	if min(promptTokens, decodeTokens, depth) < 0 {
		return timings, errors.New("a benchmark's numbers of tokens cannot be negative")
	}
	if longest := max(promptTokens, decodeTokens+1); longest > e.Context()-depth {
		return timings, fmt.Errorf("%w: the benchmark needs %d tokens after a depth of %d and the context holds %d: raise --context",
			ErrContextFull, longest, depth, e.Context())
	}
	rng := rand.New(rand.NewPCG(1, 1))
	random := func(n int) []int32 {
		tokens := make([]int32, n)
		for i := range tokens {
			tokens[i] = rng.Int32N(int32(e.network.Vocab))
		}
		return tokens
	}
	past := random(depth)
	var result Result
	if depth > 0 {
		_, err = e.finish(ctx, past, 1)
	}
	if err == nil && promptTokens > 0 {
		result, err = e.finish(ctx, slices.Concat(past, random(promptTokens)), 1)
		timings.Prefill = result.Prefill
	}
	if err == nil && decodeTokens > 0 {
		result, err = e.finish(ctx, slices.Concat(past, random(1)), decodeTokens+1)
		timings.Decode = result.Decode
	}
	return timings, err
}

// finish generates so many tokens, and drops them.
func (e *Engine) finish(ctx context.Context, prompt []int32, tokens int) (Result, error) {
	stream, err := e.Submit(ctx, Request{Prompt: prompt, MaxTokens: tokens, IgnoreEnd: true})
	if err != nil {
		return Result{}, err
	}
	return stream.Wait()
}
