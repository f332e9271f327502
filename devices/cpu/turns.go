package cpu

import (
	"context"
	"sync/atomic"
)

// turns lends the device's threads to one user at a time, in order of arrival.
type turns struct {
	token   chan struct{} // full while someone has the turn
	closed  chan struct{}
	waiting atomic.Int32
	resumed atomic.Pointer[chan struct{}] // nil unless paused
}

func newTurns() *turns { return &turns{token: make(chan struct{}, 1), closed: make(chan struct{})} }

func (t *turns) take(ctx context.Context) error {
	select {
	case t.token <- struct{}{}:
		return nil
	default:
	}
	t.waiting.Add(1)
	defer t.waiting.Add(-1)
	select {
	case t.token <- struct{}{}:
		return nil
	case <-t.closed:
		return errClosed
	case <-ctx.Done():
		return ctx.Err()
	}
}

// takeUnpaused is take for a run, which also waits out a pause.
func (t *turns) takeUnpaused(ctx context.Context) error {
	for {
		if err := t.take(ctx); err != nil {
			return err
		}
		resumed := t.resumed.Load()
		if resumed == nil {
			return nil
		}
		t.give()
		select {
		case <-*resumed:
		case <-t.closed:
			return errClosed
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (t *turns) give() { <-t.token }

func (t *turns) wanted() bool { return t.waiting.Load() > 0 }

func (t *turns) pause() {
	t.resumed.CompareAndSwap(nil, new(make(chan struct{})))
	if t.take(context.Background()) == nil {
		t.give()
	}
}

func (t *turns) resume() {
	if resumed := t.resumed.Swap(nil); resumed != nil {
		close(*resumed)
	}
}

// close takes the turn for good.
func (t *turns) close() {
	_ = t.take(context.Background()) // fails only after close
	close(t.closed)
}
