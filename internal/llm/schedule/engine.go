package schedule

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/user"
)

// Options adjust an Engine. The zero value serves.
type Options struct {
	// Queue is how many requests may wait, when each of the network's sequences is taken. A
	// user who has less than an equal share of them may wait too; see [user.Quota].
	Queue int
	// IsEnd reports whether a token ends an answer. If it is nil, none does.
	IsEnd func(id int32) bool
	// Drafter makes the nn.Limits.Drafts draft tokens. If it is nil, they come from a sequence's own text.
	Drafter Drafter
	Spill   Spill

	mirrorInterval time.Duration // 0 is defaultMirrorInterval
}

// Drafter proposes how a text goes on. The model checks every token, so a wrong one costs only time.
type Drafter interface {
	// Draft returns up to most tokens that might follow the given ones. It may be called concurrently.
	// ctx has the text's user.
	Draft(ctx context.Context, tokens []int32, most int) []int32
}

// Stats is an engine's load, and its work so far.
type Stats struct {
	Running, Waiting int
	Pages, PagesUsed int  // of graph.PageSize positions; those kept only for reuse are not used
	Saving           bool // some state is on its way to the store
	Unmirrored       int  // pages and snapshots that a mirror has yet to copy, as of a moment ago

	PromptTokens    int64 // computed, replays included
	CachedTokens    int64 // of prompts, and not computed
	RestoredTokens  int64 // that came back from the store
	GeneratedTokens int64
	Drafted         int64
	Accepted        int64
	Preemptions     int64 // times that a request gave up its slot to another
}

// Engine computes for many requests at once. It is safe for concurrent use.
type Engine struct {
	network *nn.Network
	// places are held by the requests that were accepted, and whose clients still wait.
	places *user.Quota

	ctx   context.Context // ends at Close
	stop  context.CancelCauseFunc
	tasks sync.WaitGroup
	news  chan struct{} // a request came, or its client left

	mu       sync.Mutex
	arrivals []*sequence
	stats    Stats
}

// NewEngine takes charge of the state of a program compiled from network's graph.
func NewEngine(program Program, network *nn.Network, opts Options) *Engine {
	e := &Engine{network: network, places: user.NewQuota(int64(network.Limits.Sequences + opts.Queue)), news: make(chan struct{}, 1)}
	e.ctx, e.stop = context.WithCancelCause(context.Background())
	e.stats.Pages = network.Limits.Pages()
	startLoop(e, pipelineOf(program), mirrorOf(e.ctx, program, network), opts)
	return e
}

// Close fails the requests in progress, once those that ended have been saved. The program stays open.
func (e *Engine) Close() {
	e.finishSaving()
	e.stop(ErrClosed)
	e.tasks.Wait()
}

// Stats returns the figures so far.
func (e *Engine) Stats() Stats {
	e.mu.Lock()
	defer e.mu.Unlock()
	stats, open := e.stats, int(e.places.Total())
	stats.Running = min(stats.Running, open)
	stats.Waiting = open - stats.Running
	return stats
}

// Submit accepts all the requests or, at once, none. They share their turns, so that
// many of them hold up another client no more than one would. Ending ctx frees their places.
// They are the requests of ctx's user, and share no state with another user's.
func (e *Engine) Submit(ctx context.Context, requests ...Request) ([]*Stream, error) {
	for _, r := range requests {
		if err := r.Check(e.network); err != nil {
			return nil, err
		}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.ctx.Err() != nil {
		return nil, ErrClosed
	}
	id := user.From(ctx)
	if !e.places.Take(id, int64(len(requests))) {
		return nil, fmt.Errorf("%w, with %d requests: try again shortly", ErrBusy, e.places.Total())
	}
	streams, g := make([]*Stream, len(requests)), &group{user: id}
	leave := func() {
		e.places.Release(id, 1)
		nudge(e.news)
	}
	for i, r := range requests {
		s := newSequence(r, g)
		// The loop may be held up by a recovery, so the place is freed without it.
		s.stream = &Stream{ctx: ctx, news: make(chan struct{}, 1), leave: leave, unwatch: context.AfterFunc(ctx, leave)}
		streams[i], e.arrivals = s.stream, append(e.arrivals, s)
	}
	nudge(e.news)
	return streams, nil
}

// Compute submits requests and waits for their results. It drops any tokens.
func (e *Engine) Compute(ctx context.Context, requests ...Request) ([]Result, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	streams, err := e.Submit(ctx, requests...)
	results := make([]Result, len(streams))
	for i := 0; i < len(streams) && err == nil; i++ {
		results[i], err = streams[i].Wait()
	}
	return results, err
}

// Draft makes the engine of a small model a Drafter for a large one. It has no
// draft for a text that it cannot take.
func (e *Engine) Draft(ctx context.Context, tokens []int32, most int) (drafts []int32) {
	streams, _ := e.Submit(ctx, Request{Prompt: slices.Clip(tokens), MaxTokens: most})
	for _, stream := range streams {
		for token, ok := stream.Next(); ok; token, ok = stream.Next() {
			drafts = append(drafts, token.ID)
		}
	}
	return drafts
}
