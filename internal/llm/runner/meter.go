package runner

import (
	"context"
	"sync/atomic"

	"github.com/weft/weft/internal/llm/schedule"
)

// Meter counts the tokens of the work that is done under a context, even if its client
// leaves. A prompt counts once it is accepted, and once for all of its choices.
type Meter struct {
	Prompt, Generated atomic.Int64
	Cached            atomic.Int64 // the part of Prompt that was not computed
}

type meterKey struct{}

// WithMeter returns a context whose work is counted. The counts are whole once each
// Generation that it started is closed.
func WithMeter(ctx context.Context) (context.Context, *Meter) {
	m := new(Meter)
	return context.WithValue(ctx, meterKey{}, m), m
}

func meterOf(ctx context.Context) *Meter {
	if m, ok := ctx.Value(meterKey{}).(*Meter); ok {
		return m
	}
	return new(Meter)
}

func (m *Meter) addPrompt(tokens []int32, result schedule.Result) {
	m.Prompt.Add(int64(len(tokens)))
	m.Cached.Add(int64(result.Cached))
}

// compute waits for the results of requests, and counts their prompts.
func (r *Runner) compute(ctx context.Context, requests ...schedule.Request) ([]schedule.Result, error) {
	results, err := r.copies.compute(ctx, requests...)
	for i, result := range results {
		meterOf(ctx).addPrompt(requests[i].Prompt, result)
	}
	return results, err
}
