package generate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/arch"
	"github.com/weft/weft/internal/llm/tokenizer"
)

// maxDepth keeps the runs in flight within what a cluster takes without waiting.
const maxDepth = 15

// EngineOptions adjust an Engine. The zero value serves.
type EngineOptions struct {
	// Queue is how many requests may wait, when each of the network's sequences is taken.
	Queue int
	// Guesses is the most guessed tokens to check in a step. The network's
	// Limits.Picked must be one more, for each sequence that is to use them.
	Guesses int
	// Guesser makes them. If it is nil, they come from the sequence's own text.
	Guesser Guesser

	now func() time.Time
}

// Stats is an engine's load, and its work so far.
type Stats struct {
	Running, Waiting int
	Pages, PagesUsed int // of graph.PageSize positions; those kept only for reuse are not used

	PromptTokens    int64 // computed, replays included
	CachedTokens    int64 // of prompts, and not computed
	GeneratedTokens int64
	Guessed         int64
	Accepted        int64
	Preemptions     int64 // times that a request gave up its pages to an older one
}

// Engine generates for many requests at once. It is safe for concurrent use.
type Engine struct {
	network   *arch.Network
	tokenizer *tokenizer.Tokenizer
	capacity  int

	ctx   context.Context // ends at Close
	stop  context.CancelCauseFunc
	tasks sync.WaitGroup
	news  chan struct{} // a request came, or its client left

	mu       sync.Mutex
	arrivals []*sequence
	open     int // requests that were accepted, and whose clients still wait
	stats    Stats
}

// NewEngine takes charge of the state of a program compiled from network's graph.
func NewEngine(program Program, network *arch.Network, tok *tokenizer.Tokenizer, opts EngineOptions) *Engine {
	e := &Engine{network: network, tokenizer: tok, capacity: network.Limits.Sequences + opts.Queue, news: make(chan struct{}, 1)}
	e.ctx, e.stop = context.WithCancelCause(context.Background())
	e.stats.Pages = network.Limits.Pages()
	l := &loop{
		Engine: e, pipeline: pipelineOf(program), scheduler: newScheduler(network, tok.IsEnd, opts),
		flights: make(chan *flight, maxDepth+1), landings: make(chan *flight, maxDepth+1),
	}
	e.tasks.Go(l.run)
	e.tasks.Go(l.await)
	return e
}

// Close fails the requests in progress. The program stays open.
func (e *Engine) Close() {
	e.stop(ErrClosed)
	e.tasks.Wait()
}

// Context is the most tokens that a sequence can hold.
func (e *Engine) Context() int { return e.network.Limits.Context }

// Stats returns the figures so far.
func (e *Engine) Stats() Stats {
	e.mu.Lock()
	defer e.mu.Unlock()
	stats := e.stats
	stats.Running = min(stats.Running, e.open)
	stats.Waiting = e.open - stats.Running
	return stats
}

// Submit accepts a request, or refuses it at once. Ending ctx frees its place.
func (e *Engine) Submit(ctx context.Context, r Request) (*Stream, error) {
	if err := r.check(e.network); err != nil {
		return nil, err
	}
	s := newSequence(ctx, r)
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.ctx.Err() != nil {
		return nil, ErrClosed
	}
	if e.open >= e.capacity {
		return nil, fmt.Errorf("%w, with %d requests: try again shortly", ErrBusy, e.open)
	}
	e.open++
	// The loop may be held up by a recovery, so the place is freed without it.
	s.unwatch = context.AfterFunc(ctx, e.leave)
	s.stream.leave = func() {
		if s.unwatch() {
			e.leave()
		}
	}
	e.arrivals = append(e.arrivals, s)
	nudge(e.news)
	return s.stream, nil
}

func (e *Engine) leave() {
	e.mu.Lock()
	e.open--
	e.mu.Unlock()
	nudge(e.news)
}

// loop joins the scheduler, which only decides, to the clients and the program.
type loop struct {
	*Engine
	pipeline          pipeline
	scheduler         *scheduler
	flights, landings chan *flight
}

func (l *loop) run() {
	defer close(l.flights)
	for l.ctx.Err() == nil {
		l.receive()
		for l.launch() {
		}
		l.publish()
		select {
		case f := <-l.landings:
			l.scheduler.land(f)
		case <-l.news:
		case <-l.ctx.Done():
		}
	}
	l.receive()
	l.scheduler.fail(slices.Concat(l.scheduler.running, l.scheduler.waiting), ErrClosed)
	l.publish()
}

func (l *loop) receive() {
	l.mu.Lock()
	arrivals := l.arrivals
	l.arrivals = nil
	l.mu.Unlock()
	l.scheduler.receive(arrivals)
}

func (l *loop) launch() bool {
	f := l.scheduler.plan(min(l.pipeline.depth(), maxDepth))
	if f == nil {
		return false
	}
	l.publish() // starting waits for any recovery, and clients should not
	f.wait = l.pipeline.start(l.ctx, f.batch.inputs(l.network))
	l.flights <- f
	return true
}

// publish tells clients their tokens. A request's place is free before its client hears that it has ended.
func (l *loop) publish() {
	reports := l.scheduler.takeReports()
	l.mu.Lock()
	l.stats = l.scheduler.currentStats()
	for _, r := range reports {
		if r.last && r.sequence.unwatch() {
			l.open--
		}
	}
	l.mu.Unlock()
	for _, r := range reports {
		r.sequence.stream.report(r.tokens, r.result, r.err)
	}
}

func (l *loop) await() {
	for f := range l.flights {
		f.outputs, f.err = f.wait()
		if f.err != nil && l.ctx.Err() != nil {
			f.err = ErrClosed
		}
		l.landings <- f
	}
}

func isLoss(err error) bool { return errors.Is(err, graph.ErrStateLost) }
