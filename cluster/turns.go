package cluster

import (
	"context"
	"time"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/net/protocol"
)

// turnPatience is how long another coordinator's load may hold this one's up.
const turnPatience = 10 * time.Minute

// TakeTurn waits while another coordinator is loading a graph with g's weights, and
// keeps others waiting until done is called. Each then plans with the earlier one's
// weights in sight. [Cluster.Compile] does this itself: it is for a caller that first
// chooses a graph with [Cluster.Plan].
//
// A turn only saves memory, so if none can be had, it returns without one.
func (c *Cluster) TakeTurn(ctx context.Context, g *graph.Graph) (done func()) {
	key, hasWeights := graphKey(g)
	workers := c.roster.living()
	if !hasWeights || len(workers) == 0 {
		return func() {}
	}
	first := workers[0] // by name, so all coordinators ask the same one
	ctx, cancel := within(ctx, first.ctx)
	s, release, err := protocol.Open(ctx, first.conn, protocol.Request{Lease: first.welcome.Lease, Turn: &key})
	if err != nil {
		return cancel
	}
	defer time.AfterFunc(turnPatience, cancel).Stop()
	defer time.AfterFunc(time.Second, func() { c.log.Info("waiting for another coordinator, which is loading the same weights") }).Stop()
	_, _ = protocol.Await(s)
	return func() { release(); cancel() }
}
