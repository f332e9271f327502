package runner

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/weft/weft/internal/llm/schedule"
)

// Bench times a prompt of random tokens and, apart from it, greedy steps that
// ignore end tokens. As in llama-bench, both start after depth untimed tokens.
func (r *Runner) Bench(ctx context.Context, promptTokens, decodeTokens, depth int) (timings schedule.Timings, err error) {
	if min(promptTokens, decodeTokens, depth) < 0 {
		return timings, errors.New("a benchmark's numbers of tokens cannot be negative")
	}
	if longest := max(promptTokens, decodeTokens+1); longest > r.Network.Limits.Context-depth {
		return timings, fmt.Errorf("%w: the benchmark needs %d tokens after a depth of %d and the context holds %d: lower --prompt-tokens, --max-tokens or --depth",
			schedule.ErrContextFull, longest, depth, r.Network.Limits.Context)
	}
	rng := rand.New(rand.NewPCG(1, 1))
	random := func(n int) []int32 {
		tokens := make([]int32, n)
		for i := range tokens {
			tokens[i] = rng.Int32N(int32(r.Network.Vocab))
		}
		return tokens
	}
	past := random(depth)
	var result schedule.Result
	if depth > 0 {
		_, err = r.finish(ctx, past, 1)
	}
	if err == nil && promptTokens > 0 {
		result, err = r.finish(ctx, slices.Concat(past, random(promptTokens)), 1)
		timings.Prefill = result.Prefill
	}
	if err == nil && decodeTokens > 0 {
		result, err = r.finish(ctx, slices.Concat(past, random(1)), decodeTokens+1)
		timings.Decode = result.Decode
	}
	return timings, err
}

// finish generates so many tokens, and drops them.
func (r *Runner) finish(ctx context.Context, prompt []int32, tokens int) (schedule.Result, error) {
	results, err := r.copies.compute(ctx, schedule.Request{Prompt: prompt, MaxTokens: tokens, IgnoreEnd: true})
	if err != nil {
		return schedule.Result{}, err
	}
	return results[0], nil
}
