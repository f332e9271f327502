package worker

import (
	"errors"
	"slices"
	"time"
)

// errNeedsRestart marks a failure to open a device again that only a new process can mend.
var errNeedsRestart = errors.New("its driver refuses this process")

// A worker starts itself again at most maxRestarts times in any restartWindow.
const (
	maxRestarts   = 3
	restartWindow = 10 * time.Minute
)

// Restarts is when a worker has lately started itself again. Each process hands it to the next.
type Restarts []time.Time

// With adds a restart, unless that would be one too many.
func (r Restarts) With(now time.Time) (_ Restarts, allowed bool) {
	recent := slices.DeleteFunc(slices.Clone(r), func(t time.Time) bool { return now.Sub(t).Abs() > restartWindow })
	if len(recent) >= maxRestarts {
		return r, false
	}
	return append(recent, now), true
}

// restart asks for a new process if the limit allows. If not, a later request for the device will.
func (w *Worker) restart(cause error) {
	next, allowed := w.cfg.Restarts.With(time.Now())
	switch {
	case w.cfg.Restart == nil:
	case !allowed:
		if !w.restartPutOff.Swap(true) {
			w.log.Error("going on without a device for some minutes, since the worker has just started itself again", "times", maxRestarts, "reason", cause)
		}
	case !w.draining.Swap(true): // clients then plan nothing more here
		w.log.Error("starting the worker again", "reason", cause)
		w.cfg.Restart(next)
	}
}
