package split

import (
	"slices"

	"github.com/weft/weft/graph"
)

// way is how a device comes by a fragment.
type way int

const (
	computed  way = iota // from fragments of the node's operands; a leaf is declared
	joined               // from shorter spans on the same device
	sliced               // from a longer span on the same device
	exchanged            // from the fragments that other devices have of the node
)

// fragment is all of a node, a span of it or a term of it, on one device.
type fragment struct {
	rank int
	span span
	way  way
	// sources is what it is made from, in order: for a computed fragment, one for each
	// operand, or nil where a term has none.
	sources []*fragment
	indices *fragment // of a gather that is merged
	node    *graph.Node
	sent    bool

	// Set while the graphs are built.
	tensor   *graph.Tensor
	values   *graph.Tensor // of merged candidates
	transfer int
	split    int
}

// demand finds the fragments that the outputs need, from the last node to the first.
func (s *sharing) demand() {
	s.assignTeams()
	s.bounds, s.fragments = map[division][]int64{}, make([][]*fragment, s.graph.Len())
	for i, n := range slices.Backward(s.graph.Nodes()) {
		if n.Op() == graph.OpOutput {
			s.want(n, s.speaker(), all)
		}
		s.reuseLongerSpans(n)
		for next := 0; next < len(s.fragments[i]); next++ { // the list grows meanwhile
			s.supply(n, s.fragments[i][next])
		}
		if n.Op() == graph.OpAttention && !n.Attrs().Shared {
			s.fillCaches(n)
		}
	}
}

// reuseLongerSpans slices a span of n from one that holds it, rather than compute it twice.
func (s *sharing) reuseLongerSpans(n *graph.Node) {
	if s.forms[n.Index()].kind != cut || readsKeys(n) { // whose long spans may be joined from short ones
		return
	}
	fragments := s.fragments[n.Index()]
	for _, p := range fragments {
		for _, longer := range fragments {
			if longer != p && longer.rank == p.rank && p.span != all && longer.span.from <= p.span.from && p.span.to <= longer.span.to {
				p.way, p.sources = sliced, []*fragment{longer}
			}
		}
	}
}

// want returns the fragment that gives a rank a span of n. That is all of n if the
// span cannot be had alone.
func (s *sharing) want(n *graph.Node, rank int, wanted span) *fragment {
	if wanted != term && wanted != all && !s.divides(n, wanted) {
		wanted = all
	}
	return s.fragmentOf(n, rank, wanted)
}

func (s *sharing) fragmentOf(n *graph.Node, rank int, wanted span) *fragment {
	for _, p := range s.fragments[n.Index()] {
		if p.rank == rank && p.span == wanted {
			return p
		}
	}
	p := &fragment{node: n, rank: rank, span: wanted}
	s.fragments[n.Index()] = append(s.fragments[n.Index()], p)
	return p
}

func (s *sharing) divides(n *graph.Node, wanted span) bool {
	if n.Resident() {
		return wanted.count() < n.Shape()[wanted.axis].Max()
	}
	f := &s.forms[n.Index()]
	return f.isCutOn(wanted.axis) && wanted.from%f.grain == 0 && (wanted.to%f.grain == 0 || wanted.to == f.length)
}

// supply decides how p is made, and asks for what that takes.
func (s *sharing) supply(n *graph.Node, p *fragment) {
	f := &s.forms[n.Index()]
	switch t := s.teamOf(n); {
	case n.Op().Family() == graph.Leaf, p.way == sliced:
	case f.kind == ranked:
		p.sources = []*fragment{nil, s.want(n.Operands()[1], p.rank, all)}
	case p.span == all && f.kind != whole:
		s.exchange(n, p)
	case p.span == all && n.Op().Family() == graph.Compute && !t.has(p.rank):
		from := s.want(n, t.first+p.rank%t.size, all)
		p.way, p.sources, from.sent = exchanged, []*fragment{from}, true
	default:
		if parts := stretches(n, p.span); len(parts) > 1 {
			p.way = joined
			for _, part := range parts {
				p.sources = append(p.sources, s.fragmentOf(n, p.rank, part))
			}
			return
		}
		s.wantOperands(n, p)
	}
}

func (s *sharing) exchange(n *graph.Node, p *fragment) {
	if p.way = exchanged; n.Op() == graph.OpGather {
		p.indices = s.want(n.Operands()[1], p.rank, all)
	}
	t := team{0, len(s.members)} // terms that pass through a node may be of any team
	if s.forms[n.Index()].length > 0 {
		t = s.teamOf(n)
	}
	for rank := t.first; rank < t.first+t.size; rank++ {
		if !s.contributes(n, rank) {
			continue
		}
		wanted := term
		if s.forms[n.Index()].kind == cut {
			wanted = s.shareOf(n, rank)
		}
		from := s.want(n, rank, wanted)
		p.sources, from.sent = append(p.sources, from), from.sent || rank != p.rank
	}
}

// contributes reports whether a rank has a share or a term of n.
func (s *sharing) contributes(n *graph.Node, rank int) bool {
	if f := &s.forms[n.Index()]; f.length > 0 || f.kind == whole {
		return f.kind != whole && s.shareOf(n, rank).count() > 0
	}
	if n.Op() == graph.OpAdd && s.contributes(n.Operands()[1], rank) {
		return true
	}
	return s.contributes(n.Operands()[0], rank)
}

func (s *sharing) wantOperands(n *graph.Node, p *fragment) {
	p.sources = make([]*fragment, len(n.Operands()))
	for i, operand := range n.Operands() {
		switch wanted := s.needs(p, i); {
		case wanted == term && !s.contributes(operand, p.rank):
		case s.isBias(p, i) && p.rank != s.firstContributor(n):
		default:
			p.sources[i] = s.want(operand, p.rank, wanted)
		}
	}
}

// isBias reports whether p is a term of a sum with operand i, which is whole.
func (s *sharing) isBias(p *fragment, i int) bool {
	return p.span == term && p.node.Op() == graph.OpAdd && s.operand(p.node, i).kind == whole
}

func (s *sharing) firstContributor(n *graph.Node) (rank int) {
	for !s.contributes(n, rank) {
		rank++
	}
	return rank
}

// needs is the span of operand i that a computed fragment reads.
func (s *sharing) needs(p *fragment, i int) span {
	f, own := &s.forms[p.node.Index()], p.span
	if own == all || s.isBias(p, i) {
		return all
	}
	if own == term && f.length > 0 {
		own = s.shareOf(p.node, p.rank)
	}
	r, _ := ruleOf(p.node.Op())
	return r.needs(f, p.node, own, i)
}

// held is the bytes of weights and state on each rank.
func (s *sharing) held() []int64 {
	bytes := make([]int64, len(s.members))
	for i, n := range s.graph.Nodes() {
		if n.Resident() {
			for _, p := range s.fragments[i] {
				bytes[p.rank] += p.shape().Max().Bytes(n.Type())
			}
		}
	}
	return bytes
}

// shape is that of a fragment that is not a term.
func (p *fragment) shape() graph.Shape {
	shape := p.node.Shape()
	if p.span != all {
		shape[p.span.axis] = graph.Dim(p.span.count())
	}
	return shape
}
