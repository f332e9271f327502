package api

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weft/weft/internal/api/request"
	"github.com/weft/weft/internal/llm/reply"
	"github.com/weft/weft/internal/llm/runner"
	"github.com/weft/weft/internal/llm/tokenizer"
)

// job is a request to generate, from its arrival to its last token.
type job struct {
	request.Generation
	id       string // of the model that answers
	at       int    // its index
	received time.Time

	// start sets the rest, so a writer's keepAlive must not read them before its begin.
	usage      request.Usage
	tokenizer  *tokenizer.Tokenizer
	lease      *lease
	running    *runner.Generation
	unspoken   []int               // each answer's tokens since its last delta
	firstToken prometheus.Observer // nil once it has been told
}

func (s *server) newJob(ctx context.Context, g request.Generation) (*job, error) {
	g.Choices = max(g.Choices, 1)
	received := time.Now()
	at, err := s.find(ctx, g.Model, generation)
	if err != nil {
		return nil, err
	}
	return &job{Generation: g, id: s.model(at).ID, at: at, received: received}, nil
}

// start waits for the model, and starts every answer or none. The lease is given up when they end.
func (s *server) start(ctx context.Context, j *job, prepare preparer) (err error) {
	if j.lease, err = s.acquire(ctx, j.at, generation); err != nil {
		return err
	}
	m := j.lease.Model
	j.usage.Load, j.tokenizer = time.Since(j.received), m.Tokenizer
	prompts, err := prepare(ctx, m)
	if err != nil {
		return err
	}
	answers := len(prompts) * j.Choices
	if answers > s.capacity() {
		return request.Invalid("n", "asks for %d choices, and the server's slots and queue hold %d", answers, s.capacity())
	}
	for _, id := range slices.Sorted(maps.Keys(j.Biases)) {
		if int(id) >= m.Network.Vocab {
			return request.Invalid("logit_bias", "has the token %d, and the model's go up to %d", id, m.Network.Vocab-1)
		}
	}
	for _, p := range prompts {
		j.usage.Prompt += len(p.Tokens)
	}
	j.unspoken, j.firstToken = make([]int, answers), s.metrics.firstToken.WithLabelValues(j.id)
	j.running, err = m.Generate(ctx, runner.Request{
		Prompts: prompts, Choices: j.Choices, Sampling: j.Sampling,
		MaxTokens: j.MaxTokens, Stop: j.Stop, KeepStop: j.KeepStop, StopTokens: j.StopTokens,
		IgnoreEnd: j.IgnoreEnd, TopLogProbs: j.TopLogProbs,
		OnEnd: func(failed bool) {
			if failed {
				j.lease.Suspect()
			}
			j.lease.Release()
		},
	})
	return err
}

func (j *job) close() {
	if j.running != nil {
		j.running.Close()
	}
	if j.lease != nil {
		j.lease.Release()
	}
}

// count adds an event to the usage, and returns it without what the client did not ask for.
func (j *job) count(e runner.Event) runner.Event {
	if j.firstToken != nil {
		j.firstToken.Observe(time.Since(j.received).Seconds())
		j.firstToken = nil
	}
	u := &j.usage
	if e.Finish != runner.Unfinished && e.Answer%j.Choices == 0 {
		u.Cached += e.Result.Cached
	}
	u.Prefill, u.Decode = max(u.Prefill, e.Result.Prefill.Duration), max(u.Decode, e.Result.Decode.Duration)
	u.Generated += len(e.Tokens)
	// A token that shows nothing yet, such as a mark, counts with the text that follows it.
	if j.unspoken[e.Answer] += len(e.Tokens); len(e.Deltas) > 0 {
		if e.Deltas[0].Kind == reply.Reasoning {
			u.Reasoning += j.unspoken[e.Answer]
		}
		j.unspoken[e.Answer] = 0
	}
	if !j.LogProbs {
		e.Tokens = nil
	}
	return e
}

// collect waits for the answers, and returns each as one event.
func (j *job) collect() ([]runner.Event, error) {
	whole := make([]runner.Event, len(j.unspoken))
	return whole, j.running.Each(func(e runner.Event) error {
		e = j.count(e)
		e.Deltas, e.Tokens = append(whole[e.Answer].Deltas, e.Deltas...), append(whole[e.Answer].Tokens, e.Tokens...)
		whole[e.Answer] = e
		return nil
	})
}
