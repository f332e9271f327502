package api

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weft/weft/internal/api/openai"
	"github.com/weft/weft/internal/llm/runner"
)

// job is an order that is being generated, and the count of its tokens.
type job struct {
	*runner.Generation
	order
	usage      openai.Usage
	firstToken prometheus.Observer // nil once it has been told
}

// startJob starts every choice, or none. The lease is given up when they end.
func (s *server) startJob(ctx context.Context, o order) (*job, error) {
	if choices := len(o.prompts) * o.Choices; choices > s.capacity() {
		return nil, openai.Invalid("n", "asks for %d choices, and the server's slots and queue hold %d", choices, s.capacity())
	}
	m := o.lease.Model
	for _, id := range slices.Sorted(maps.Keys(o.Biases)) {
		if int(id) >= m.Network.Vocab {
			return nil, openai.Invalid("logit_bias", "has the token %d, and the model's go up to %d", id, m.Network.Vocab-1)
		}
	}
	g, err := m.Generate(ctx, runner.Request{
		Prompts: o.prompts, Choices: o.Choices, Sampling: o.Sampling,
		MaxTokens: o.MaxTokens, Stop: o.Stop, KeepStop: o.KeepStop, StopTokens: o.StopTokens,
		IgnoreEnd: o.IgnoreEnd, TopLogProbs: o.TopLogProbs,
		OnEnd: func(failed bool) {
			if failed {
				o.lease.Suspect()
			}
			o.lease.Release()
		},
	})
	if err != nil {
		return nil, err
	}
	return &job{Generation: g, order: o, firstToken: s.metrics.firstToken.WithLabelValues(o.id)}, nil
}

// count adds an event to the usage, and returns it without what the client did not ask for.
func (j *job) count(e runner.Event) runner.Event {
	if j.firstToken != nil {
		j.firstToken.Observe(time.Since(j.received).Seconds())
		j.firstToken = nil
	}
	if e.Finish != runner.Unfinished && e.Answer%j.Choices == 0 {
		j.usage.PromptTokens += len(j.prompts[e.Answer/j.Choices].Tokens)
		j.usage.PromptDetails.CachedTokens += e.Result.Cached
	}
	j.usage.CompletionTokens += len(e.Tokens)
	if j.usage.TotalTokens = j.usage.PromptTokens + j.usage.CompletionTokens; !j.LogProbs {
		e.Tokens = nil
	}
	return e
}

// collect waits for the choices, and returns each as one event.
func (j *job) collect() ([]runner.Event, error) {
	whole := make([]runner.Event, len(j.prompts)*j.Choices)
	return whole, j.Each(func(e runner.Event) error {
		e = j.count(e)
		e.Deltas, e.Tokens = append(whole[e.Answer].Deltas, e.Deltas...), append(whole[e.Answer].Tokens, e.Tokens...)
		whole[e.Answer] = e
		return nil
	})
}

var finishReasons = map[runner.Finish]openai.Nullable{runner.Ended: openai.FinishStop, runner.Called: openai.FinishToolCalls, runner.CutShort: openai.FinishLength}
