package devicetest

import (
	"math"
	"slices"

	"github.com/weft/weft/graph"
)

// reference interprets a graph in float64.
type reference struct {
	graph  *graph.Graph
	memory [][]number // by the index of a root
	params []int64
	// opaque marks, by the index of a cache, the pages that attention has written.
	opaque map[int][]int64
}

func newReference(g *graph.Graph) *reference {
	return &reference{graph: g, memory: make([][]number, g.Len()), opaque: map[int][]int64{}}
}

func (r *reference) set(n *graph.Node, params []int64, packed []byte) {
	r.params = params
	r.store(n, array{n.Shape().At(params), decode(n.Type(), packed)})
}

// state is what n must hold, where the contract says.
func (r *reference) state(n *graph.Node) array {
	a := r.load(n)
	size := a.extents.Elements() / a.extents[3]
	for _, page := range r.opaque[n.Index()] {
		for i := range size {
			a.at[page*size+i].slack = math.Inf(1)
		}
	}
	return a
}

func (r *reference) run(params []int64, inputs map[string][]byte) map[string]array {
	r.params = params
	outputs := map[string]array{}
	for _, n := range r.graph.Nodes() {
		switch {
		case isGuard(n):
		case n.Op() == graph.OpInput:
			r.set(n, params, inputs[n.Name()])
		case n.Op() == graph.OpOutput:
			outputs[n.Name()] = r.load(n)
		case n.Op().Family() == graph.Compute && n.Shape().At(params).Elements() > 0:
			r.compute(n)
		}
	}
	return outputs
}

func (r *reference) compute(n *graph.Node) {
	in := make([]array, len(n.Operands()))
	for i, operand := range n.Operands() {
		in[i] = r.load(operand)
	}
	out := newArray(n.Shape().At(r.params))
	definitionOf(n.Op())(n, out, in)
	if state := n.Written(); state != nil {
		r.store(state, in[slices.Index(n.Operands(), state)])
	}
	if cache := n.Written(); cache != nil && n.Op() == graph.OpAttention {
		p := newPaging(n, in)
		for row := range out.extents[2] {
			page, _ := p.locate(row, p.position(row))
			r.opaque[cache.Index()] = append(r.opaque[cache.Index()], page)
		}
	}
	r.store(n, out)
}

// walk visits n's rows: each one's number, its start in the root's memory, and
// the step between its elements.
func (r *reference) walk(n *graph.Node, visit func(row, start, step int64)) {
	t, e, s := n.Type(), n.Shape().At(r.params), n.Strides()
	if e.Elements() == 0 {
		return
	}
	for row := range e.Rows() {
		offset := n.Offset() + row%e[1]*s[1] + row/e[1]%e[2]*s[2] + row/e[1]/e[2]*s[3]
		visit(row, offset/t.BlockBytes()*t.BlockLen(), s[0]/t.BlockBytes())
	}
}

func (r *reference) load(n *graph.Node) array {
	a, memory := newArray(n.Shape().At(r.params)), r.memory[n.Root().Index()]
	r.walk(n, func(row, start, step int64) {
		values := a.row(row)
		for i := range values {
			values[i] = memory[start+int64(i)*step]
		}
	})
	return a
}

func (r *reference) store(n *graph.Node, a array) {
	root := n.Root()
	if r.memory[root.Index()] == nil {
		r.memory[root.Index()] = make([]number, root.Shape().Max().Elements())
	}
	r.walk(n, func(row, start, _ int64) { copy(r.memory[root.Index()][start:], a.row(row)) })
}
