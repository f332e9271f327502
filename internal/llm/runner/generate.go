package runner

import (
	"cmp"
	"context"
	"math/rand/v2"
	"sync"

	"github.com/weft/weft/internal/llm/prompt"
	"github.com/weft/weft/internal/llm/reply"
	"github.com/weft/weft/internal/llm/sample"
	"github.com/weft/weft/internal/llm/schedule"
)

// Request asks for answers to one or more prompts.
type Request struct {
	Prompts    []Prompt
	Choices    int // answers to each prompt; 0 is 1
	Sampling   Sampling
	MaxTokens  int      // 0 leaves only the context as a limit
	Stop       []string // any of these ends an answer's text
	KeepStop   bool     // the stop string stays in the text
	StopTokens []int32  // end an answer, and are no part of it
	IgnoreEnd  bool
	// TopLogProbs is how many of the likeliest tokens come with each token.
	TopLogProbs int
	// OnEnd, if set, is called when no answer is being computed any more, even if some are
	// still unread. failed is set if the model, and not the request, was at fault.
	OnEnd func(failed bool)
}

// Prompt is tokens to continue.
type Prompt struct {
	Tokens []int32
	// Chat, if set, holds the answer to its grammar, and tells its reasoning and calls from its text.
	Chat *prompt.Prompt
	// Continuation marks an answer that carries on from the prompt's text, and so keeps a
	// leading space that the start of an answer would drop.
	Continuation bool

	images []schedule.Image
	ends   []int32 // further tokens that end an answer
	lines  LineLimits
}

// Sampling replaces the model's own settings, where its fields are not nil; see [sample.Options].
type Sampling struct {
	Temperature, TopP, MinP                          *float64
	TopK, RepeatWindow                               *int
	Seed                                             *uint64 // nil is a random one
	RepeatPenalty, FrequencyPenalty, PresencePenalty *float64
	Biases                                           map[int32]float32
}

// Over returns o with s's settings.
func (s Sampling) Over(o sample.Options) sample.Options {
	o.Temperature, o.TopP, o.MinP = *cmp.Or(s.Temperature, &o.Temperature), *cmp.Or(s.TopP, &o.TopP), *cmp.Or(s.MinP, &o.MinP)
	o.TopK, o.Seed, o.Biases = *cmp.Or(s.TopK, &o.TopK), *cmp.Or(s.Seed, new(rand.Uint64())), s.Biases
	o.RepeatPenalty, o.RepeatWindow = *cmp.Or(s.RepeatPenalty, &o.RepeatPenalty), *cmp.Or(s.RepeatWindow, &o.RepeatWindow)
	o.FrequencyPenalty, o.PresencePenalty = *cmp.Or(s.FrequencyPenalty, &o.FrequencyPenalty), *cmp.Or(s.PresencePenalty, &o.PresencePenalty)
	return o
}

// Finish is why an answer ended.
type Finish int

// The ways to end.
const (
	Unfinished Finish = iota
	Ended             // by itself, or at a stop string
	Called            // by itself, after calls of tools
	CutShort          // by a limit on tokens, or by a stop string inside JSON
)

// Event is what an answer has added. Each prompt's answers are numbered in a row.
type Event struct {
	Answer int
	Deltas []reply.Delta
	Tokens []sample.Token
	// An answer's last event has these.
	Finish Finish
	Stop   string // the stop string that ended it, if one did
	Result schedule.Result
}

// Generation is a request in progress. Its answers are kept until they are read, so a
// slow reader holds no slot.
type Generation struct {
	// Ready receives when Take has something new.
	Ready chan struct{}

	request Request
	cancel  context.CancelFunc
	tasks   sync.WaitGroup

	mu      sync.Mutex
	unread  []Event
	running int
	failed  bool
	err     error
}

// seedStride keeps the second choice of one seed from being the first of the next.
const seedStride = 0x9e3779b97f4a7c15

// Generate starts all of a request's answers or, at once, none.
func (r *Runner) Generate(ctx context.Context, request Request) (*Generation, error) {
	var sequences []schedule.Request
	var readers []*reader
	sampling := request.Sampling.Over(r.defaults)
	for _, p := range request.Prompts {
		for choice := range uint64(max(request.Choices, 1)) {
			s := schedule.Request{Prompt: p.Tokens, Images: p.images, Sampling: sampling, MaxTokens: request.MaxTokens, IgnoreEnd: request.IgnoreEnd, TopLogProbs: request.TopLogProbs}
			if s.Sampling.Seed += choice * seedStride; p.Chat != nil {
				s.Constraint = p.Chat.NewConstraint()
			}
			sequences, readers = append(sequences, s), append(readers, newReader(r.Tokenizer, p, request))
		}
	}
	g := &Generation{Ready: make(chan struct{}, 1), request: request, running: len(sequences)}
	ctx, g.cancel = context.WithCancel(ctx)
	streams, err := r.copies.submit(ctx, sequences...)
	if err != nil {
		g.cancel()
		return nil, err
	}
	meter := meterOf(ctx)
	for i, stream := range streams {
		g.tasks.Go(func() {
			invalid, err := readers[i].read(stream, func(e Event) {
				meter.Generated.Add(int64(len(e.Tokens)))
				e.Answer = i
				g.post(e)
			})
			if result, _ := stream.Result(); i%max(request.Choices, 1) == 0 {
				meter.addPrompt(sequences[i].Prompt, result)
			}
			g.end(cmp.Or(invalid, err), err != nil && ctx.Err() == nil)
		})
	}
	return g, nil
}

func (g *Generation) post(e Event) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.unread = append(g.unread, e)
	g.nudge()
}

func (g *Generation) end(err error, failed bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.err, g.failed = cmp.Or(g.err, err), g.failed || failed
	if g.running--; g.running == 0 && g.request.OnEnd != nil {
		g.request.OnEnd(g.failed)
	}
	g.nudge()
}

func (g *Generation) nudge() {
	select {
	case g.Ready <- struct{}{}:
	default:
	}
}

// Take returns the events since the last call, and whether there will be no more. An
// error of one answer ends them all.
func (g *Generation) Take() (events []Event, done bool, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	events, g.unread = g.unread, nil
	return events, g.running == 0 || g.err != nil, g.err
}

// Each hands over the events as they come, until the last or an error.
func (g *Generation) Each(receive func(Event) error) error {
	for {
		<-g.Ready
		events, done, err := g.Take()
		for _, e := range events {
			if err := receive(e); err != nil {
				return err
			}
		}
		if done {
			return err
		}
	}
}

// Close ends any answers that are still being computed.
func (g *Generation) Close() {
	g.cancel()
	g.tasks.Wait()
}
