package worker

import (
	"sync/atomic"
)

type counters struct {
	connections, buffers, fetches     atomic.Int64
	runs, failedRuns                  atomic.Int64
	fromFiles, fromCache, fromNetwork atomic.Int64
	fromMemory, fromPeers             atomic.Int64
	cacheFailures                     atomic.Int64
}

// Stats is what a worker holds now, and what it has done since it started.
type Stats struct {
	Draining                             bool
	Connections, Clients, Plans, Buffers int64
	// UsedBytes is the memory that clients hold, on all devices. A shared weight counts once.
	UsedBytes int64

	Runs, FailedRuns int64
	// The bytes of weights, by where they were found.
	FromFiles, FromCache, FromNetwork int64
	FromPeers                         int64 // other workers' caches
	// FromMemory is the bytes of weights that were on the device already, and were shared.
	FromMemory    int64
	CacheFailures int64
}

// Stats returns the current figures.
func (w *Worker) Stats() Stats {
	c := &w.counters
	s := Stats{
		Draining: w.draining.Load(), Connections: c.connections.Load(), Buffers: c.buffers.Load(),
		Runs: c.runs.Load(), FailedRuns: c.failedRuns.Load(), CacheFailures: c.cacheFailures.Load(),
		FromFiles: c.fromFiles.Load(), FromCache: c.fromCache.Load(), FromNetwork: c.fromNetwork.Load(),
		FromMemory: c.fromMemory.Load(), FromPeers: c.fromPeers.Load(),
	}
	for _, d := range w.devices {
		s.UsedBytes += d.held()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	s.Clients, s.Plans = int64(len(w.leases)), int64(len(w.plans))
	return s
}
