package schedule

import (
	"context"
	"time"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/cache"
	"github.com/weft/weft/internal/llm/nn"
)

// defaultMirrorInterval is how long after a change the mirror hears of it. It gathers several
// steps into one copy, and keeps the walk over the cache off the way of each token.
const defaultMirrorInterval = 500 * time.Millisecond

// mirror keeps blocks of state through the loss of a worker. See [cluster.Mirror].
type mirror interface {
	start(ctx context.Context, inputs map[string]graph.Data, writes []cache.Block) pending
	want(blocks []cache.Block) (behind []cache.Block, mirrored bool)
	takeLost() []cache.Block
}

// mirrorOf returns nil if the program has no mirror. An embedding's state is not worth one.
func mirrorOf(ctx context.Context, program Program, network *nn.Network) mirror {
	p, onCluster := program.(*cluster.Program)
	if !onCluster || network.Embeds() {
		return nil
	}
	layout := network.State
	pools := make([]cluster.Pool, cache.WindowPool(len(layout.Windows)))
	for i := range pools {
		pools[i].Blocks = layout.Blocks(cache.Pool(i))
	}
	for _, t := range layout.Tensors {
		pools[t.Pool].Tensors = append(pools[t.Pool].Tensors, t.Name)
	}
	// The pools are the graph's own, so this fails only for a closed program, whose runs say so.
	if m, _ := p.Mirror(ctx, pools); m != nil {
		return clusterMirror{m}
	}
	return nil
}

type clusterMirror struct{ mirror *cluster.Mirror }

func (c clusterMirror) start(ctx context.Context, inputs map[string]graph.Data, writes []cache.Block) pending {
	return c.mirror.Start(ctx, inputs, toCluster(writes))
}

func (c clusterMirror) want(blocks []cache.Block) ([]cache.Block, bool) {
	behind, mirrored := c.mirror.Want(toCluster(blocks))
	return fromCluster(behind), mirrored
}

func (c clusterMirror) takeLost() []cache.Block { return fromCluster(c.mirror.TakeLost()) }

func toCluster(blocks []cache.Block) []cluster.Block {
	converted := make([]cluster.Block, len(blocks))
	for i, b := range blocks {
		converted[i] = cluster.Block{Pool: int(b.Pool), Index: b.Index}
	}
	return converted
}

func fromCluster(blocks []cluster.Block) []cache.Block {
	converted := make([]cache.Block, len(blocks))
	for i, b := range blocks {
		converted[i] = cache.Block{Pool: cache.Pool(b.Pool), Index: b.Index}
	}
	return converted
}

// tellMirror has the settled blocks copied. It reports whether any have yet to be.
func (c *scheduler) tellMirror(m mirror) bool {
	list, mirrored := m.want(c.cache.Settled())
	c.cache.SetMirrored(mirrored)
	behind := map[cache.Block]bool{}
	for _, b := range list {
		behind[b] = true
	}
	for _, s := range c.running {
		s.state.Mirrored(behind)
	}
	c.stats.Unmirrored = len(list)
	return len(list) > 0
}

// salvage takes back what a loss has left of the cache, once no run from before it is in flight.
// With no mirror, that is nothing.
func (c *scheduler) salvage(m mirror) {
	if c.damaged == nil || c.stale > 0 {
		return
	}
	if m != nil {
		if lost := m.takeLost(); c.salvageable {
			c.replaceCache(c.damaged.Survivors(lost))
		}
	}
	c.damaged = nil
}
