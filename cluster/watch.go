package cluster

import (
	"context"
	"errors"
	"fmt"

	"github.com/weft/weft/graph"
)

// Watcher sees values inside a graph, for debugging.
type Watcher struct {
	// Choose is asked once about each node that a run gives a value: those that
	// are computed, views of them, and inputs.
	Choose func(n *graph.Node) bool
	// See gets each chosen node's value in every run that succeeds, in the graph's
	// order, before Run or Wait returns. It may keep the value.
	See func(n *graph.Node, value graph.Data)
}

// CompileWatched is [Cluster.Compile] with a watcher. The chosen values cross the
// network, so choose few. Runs return the same outputs as without it.
func (c *Cluster) CompileWatched(ctx context.Context, g *graph.Graph, w Watcher) (*Program, error) {
	if w.Choose == nil || w.See == nil {
		return nil, errors.New("a watcher needs both Choose and See")
	}
	b, taps := g.Derive(), &taps{see: w.See}
	g.Rewrite(func(n *graph.Node, operands []*graph.Tensor) *graph.Tensor {
		x := b.Import(n, operands...)
		if n.Op() == graph.OpOutput {
			taps.byOutput = append(taps.byOutput, nil)
		} else if (n.Op().Family() == graph.Compute || !n.Root().Resident()) && w.Choose(n) {
			// At once, since a later node may change state in place.
			b.Output(unusedName(g, n.Index()), x)
			taps.byOutput = append(taps.byOutput, n)
		}
		return x
	})
	tapped, err := b.Build()
	if err != nil {
		return nil, err
	}
	p, err := c.Compile(ctx, tapped)
	if err == nil {
		p.taps = taps
	}
	return p, err
}

func unusedName(g *graph.Graph, index int) string {
	name := fmt.Sprint("watched ", index)
	for g.Lookup(name) != nil {
		name += "'"
	}
	return name
}

// taps are the outputs that were added to a graph for a watcher.
type taps struct {
	byOutput []*graph.Node // nil for the graph's own
	see      func(*graph.Node, graph.Data)
}

// drain shows the watcher its values, and returns the others. t may be nil.
func (t *taps) drain(outputs []graph.Data) (own []graph.Data) {
	if t == nil {
		return outputs
	}
	for i, value := range outputs {
		if n := t.byOutput[i]; n != nil {
			t.see(n, value)
		} else {
			own = append(own, value)
		}
	}
	return own
}
