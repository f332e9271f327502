package protocol

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
)

// ErrSilent is matched by the error of [Watchdog.Watch].
var ErrSilent = errors.New("no heartbeat")

// Watchdog notices when the other end falls silent. It counts its own ticks and
// not the clock's, so time in which this process stood still is not held
// against the other.
type Watchdog struct{ missed atomic.Int64 }

// Heard records a sign of life.
func (w *Watchdog) Heard() { w.missed.Store(0) }

// Watch returns an error once nothing has been heard for patience, or ctx's cause.
func (w *Watchdog) Watch(ctx context.Context, patience time.Duration) error {
	const tick = BeatInterval / 2
	return Every(ctx, tick, func() error {
		if time.Duration(w.missed.Add(1))*tick > patience {
			return fmt.Errorf("%w for %s", ErrSilent, patience)
		}
		return nil
	})
}

// Every calls step at intervals until it fails or ctx ends, and returns the cause.
func Every(ctx context.Context, interval time.Duration, step func() error) error {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-ticker.C:
			if err := step(); err != nil {
				return err
			}
		}
	}
}
