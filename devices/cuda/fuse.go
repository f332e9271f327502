//go:build cuda

package cuda

import (
	"slices"

	"github.com/weft/weft/graph"
)

// product is up to three matrices times x, with what comes just before and after.
type product struct {
	node     *graph.Node // the first multiplication, as the graph has it
	x        *graph.Node
	chosen   *graph.Node // the experts of each row, or nil
	norm     *graph.Node // an RMS norm of x that is applied on the way in, or nil
	terms    []term
	gated    bool // the two terms meet in SwiGLU
	residual *graph.Node
}

type term struct{ matrix, bias, out *graph.Node }

// newProduct is nil unless n is a multiplication that the fast kernels take.
func newProduct(n *graph.Node) *product {
	if n.Op() != graph.OpMatMul && n.Op() != graph.OpMatMulExperts {
		return nil
	}
	f := &product{node: n, x: n.Operands()[1], terms: []term{{matrix: n.Operands()[0], out: n}}}
	if n.Op() == graph.OpMatMulExperts {
		f.chosen = n.Operands()[2]
	}
	if !f.streamable() {
		return nil
	}
	return f
}

// source is the node that the graph multiplies by.
func (f *product) source() *graph.Node {
	if f.norm != nil {
		return f.norm
	}
	return f.x
}

func (f *product) gain() *graph.Node {
	if f.norm == nil || len(f.norm.Operands()) < 2 {
		return nil
	}
	return f.norm.Operands()[1]
}

func (f *product) matrix() *graph.Node { return f.terms[0].matrix }

// bare reports whether f is one matrix and at most a bias.
func (f *product) bare() bool { return len(f.terms) == 1 && f.residual == nil }

// sibling reports whether one launch can compute both f and other.
func (f *product) sibling(other *product) bool {
	return f.source() == other.source() && f.chosen == other.chosen &&
		f.matrix().Type() == other.matrix().Type() && f.experts() == other.experts()
}

func (p *planner) productOf(n *graph.Node) *product {
	if s := p.steps[n.Index()]; s != nil {
		return s.product
	}
	return nil
}

// move makes f's step take the turn of its new result.
func (p *planner) move(f *product, to *graph.Node) {
	p.steps[f.terms[0].out.Index()] = nil
	f.terms[0].out = to
	p.steps[to.Index()] = &step{node: to, product: f}
}

func (p *planner) fuseProducts(g *graph.Graph) {
	for i, n := range g.Nodes() {
		if f := newProduct(n); f != nil {
			p.steps[i].product = f
		}
	}
	for _, n := range g.Nodes() {
		if n.Op() == graph.OpRMSNorm {
			p.fuseNorm(n)
		}
	}
	for _, n := range g.Nodes() {
		switch n.Op() {
		case graph.OpAdd:
			_ = p.fuseAdd(n, 0) || p.fuseAdd(n, 1)
		case graph.OpSwiGLU:
			p.fuseGate(n)
		}
	}
	p.joinSiblings()
	for _, s := range p.steps {
		if s != nil && s.product != nil {
			s.reads, s.writes = s.product.nodes()
		}
	}
}

func (f *product) nodes() (reads, writes []*graph.Node) {
	reads = []*graph.Node{f.x, f.chosen, f.gain(), f.residual}
	for _, t := range f.terms {
		reads, writes = append(reads, t.matrix, t.bias), append(writes, t.out)
	}
	if f.gated {
		writes = writes[:1]
	}
	return slices.DeleteFunc(reads, func(n *graph.Node) bool { return n == nil }), writes
}

// fusible returns the product that makes n, if it may move and take on more work.
func (p *planner) fusible(n *graph.Node) *product {
	f := p.productOf(n)
	if f == nil || !f.bare() || !p.steady(f.x, f.matrix()) || f.chosen != nil && !p.steady(f.chosen) || !p.device.fastAtAnySize(f) {
		return nil
	}
	return f
}

func (p *planner) fuseNorm(norm *graph.Node) {
	if !p.steady(norm.Operands()...) || slices.ContainsFunc(norm.Operands(), func(n *graph.Node) bool { return !aligned16(n) }) {
		return
	}
	for _, reader := range p.readers[norm] {
		if f := p.fusible(reader); f == nil || f.x != norm || f.matrix().Root() == norm {
			return
		}
	}
	for _, reader := range p.readers[norm] {
		f := p.productOf(reader)
		f.x, f.norm = norm.Operands()[0], norm
	}
	p.steps[norm.Index()] = nil
}

// fuseAdd makes one operand of add a bias or a residual of the other's product.
func (p *planner) fuseAdd(add *graph.Node, side int) bool {
	result, other := add.Operands()[side], add.Operands()[1-side]
	f := p.fusible(result)
	if f == nil || f.routed() || p.onlyReader(result, graph.OpAdd) == nil || add.Shape() != result.Shape() {
		return false
	}
	switch {
	case f.terms[0].bias == nil && other.Root().Op() == graph.OpWeight && other.Shape() == graph.Shape{add.Shape()[0], 1, 1, 1}:
		f.terms[0].bias = other
	case other.Shape() == add.Shape():
		f.residual = other
	default:
		return false
	}
	p.move(f, add)
	return true
}

func (p *planner) fuseGate(swiglu *graph.Node) {
	gate, up := swiglu.Operands()[0], swiglu.Operands()[1]
	first, second := p.fusible(gate), p.fusible(up)
	if first == nil || second == nil || !first.sibling(second) ||
		p.onlyReader(gate, graph.OpSwiGLU) == nil || p.onlyReader(up, graph.OpSwiGLU) == nil {
		return
	}
	p.steps[up.Index()] = nil
	first.terms, first.gated = append(first.terms, second.terms[0]), true
	p.move(first, swiglu)
}

// joinSiblings computes products of the same x, such as queries, keys and values,
// at the turn of the first.
func (p *planner) joinSiblings() {
	latest := map[*graph.Node][]*product{}
	for i, s := range p.steps {
		if s == nil || p.fusible(s.node) == nil {
			continue
		}
		f := s.product
		hosts := latest[f.source()]
		at := slices.IndexFunc(hosts, func(host *product) bool { return host.sibling(f) && len(host.terms) < 3 })
		if at < 0 || f.matrix().Root().Op() != graph.OpWeight {
			latest[f.source()] = append(hosts[max(0, len(hosts)-2):], f)
			continue
		}
		hosts[at].terms, p.steps[i] = append(hosts[at].terms, f.terms[0]), nil
	}
}
