package main

import (
	"strings"
	"sync"
	"time"
)

// A transcript is a process's output, and when each piece of it came.
type transcript struct {
	mu    sync.Mutex
	text  strings.Builder
	times []time.Time
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.times = append(t.times, time.Now())
	return t.text.Write(p)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

// since returns the times of the pieces that came after start.
func (t *transcript) since(start time.Time) (times []time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, at := range t.times {
		if at.After(start) {
			times = append(times, at)
		}
	}
	return times
}
