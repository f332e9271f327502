//go:build cuda

package cuda

import (
	"slices"

	"github.com/weft/weft/graph"
)

// step is a port, or one or more nodes that are computed together.
type step struct {
	node          *graph.Node // if it is empty in a run, so is the step
	reads, writes []*graph.Node
	product       *product // for a matrix product that the fast kernels take
	rope          *graph.Node
	// scratch is the offset in the arena of memory for this step alone.
	scratch, scratchSize int64
	staged               int64 // a port's offset in pinned memory
}

// planner turns a graph into steps, fusing what a transformer's layer repeats.
type planner struct {
	device  *device
	readers map[*graph.Node][]*graph.Node
	changed map[*graph.Node]bool // roots that some node writes in place
	steps   []*step              // by the index of the node whose turn they take
}

func plan(d *device, g *graph.Graph) []*step {
	p := planner{device: d, readers: map[*graph.Node][]*graph.Node{}, changed: map[*graph.Node]bool{}, steps: make([]*step, g.Len())}
	for i, n := range g.Nodes() {
		for _, operand := range n.Operands() {
			p.readers[operand] = append(p.readers[operand], n)
		}
		if written := n.Written(); written != nil {
			p.changed[written.Root()] = true
		}
		switch {
		case n.Op() == graph.OpOutput:
			p.steps[i] = &step{node: n, reads: n.Operands()}
		case n.Op() == graph.OpInput || n.Op().Family() == graph.Compute:
			p.steps[i] = &step{node: n, reads: n.Operands(), writes: []*graph.Node{n}}
		}
	}
	p.fuseProducts(g)
	for _, s := range p.steps {
		if s != nil && tiledHeads(s.node) {
			p.fuseRoPE(s)
		}
	}
	return slices.DeleteFunc(p.steps, func(s *step) bool { return s == nil })
}

// onlyReader returns the one node that reads n, if it reads n once and is of the given op.
func (p *planner) onlyReader(n *graph.Node, op graph.Op) *graph.Node {
	if readers := p.readers[n]; len(readers) == 1 && readers[0].Op() == op {
		return readers[0]
	}
	return nil
}

// steady reports whether the nodes keep their values, and so may be read later
// than the graph says. Two names for state may share memory.
func (p *planner) steady(nodes ...*graph.Node) bool {
	return !slices.ContainsFunc(nodes, func(n *graph.Node) bool { return p.changed[n.Root()] || n.Root().Op() == graph.OpState })
}

// fuseRoPE lets attention rotate its queries, and its keys if it has any, as it reads them.
func (p *planner) fuseRoPE(s *step) {
	rotated := s.reads[:graph.AttentionKeys+1]
	if s.node.Attrs().Shared {
		rotated = rotated[:1]
	}
	q := rotated[graph.AttentionQueries]
	for _, n := range rotated {
		if n.Op() != graph.OpRoPE || p.onlyReader(n, graph.OpAttention) == nil || !p.steady(n.Operands()...) ||
			n.Operands()[1] != s.node.AttentionOperand(graph.AttentionPositions) ||
			n.Operands()[2] != q.Operands()[2] || n.Attrs().Halves != q.Attrs().Halves {
			return
		}
	}
	s.rope, s.reads = q, append(slices.Clone(s.reads), q.Operands()[2])
	for i, n := range rotated {
		s.reads[i], p.steps[n.Index()] = n.Operands()[0], nil
	}
}
