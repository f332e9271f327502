package schedule

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/user"
)

// maxDepth keeps the runs in flight within what a cluster takes without waiting.
const maxDepth = 15

// loop joins the scheduler, which only decides, to the clients, the program, the drafter and the image encoder.
type loop struct {
	*Engine
	pipeline       pipeline
	mirror         mirror // may be nil
	mirrorInterval time.Duration
	drafter        Drafter
	scheduler      *scheduler
	spiller        *spiller // nil if there is no store
	started        chan startedRun
	// events are calls of the scheduler, which other goroutines leave to the loop's.
	events chan func()
}

type startedRun struct {
	run *run
	pending
}

func startLoop(e *Engine, p pipeline, m mirror, opts Options) {
	if opts.IsEnd == nil {
		opts.IsEnd = func(int32) bool { return false }
	}
	l := &loop{
		Engine: e, pipeline: p, mirror: m, mirrorInterval: cmp.Or(opts.mirrorInterval, defaultMirrorInterval),
		drafter: opts.Drafter, scheduler: newScheduler(e.network, opts.IsEnd, opts.Drafter != nil),
		started: make(chan startedRun, maxDepth+1), events: make(chan func(), maxDepth+1),
	}
	l.useStore(opts.Spill)
	e.tasks.Go(l.run)
	e.tasks.Go(l.await)
}

func (l *loop) run() {
	defer close(l.started)
	var mirrorDue <-chan time.Time
	for changed := l.mirror != nil && l.scheduler.tellMirror(l.mirror); l.ctx.Err() == nil; {
		l.scheduler.salvage(l.mirror)
		l.receive()
		if changed && l.mirror != nil && mirrorDue == nil {
			mirrorDue = time.After(l.mirrorInterval)
		}
		for _, r := range l.scheduler.takeAbandoned() {
			r.abandon()
		}
		for l.startRun() {
		}
		for _, job := range l.scheduler.takeDraftJobs() {
			l.startDraft(job)
		}
		for _, job := range l.scheduler.takeEncodeJobs() {
			l.tasks.Go(func() { l.encode(job) })
		}
		l.startSpillJobs()
		l.publish()
		changed = true
		select {
		case <-mirrorDue:
			mirrorDue, changed = nil, l.scheduler.tellMirror(l.mirror)
		case event := <-l.events:
			event()
		case <-l.news:
		case <-l.ctx.Done():
		}
	}
	l.receive()
	l.scheduler.fail(slices.Concat(l.scheduler.running, l.scheduler.waiting), ErrClosed)
	l.publish()
}

func (l *loop) post(event func()) {
	select {
	case l.events <- event:
	case <-l.ctx.Done():
	}
}

// receive queues new requests, and drops those whose clients have left.
func (l *loop) receive() {
	l.mu.Lock()
	arrivals := l.arrivals
	l.arrivals = nil
	l.mu.Unlock()
	for _, s := range arrivals {
		l.scheduler.add(s)
	}
	for _, s := range slices.Concat(l.scheduler.running, l.scheduler.waiting) {
		if s.stream.ctx.Err() != nil || s.stream.stopped.Load() {
			l.scheduler.end(s, nil, cmp.Or(context.Cause(s.stream.ctx), context.Canceled))
		}
	}
}

func (l *loop) startRun() bool {
	r := l.scheduler.plan(min(l.pipeline.depth(), maxDepth), time.Now())
	if r == nil {
		return false
	}
	l.publish() // starting waits for any recovery, and clients should not
	var p pending
	if inputs := r.batch.Inputs(l.network); l.mirror != nil {
		p = l.mirror.start(l.ctx, inputs, r.batch.Writes())
	} else {
		p = l.pipeline.start(l.ctx, inputs)
	}
	r.abandon = p.Abandon
	l.started <- startedRun{r, p}
	return true
}

// publish tells clients their tokens. A request's place is free before its client hears that it has ended.
func (l *loop) publish() {
	for _, s := range slices.Concat(l.scheduler.running, l.scheduler.waiting) {
		s.stream.computed.Store(int64(s.state.Len()))
	}
	reports := l.scheduler.takeReports()
	l.mu.Lock()
	l.stats = l.scheduler.currentStats()
	for _, r := range reports {
		if r.last && r.sequence.stream.unwatch() {
			l.places.Release(r.sequence.group.user, 1)
		}
	}
	l.mu.Unlock()
	for _, r := range reports {
		r.sequence.stream.report(r.tokens, r.result, r.err)
	}
}

func (l *loop) await() {
	for s := range l.started {
		outputs, err := s.Wait()
		l.completed(s.run, outputs, err)
	}
}

func (l *loop) completed(r *run, outputs []graph.Data, err error) {
	if err != nil && l.ctx.Err() != nil {
		err = ErrClosed
	}
	l.post(func() { l.scheduler.complete(r, outputs, err, time.Now()) })
}

// contextFor has a sequence's user. It ends with the engine, or when the client leaves.
func (l *loop) contextFor(s *sequence) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(user.With(l.ctx, s.group.user))
	unwatch := context.AfterFunc(s.stream.ctx, cancel)
	return ctx, func() { unwatch(); cancel() }
}

func (l *loop) encode(job encodeJob) {
	ctx, cancel := l.contextFor(job.sequence)
	defer cancel()
	if outputs, err := job.sequence.Images[job.index].Encode(ctx); ctx.Err() == nil { // or else the loop ends the request
		l.post(func() { l.scheduler.encoded(job, outputs, err) })
	}
}

func (l *loop) startDraft(job draftJob) {
	stream := job.sequence.stream
	if stream.stopDraft != nil {
		stream.stopDraft()
	}
	ctx, cancel := l.contextFor(job.sequence)
	stream.stopDraft = cancel
	l.tasks.Go(func() {
		defer cancel()
		l.draft(ctx, job)
	})
}

func (l *loop) draft(ctx context.Context, job draftJob) {
	answer := make(chan []int32, 1)
	l.tasks.Go(func() { answer <- l.drafter.Draft(ctx, job.text, job.most) })
	var tokens []int32
	select {
	case tokens = <-answer:
	case <-time.After(job.patience):
		l.post(func() { l.scheduler.draftOverdue(job) })
		tokens = <-answer
	}
	l.post(func() { l.scheduler.drafted(job, tokens, time.Now()) })
}
