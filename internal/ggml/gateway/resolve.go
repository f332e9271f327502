package gateway

import (
	"errors"
	"fmt"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/ggml/wire"
)

// target is what a graph is translated for.
type target struct {
	version  *wire.Version
	info     devices.Info
	partSize int64
	buffer   func(handle uint64) (*buffer, error)
}

// tensor is a client's tensor that is known to lie inside one of its buffers.
type tensor struct {
	*wire.Tensor
	region
	// root owns the memory, and is the tensor itself unless that is a view.
	root *tensor

	// Only a root has these.
	computed bool          // a node makes it, so what its memory held does not matter
	changed  bool          // a node writes to it through a view
	wanted   bool          // the client is likely to read it
	state    bool          // it is changed where it lies, on the worker
	value    *graph.Tensor // what it holds at this point of the graph, densely packed
	// normalized is what an RMS norm made the value from, for a gain to join it.
	normalized *graph.Tensor
}

// node is a tensor to compute, and how.
type node struct {
	*tensor
	function wire.Op
	lower    lowering
	sources  [wire.MaxSources]*tensor // nil where there is none
}

func (n *node) String() string { return fmt.Sprintf("%s of tensor %q", n.function, n.Name()) }

// unsupported says that a graph is sound, and that weft lacks what it needs.
func unsupported(format string, args ...any) error {
	return fmt.Errorf("%s is %w", fmt.Sprintf(format, args...), devices.ErrUnsupported)
}

// resolver checks a graph's tensors as its nodes come to them. Most others
// belong to other devices.
type resolver struct {
	target
	described map[uint64]*wire.Tensor
	resolved  map[uint64]*tensor
}

// resolve lists the nodes that compute anything.
func resolve(g *wire.Graph, to target) ([]*node, error) {
	if err := to.version.CheckNumbering(g); err != nil {
		return nil, err
	}
	r := &resolver{to, make(map[uint64]*wire.Tensor, len(g.Tensors)), map[uint64]*tensor{}}
	for i := range g.Tensors {
		r.described[g.Tensors[i].ID] = &g.Tensors[i]
	}
	var nodes []*node
	for _, id := range g.Nodes {
		t := r.described[id]
		if t == nil {
			return nil, fmt.Errorf("the graph does not describe its node %#x", id)
		}
		function := to.version.Function(t)
		if onlyViews[function] || t.Empty() || t.Flags&wire.FlagCompute == 0 {
			continue
		}
		n, err := r.node(t, function)
		if err != nil {
			return nil, fmt.Errorf("%s of tensor %q: %w", function, t.Name(), err)
		}
		if function != "SET_ROWS" || !n.sources[0].Empty() {
			nodes = append(nodes, n)
		}
	}
	return nodes, nil
}

func (r *resolver) node(t *wire.Tensor, function wire.Op) (n *node, err error) {
	rule, known := rules[function]
	if !known {
		return nil, unsupported("the operation")
	}
	n = &node{function: function, lower: rule.lower}
	if n.tensor, err = r.tensor(t.ID); err != nil {
		return nil, err
	}
	for i, id := range t.Sources[:rule.operands] {
		if id == 0 {
			continue // it is optional, or CheckNumbering would have refused the graph
		}
		if n.sources[i], err = r.tensor(id); err != nil {
			return nil, err
		}
		if n.sources[i].Empty() && function != "SET_ROWS" && (function != "CONCAT" || i == 1 && n.sources[0].Empty()) {
			return nil, unsupported("an operand without elements")
		}
	}
	return n, nil
}

func (r *resolver) tensor(id uint64) (*tensor, error) {
	if t := r.resolved[id]; t != nil {
		return t, nil
	}
	described := r.described[id]
	if described == nil {
		return nil, fmt.Errorf("the graph does not describe tensor %#x", id)
	}
	t := &tensor{Tensor: described}
	if t.root = t; t.Empty() {
		return t, nil
	}
	if err := r.place(t); err != nil {
		return nil, fmt.Errorf("tensor %q: %w", t.Name(), err)
	}
	r.resolved[id] = t
	return t, nil
}

func (r *resolver) place(t *tensor) error {
	size, err := t.Span()
	if err != nil {
		return err
	}
	if _, known := t.Type.Weft(); !known && t.Type != wire.I64 {
		return unsupported("the type %s", t.Type)
	}
	b, err := r.buffer(t.Buffer)
	if err != nil {
		return err
	}
	if t.region, err = b.locate(t.Tensor, 0, uint64(size)); err != nil || t.ViewOf == 0 {
		return err
	}
	if owner := r.described[t.ViewOf]; owner != nil && owner.ViewOf != 0 {
		return errors.New("the tensor that owns its memory is a view too")
	}
	if t.root, err = r.tensor(t.ViewOf); err != nil {
		return err
	}
	if t.root.buffer != b || !t.root.covers(t.extent) {
		return fmt.Errorf("it leaves the tensor %q that it is a view of", t.root.Name())
	}
	if t.root.Type != t.Type {
		return unsupported("a view of %s as %s", t.root.Type, t.Type)
	}
	return nil
}

// typ is the tensor's type in weft. An I64 is two I32s.
func (t *tensor) typ() graph.Type {
	if t.Type == wire.I64 {
		return graph.I32
	}
	return graph.Type(t.Type)
}

func (t *tensor) shape() graph.Shape {
	return graph.Shape{graph.Dim(t.Shape[0]), graph.Dim(t.Shape[1]), graph.Dim(t.Shape[2]), graph.Dim(t.Shape[3])}
}

// plain reports whether the tensor's shape describes its bytes, with no gaps.
func (t *tensor) plain() bool { return t.Contiguous() && t.Type != wire.I64 }

// memoryShape is the shape of a root's value.
func (t *tensor) memoryShape() graph.Shape {
	if t.plain() {
		return t.shape()
	}
	return graph.Shape{graph.Dim(t.size() / t.typ().BlockBytes() * t.typ().BlockLen()), 1, 1, 1}
}

// fillsRoot reports whether the tensor is all of its root's elements, in order.
func (t *tensor) fillsRoot() bool { return t.plain() && t.extent == t.root.extent }
