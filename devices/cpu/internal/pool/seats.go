package pool

import "sync/atomic"

// seats has the core on which each thread that is awake was last seen.
//
// Linux may wake a thread on the core of the one that woke it, and take many
// milliseconds to part them. Until then the two compute at the speed of one.
type seats []atomic.Int32

const nowhere = -1

func newSeats(threads int) seats {
	s := make(seats, threads)
	for thread := range s {
		s.vacate(thread)
	}
	return s
}

func (s seats) vacate(thread int) { s[thread].Store(nowhere) }

// take notes the calling thread's core. It moves to another if an earlier thread has that.
func (s seats) take(thread int) {
	core := currentCore()
	for earlier := range thread {
		if core != nowhere && s[earlier].Load() == core {
			core = s.leave()
			break
		}
	}
	if s[thread].Load() != core { // the others keep reading this cache line
		s[thread].Store(core)
	}
}
