package graph

import (
	"errors"
	"slices"
)

// ErrStateLost is matched by the error of a run after which the program works
// again but every state tensor is blank, as when a worker that held some died.
// The caller rebuilds the state by repeating the runs that made it.
var ErrStateLost = errors.New("the program's state was lost")

// Graph is a valid computation. It is immutable and safe for concurrent use.
// Its nodes run in order, so a node that reads state sees every earlier write.
type Graph struct {
	params    []Param
	nodes     []*Node
	inputs    []*Node
	outputs   []*Node
	shrinking []*Node // those whose operands can be empty while they are not
	named     map[string]*Node
	label     string
}

// WithLabel returns g as a graph that runs beside a main one, as an image encoder
// does beside its text model. Pins can single it out by the label.
func (g *Graph) WithLabel(label string) *Graph {
	labelled := *g
	labelled.label = label
	return &labelled
}

// Label is what [Graph.WithLabel] gave g, or empty. A graph that is derived from g has none.
func (g *Graph) Label() string { return g.label }

// freeze makes a graph from copies of the nodes that keep accepts.
func freeze(params []Param, nodes []*Node, keep func(*Node) bool) *Graph {
	g := &Graph{params: slices.Clone(params), named: map[string]*Node{}}
	copies := make([]*Node, len(nodes))
	for i, original := range nodes {
		if !keep(original) {
			continue
		}
		n := new(*original)
		copies[i] = n
		n.index, n.root = len(g.nodes), copies[original.root.index]
		n.operands = slices.Clone(n.operands)
		for j, operand := range n.operands {
			n.operands[j] = copies[operand.index]
		}
		g.register(n)
	}
	return g
}

func (g *Graph) register(n *Node) {
	g.nodes = append(g.nodes, n)
	if n.op == OpInput {
		g.inputs = append(g.inputs, n)
	}
	if n.op == OpOutput {
		g.outputs = append(g.outputs, n)
	}
	if n.name != "" && (n.op != OpOutput || g.named[n.name] == nil) {
		g.named[n.name] = n
	}
	if n.dropsParam() && !opTable[n.op].lists {
		g.shrinking = append(g.shrinking, n)
	}
}

// Len is the number of nodes.
func (g *Graph) Len() int { return len(g.nodes) }

// Node returns the node at index i, or nil. A negative i counts from the end.
func (g *Graph) Node(i int) *Node {
	if i < 0 {
		i += len(g.nodes)
	}
	if i < 0 || i >= len(g.nodes) {
		return nil
	}
	return g.nodes[i]
}

// Nodes returns every node in order. The caller must not change the slice.
func (g *Graph) Nodes() []*Node { return g.nodes }

// Lookup returns the node with the given name, or nil. Where an output shares
// its name with another node, it returns the other.
func (g *Graph) Lookup(name string) *Node { return g.named[name] }

// Inputs returns the input nodes in order. The caller must not change the slice.
func (g *Graph) Inputs() []*Node { return g.inputs }

// Outputs returns the output nodes in order. The caller must not change the slice.
func (g *Graph) Outputs() []*Node { return g.outputs }

// Params returns the parameters. A run's values come in this order.
func (g *Graph) Params() []Param { return slices.Clone(g.params) }

// Copy returns an equal graph that shares no nodes with g.
func (g *Graph) Copy() *Graph { return freeze(g.params, g.nodes, func(*Node) bool { return true }) }

// Derive returns an empty builder with g's parameters, in which g's shapes are
// valid; see [Builder.Import].
func (g *Graph) Derive() *Builder {
	b := NewBuilder()
	b.params = slices.Clone(g.params)
	return b
}

// Rewrite is the loop of a pass over g. It calls each for every node in order,
// with what each returned for the node's operands. To keep a node as it is, each
// returns [Builder.Import] of it. It may return nil for a node that nothing reads.
func (g *Graph) Rewrite(each func(n *Node, operands []*Tensor) *Tensor) {
	tensors := make([]*Tensor, len(g.nodes))
	for i, n := range g.nodes {
		operands := make([]*Tensor, len(n.operands))
		for j, operand := range n.operands {
			operands[j] = tensors[operand.index]
		}
		tensors[i] = each(n, operands)
	}
}
