package worker

import (
	"sync"
	"time"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/net/protocol"
)

// clock collects the timings of a run from all its parts.
type clock struct {
	zero time.Time

	mu      sync.Mutex
	timings []protocol.Timing
	nodes   int
}

// timedPorts is ports that a device also tells when it computes; see devices.Timer.
type timedPorts struct {
	*ports
	part int
	told bool
}

func (p *timedPorts) Computed(nodes []*graph.Node, start, end time.Time) {
	c := p.run.clock
	t := protocol.Timing{Part: p.part, Start: start.Sub(c.zero), End: end.Sub(c.zero)}
	for _, n := range nodes {
		t.Nodes = append(t.Nodes, n.Index())
	}
	p.told = true
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.nodes += len(nodes); c.nodes <= protocol.MaxTimedNodes {
		c.timings = append(c.timings, t)
	}
}

// finish reports the whole run, if the device has reported nothing.
func (p *timedPorts) finish(start time.Time) {
	if !p.told {
		p.Computed(nil, start, time.Now())
	}
}
