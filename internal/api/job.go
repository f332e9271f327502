package api

import (
	"cmp"
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/weft/weft/internal/api/openai"
	"github.com/weft/weft/internal/llm/arch"
	"github.com/weft/weft/internal/llm/generate"
	"github.com/weft/weft/internal/llm/reply"
)

// parser turns a choice's tokens into text and tool calls.
type parser interface {
	Push(id int32) []reply.Delta
	Flush() []reply.Delta
	Calls() int
}

// choice is one sequence to generate.
type choice struct {
	prompt     []int32
	constraint generate.Constraint
	parser     parser
	checker    *reply.Checker // nil if any text will do
}

// piece is what a choice has added. The last one has a finish.
type piece struct {
	choice int
	deltas []reply.Delta
	tokens []generate.Token
	finish openai.Nullable
}

// job generates the choices of one request, and gives up its lease when they end.
type job struct {
	openai.Generation
	lease  *lease
	cancel context.CancelFunc
	tasks  sync.WaitGroup
	news   chan struct{}

	mu      sync.Mutex
	unread  []piece
	running int
	usage   openai.Usage
	first   time.Time // when the first token came
	err     error
}

// startJob has the engine accept every choice, or none. Each prompt has g.Choices of them in a row.
func startJob(ctx context.Context, l *lease, g openai.Generation, choices []choice) (*job, error) {
	if err := checkBiases(g.Biases, l.Model.Network); err != nil {
		return nil, err
	}
	j := &job{Generation: g, lease: l, running: len(choices), news: make(chan struct{}, 1)}
	ctx, j.cancel = context.WithCancel(ctx)
	sampling := samplingFor(g, l.Model.Sampling)
	streams := make([]*generate.Stream, len(choices))
	for i, c := range choices {
		request := generate.Request{
			Prompt: c.prompt, Constraint: c.constraint, Sampling: sampling,
			MaxTokens: g.MaxTokens, IgnoreEnd: g.IgnoreEnd, TopLogProbs: g.TopLogProbs, Biases: g.Biases,
		}
		request.Sampling.Seed += uint64(i%g.Choices) * seedStride
		var err error
		if streams[i], err = l.Model.Engine.Submit(ctx, request); err != nil {
			j.cancel()
			return nil, err
		}
	}
	for i, c := range choices {
		j.tasks.Go(func() { j.follow(ctx, i, c, streams[i]) })
	}
	return j, nil
}

// seedStride keeps the second choice of one seed from being the first of the next.
const seedStride = 0x9e3779b97f4a7c15

func checkBiases(biases map[int32]float32, network *arch.Network) error {
	for _, id := range slices.Sorted(maps.Keys(biases)) {
		if int(id) >= network.Vocab {
			return openai.Invalid("logit_bias", "has the token %d, and the model's go up to %d", id, network.Vocab-1)
		}
	}
	return nil
}

func samplingFor(g openai.Generation, s generate.Sampling) generate.Sampling {
	s.Seed, s.FrequencyPenalty, s.PresencePenalty = rand.Uint64(), g.FrequencyPenalty, g.PresencePenalty
	override(&s.Temperature, g.Temperature)
	override(&s.TopK, g.TopK)
	override(&s.TopP, g.TopP)
	override(&s.MinP, g.MinP)
	override(&s.Seed, g.Seed)
	override(&s.RepeatPenalty, g.RepeatPenalty)
	if g.TopP != nil && *g.TopP == 0 {
		s.Temperature = 0 // to OpenAI that keeps only the best token, and to the engine it is off
	}
	return s
}

func override[T int | uint64 | float64](value, given *T) {
	if given != nil {
		*value = *given
	}
}

// relay posts a choice's pieces until it ends, fails, or proves not to fit its schemas.
func (j *job) relay(ctx context.Context, index int, c choice, stream *generate.Stream) (generate.Result, error) {
	stops, checker := stopper{stops: j.Stop, keep: j.KeepStop}, cmp.Or(c.checker, reply.NewChecker(reply.Schemas{}))
	atStopToken := false
	for !stops.stopped {
		token, ok := stream.Next()
		if atStopToken = ok && slices.Contains(j.StopTokens, token.ID); !ok || atStopToken {
			break
		}
		deltas := stops.filter(c.parser.Push(token.ID))
		if err := checker.Add(deltas); err != nil {
			stream.Stop()
			return generate.Result{}, err
		}
		j.post(piece{choice: index, tokens: []generate.Token{token}, deltas: deltas})
	}
	result, err := stream.Result()
	if stops.stopped || atStopToken {
		stream.Stop() // the engine runs ahead, and what befell later tokens is no loss
	} else if err != nil {
		if ctx.Err() == nil {
			j.lease.Suspect()
		}
		return result, err
	}
	last := piece{choice: index, deltas: append(stops.filter(c.parser.Flush()), stops.release()...), finish: openai.FinishLength}
	if err := checker.Add(last.deltas); err != nil {
		return result, err
	}
	switch {
	case stops.stopped, atStopToken:
		if checker.Finish() == nil { // JSON that a stop string has cut short is no success
			last.finish = openai.FinishStop
		}
	case result.Stop == generate.StopEnd:
		if err := checker.Finish(); err != nil {
			return result, err
		}
		if last.finish = openai.FinishStop; c.parser.Calls() > 0 {
			last.finish = openai.FinishToolCalls
		}
	}
	j.post(last)
	return result, nil
}

// follow reads one choice to its end.
func (j *job) follow(ctx context.Context, index int, c choice, stream *generate.Stream) {
	result, err := j.relay(ctx, index, c, stream)
	j.mu.Lock()
	defer j.mu.Unlock()
	if index%j.Choices == 0 {
		j.usage.PromptTokens += len(c.prompt)
		j.usage.PromptDetails.CachedTokens += result.Cached
	}
	if j.err == nil {
		j.err = err
	}
	if j.running--; j.running == 0 {
		j.lease.Release()
	}
	j.nudge()
}

func (j *job) post(p piece) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.first.IsZero() {
		j.first = time.Now()
	}
	j.usage.CompletionTokens += len(p.tokens)
	if !j.LogProbs {
		p.tokens = nil
	}
	if len(p.deltas)+len(p.tokens) > 0 || p.finish != "" {
		j.unread = append(j.unread, p)
		j.nudge()
	}
}

func (j *job) nudge() {
	select {
	case j.news <- struct{}{}:
	default:
	}
}

// take returns the pieces since the last call and, with the last of them, the usage.
func (j *job) take() ([]piece, *openai.Usage, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	pieces := j.unread
	if j.unread = nil; j.running > 0 || j.err != nil {
		return pieces, nil, j.err
	}
	j.usage.TotalTokens = j.usage.PromptTokens + j.usage.CompletionTokens
	return pieces, new(j.usage), nil
}

func (j *job) close() {
	j.cancel()
	j.tasks.Wait()
}
