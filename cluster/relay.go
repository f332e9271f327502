package cluster

import (
	"slices"
	"sync"
	"time"
)

// Relay names two workers whose tensors pass through this process, because From
// cannot reach To.
type Relay struct{ From, To string }

// Relays lists the relays of the plan in use.
func (p *Program) Relays() []Relay { return slices.Clone(p.current.Load().relayed) }

// linkRecord remembers when a worker's links to others broke. A link that opens
// and then stalls, as behind some firewalls, would otherwise end every plan.
type linkRecord struct {
	mu           sync.Mutex
	last, before time.Time
}

func (r *linkRecord) broke() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.before, r.last = r.last, time.Now()
}

// unreliable reports whether the worker's tensors had better be relayed.
func (r *linkRecord) unreliable() bool {
	const memory = 10 * time.Minute
	r.mu.Lock()
	defer r.mu.Unlock()
	return time.Since(r.before) < memory
}
