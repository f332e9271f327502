package runner

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/weft/weft/cluster"
)

const (
	scaleInterval = 250 * time.Millisecond
	// copyAfter is how long clients must have waited for each other before a copy is loaded.
	copyAfter = time.Second
	// copyIdle is how long a copy stays without a request, if there is another.
	copyIdle = 2 * time.Minute
	// The first and the longest pause after a try that gave no copy.
	copyRetry, longestCopyRetry = 2 * time.Second, 5 * time.Minute
)

// startScaling makes the number of copies follow the load, until the runner is closed.
func (r *Runner) startScaling() {
	ctx, stop := context.WithCancel(context.Background())
	var tasks sync.WaitGroup
	tasks.Go(func() { r.grow(ctx) })
	tasks.Go(func() {
		for pause(ctx, scaleInterval) {
			r.shrink(time.Now())
			r.copies.balance()
		}
	})
	r.closers = append(r.closers, func() { stop(); tasks.Wait() })
}

func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// grow adds copies, one at a time, while clients wait.
func (r *Runner) grow(ctx context.Context) {
	calm, retry := time.Now(), copyRetry
	for pause(ctx, scaleInterval) {
		if !r.copies.crowded() {
			calm = time.Now()
		}
		if time.Since(calm) < copyAfter {
			continue
		}
		switch err := r.addCopy(ctx); {
		case err == nil:
			calm, retry = time.Now(), copyRetry
		case errors.Is(err, cluster.ErrNoCopy) || errors.Is(err, cluster.ErrRetired) || ctx.Err() != nil:
			pause(ctx, copyRetry)
		default:
			r.opts.Logger.Warn("going on without another copy", "model", r.Model.Path, "reason", err)
			pause(ctx, retry)
			retry = min(2*retry, longestCopyRetry)
		}
	}
}

func (cs *copies) crowded() bool {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	prompting := 0
	for _, c := range cs.replicas {
		prompting += c.prompting
	}
	return wantsCopy(len(cs.streams)-prompting, prompting, len(cs.live()), cs.network.Limits.Sequences)
}

// addCopy gives a copy no request until it has computed a token.
func (r *Runner) addCopy(ctx context.Context) error {
	return r.Program().Copy(ctx, func(program *cluster.Program) error {
		engine := r.newEngine(program)
		if err := r.probe(ctx, engine); err != nil {
			engine.Close()
			return err
		}
		r.copies.add(program, engine)
		r.opts.Logger.Info("added a copy", "model", r.Model.Path, "copies", len(r.Copies()))
		return nil
	})
}

// shrink gives up the copies that are lost or idle, but for the last.
func (r *Runner) shrink(now time.Time) {
	for _, c := range r.copies.snapshot() {
		c.program.RetireIfLost() // with no run to find out
	}
	for _, c := range r.copies.idleSince(now.Add(-copyIdle)) {
		c.program.Retire()
	}
	if r.copies.sweep() > 0 {
		r.opts.Logger.Info("gave up a copy", "model", r.Model.Path, "copies", len(r.Copies()))
	}
}

// idleSince lists the copies that have had nothing to do since then, the longest idle first.
func (cs *copies) idleSince(then time.Time) []*replica {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	idle := slices.DeleteFunc(cs.live(), func(c *replica) bool { return c.sequences > 0 || c.lastUsed.After(then) })
	slices.SortFunc(idle, func(a, b *replica) int { return a.lastUsed.Compare(b.lastUsed) })
	return idle
}
