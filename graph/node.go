package graph

import (
	"fmt"
	"slices"
)

// Node is one tensor of a [Graph] and the operation that makes it.
//
// A node either owns memory, densely laid out for its greatest extents, or is
// an alias of its [Node.Root]'s. Every operand of an operation other than a view
// or a copy has contiguous rows.
type Node struct {
	index    int
	op       Op
	name     string
	pin      string
	attrs    Attrs
	operands []*Node
	source   Source

	typ     Type
	shape   Shape
	strides Strides
	root    *Node
	offset  int64
}

// Index is the node's position in its graph.
func (n *Node) Index() int { return n.index }

// Op is the operation that makes the node.
func (n *Node) Op() Op { return n.op }

// Name is empty for a node that was not named.
func (n *Node) Name() string { return n.name }

// Pin is where the node must run (see [Builder.On]), or empty.
func (n *Node) Pin() string { return n.pin }

// Attrs are the operation's constants. The caller must not change their slices.
func (n *Node) Attrs() Attrs { return n.attrs }

// Operands are the nodes that n reads. The caller must not change the slice.
func (n *Node) Operands() []*Node { return n.operands }

// Source supplies a weight's bytes. It is nil for other nodes, and in a graph
// that was decoded.
func (n *Node) Source() Source { return n.source }

// Type is the type of the node's elements.
func (n *Node) Type() Type { return n.typ }

// Shape is the node's dimensions.
func (n *Node) Shape() Shape { return n.shape }

// Strides is the node's layout, the same in every run.
func (n *Node) Strides() Strides { return n.strides }

// Root is the node that owns n's memory: n itself, unless n is an alias.
func (n *Node) Root() *Node { return n.root }

// Offset is the distance in bytes from the root's first element to n's.
func (n *Node) Offset() int64 { return n.offset }

// MaxBytes is the size of the node, densely packed, at its greatest extents.
func (n *Node) MaxBytes() int64 { return n.shape.Max().Bytes(n.typ) }

// Resident reports whether n is a weight or state, which outlive runs.
func (n *Node) Resident() bool { return n.op == OpWeight || n.op == OpState }

// Written is the operand that n changes in place, or nil.
func (n *Node) Written() *Node {
	if i, ok := opTable[n.op].written(n.attrs); ok {
		return n.operands[i]
	}
	return nil
}

// Dense reports whether n is laid out without gaps at its greatest extents.
func (n *Node) Dense() bool {
	extents := n.shape.Max()
	for axis, stride := range denseStrides(n.typ, extents) {
		if extents[axis] > 1 && n.strides[axis] != stride {
			return false
		}
	}
	return true
}

func (n *Node) contiguousRows() bool { return n.strides[0] == n.typ.BlockBytes() }

// dropsParam reports whether an operand has a parameter that n has not.
func (n *Node) dropsParam() bool {
	for _, operand := range n.operands {
		for _, d := range operand.shape {
			if !d.fixed() && !slices.Contains(n.shape[:], d) {
				return true
			}
		}
	}
	return false
}

// String names the node for messages.
func (n *Node) String() string {
	if n.name != "" {
		return fmt.Sprintf("%s %.*q", n.op, MaxNameLen, n.name)
	}
	return fmt.Sprintf("%s #%d", n.op, n.index)
}

// Data wraps the node's packed bytes from a run with the given parameter values.
func (n *Node) Data(params []int64, packed []byte) Data {
	extents := n.shape.At(params)
	return Data{Type: n.typ, Shape: extents[:n.shape.Rank()], Bytes: packed}
}
