package graph

import "fmt"

// Excerpt returns the nodes from index from up to but not including to, as a graph
// of their own. Earlier results that they read become inputs, and their results
// that later nodes read become outputs, under the node's name or else "#index".
// Weights and state stay what they are.
func (g *Graph) Excerpt(from, to int) (*Graph, error) {
	if from < 0 || from >= to || to > len(g.nodes) {
		return nil, fmt.Errorf("nodes %d to %d are not a range of the graph's %d", from, to, len(g.nodes))
	}
	e := excerpt{builder: g.Derive(), from: from, tensors: make([]*Tensor, to)}
	exported := make([]bool, to)
	for _, n := range g.nodes[from:to] {
		e.tensorOf(n)
		if n.op == OpOutput && n.name == n.operands[0].name {
			exported[n.operands[0].index] = true
		}
	}
	for _, later := range g.nodes[to:] {
		for _, n := range later.operands {
			if n.index >= from && n.index < to && n.op.Family() != Leaf && !exported[n.index] {
				e.builder.Output(n.boundaryName(), e.tensors[n.index])
				exported[n.index] = true
			}
		}
	}
	return e.builder.Build()
}

// excerpt is a [Graph.Excerpt] in the making.
type excerpt struct {
	builder *Builder
	from    int
	tensors []*Tensor // by index in the whole graph
}

func (e *excerpt) tensorOf(n *Node) *Tensor {
	switch {
	case e.tensors[n.index] != nil:
	case n.index >= e.from || n.op.Family() == Leaf || n.op.Family() == Alias && n.root.op == OpState:
		e.tensors[n.index] = e.builder.Import(n, e.operandsOf(n)...)
	case n.root.op == OpState: // an earlier write, whose result is in the state
		e.tensors[n.index] = e.tensorOf(n.Written())
	default:
		e.tensors[n.index] = e.builder.Input(n.boundaryName(), n.typ, n.shape[:]...)
	}
	return e.tensors[n.index]
}

func (e *excerpt) operandsOf(n *Node) []*Tensor {
	operands := make([]*Tensor, len(n.operands))
	for i, operand := range n.operands {
		operands[i] = e.tensorOf(operand)
		if operand == n.Written() && operand.index < e.from && operand.root.op != OpState {
			operands[i] = operands[i].On(n.pin).Copy(operand.typ) // an input cannot be written to
		}
	}
	return operands
}

func (n *Node) boundaryName() string {
	if n.name != "" {
		return n.name
	}
	return fmt.Sprintf("#%d", n.index)
}
