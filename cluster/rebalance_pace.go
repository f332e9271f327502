package cluster

import (
	"slices"
	"strings"
	"time"
)

// DefaultRebalanceAfter is the default of [Config.RebalanceAfter].
const DefaultRebalanceAfter = 10 * time.Second

// These times are multiples of Config.RebalanceAfter.
const (
	// betweenMoves is the least time from one move to the next.
	betweenMoves = 2
	// longestWait bounds what departures and failed moves add.
	longestWait = 180
	// departuresRemembered is how long a departure is held against a worker.
	departuresRemembered = 360
	// trafficRemembered is the least time that a run counts as recent, and half the most.
	trafficRemembered = 3
)

// pace keeps a program from moving often. Its decisions need no clock and no network.
type pace struct {
	after time.Duration // Config.RebalanceAfter
	// lastMove is when the latest move ended, and failures how many have failed in a row.
	lastMove time.Time
	failures int
}

// admit returns those of the newcomers that the program may now move to.
func (p pace) admit(now time.Time, newcomers []string, events []Event) []string {
	if now.Sub(p.lastMove) < p.backOff(betweenMoves, 2, p.failures) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(newcomers), func(name string) bool { return !p.hasSettled(now, name, events) })
}

// hasSettled reports whether a worker has stayed long enough. It may leave once, as for
// a restart. Each further departure makes the wait four times as long.
func (p pace) hasSettled(now time.Time, worker string, events []Event) bool {
	var arrived time.Time
	departures := 0
	for _, e := range events {
		switch {
		case ownName(e.Worker) != ownName(worker):
		case e.Kind == WorkerJoined || e.Kind == WorkerReturned:
			arrived = e.Time
		case (e.Kind == WorkerLost || e.Kind == WorkerLeft) && now.Sub(e.Time) < departuresRemembered*p.after:
			departures++
		}
	}
	return now.Sub(arrived) >= p.backOff(1, 4, departures-1)
}

// backOff is a first wait, multiplied by factor so many times.
func (p pace) backOff(first, factor time.Duration, times int) time.Duration {
	for ; times > 0 && first < longestWait; times-- {
		first *= factor
	}
	return min(first, longestWait) * p.after
}

// ownName drops the address that the roster adds to the name of a worker that
// restarts before it is missed.
func ownName(worker string) string {
	name, _, _ := strings.Cut(worker, "@")
	return name
}
