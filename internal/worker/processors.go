package worker

import (
	"runtime"
	"sync"
	"time"
)

// processors sets how many goroutines the Go scheduler runs at once.
//
// Kernels cannot be preempted, so heartbeats and transfers usually have processors
// of their own beside the CPU device's threads. A part that goes in step with
// others is better off without: it waits every millisecond, and a message then
// passes from goroutine to goroutine on the thread that waits, where spare
// processors would wake a thread for each step.
var processors scheduler

const (
	spareProcessors = 2
	// stepPause is how long after its last run a part still counts as in step.
	stepPause = 250 * time.Millisecond
)

type scheduler struct {
	mu             sync.Mutex
	threads, usual int // 0 in a program that is not only a worker
	inStep         int
}

func (s *scheduler) provideFor(threads int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.threads, s.usual = threads, max(s.usual, runtime.GOMAXPROCS(0), threads+spareProcessors)
	s.apply()
}

// step counts parts that begin to go in step, or that cease to.
func (s *scheduler) step(change int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inStep += change
	s.apply()
}

func (s *scheduler) apply() {
	if s.inStep > 0 {
		runtime.GOMAXPROCS(s.threads) // 0 changes nothing
	} else {
		runtime.GOMAXPROCS(s.usual)
	}
}
