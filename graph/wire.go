package graph

import (
	"errors"
	"fmt"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/weft/weft/internal/packed"
)

const wireVersion = 1

// A node is sent as the call that adds it. Shapes and layouts are derived again
// by the receiver, so a sender cannot misstate them.
type wireNode struct {
	Op       Op     `msgpack:"op"`
	Name     string `msgpack:"name,omitempty"`
	Pin      string `msgpack:"pin,omitempty"`
	Operands []int  `msgpack:"in,omitempty"`
	Attrs    *Attrs `msgpack:"attrs,omitempty"`
}

type wireGraph struct {
	Version int         `msgpack:"version"`
	Params  []Param     `msgpack:"params"`
	Nodes   []*wireNode `msgpack:"nodes"`
}

// MarshalBinary encodes the graph, without its weights' bytes, for [Decode].
func (g *Graph) MarshalBinary() ([]byte, error) {
	w := wireGraph{Version: wireVersion, Params: g.params, Nodes: make([]*wireNode, len(g.nodes))}
	for i, n := range g.nodes {
		w.Nodes[i] = &wireNode{Op: n.op, Name: n.name, Pin: n.pin, Attrs: &n.attrs}
		for _, operand := range n.operands {
			w.Nodes[i].Operands = append(w.Nodes[i].Operands, operand.index)
		}
	}
	return msgpack.Marshal(w)
}

// Decode reads what [Graph.MarshalBinary] wrote, and checks it as a [Builder]
// would. The data need not be trusted.
func Decode(data []byte) (*Graph, error) {
	const entriesPerNode = 16
	var w wireGraph
	if err := packed.Unmarshal(data, &w, MaxNodes*entriesPerNode); err != nil {
		return nil, fmt.Errorf("graph: %w", err)
	}
	if w.Version != wireVersion {
		return nil, fmt.Errorf("the graph is encoded in version %d and this build reads version %d", w.Version, wireVersion)
	}
	if len(w.Nodes) > MaxNodes {
		return nil, fmt.Errorf("the graph has %d nodes, and the limit is %d", len(w.Nodes), MaxNodes)
	}
	b := NewBuilder()
	for _, p := range w.Params {
		b.Param(p.Name, p.Max)
	}
	if b.err == nil && len(b.params) != len(w.Params) {
		return nil, errors.New("the graph declares a parameter twice")
	}
	tensors := make([]*Tensor, 0, len(w.Nodes))
	for _, n := range w.Nodes {
		t, err := b.addWire(n, tensors)
		if err != nil {
			return nil, err
		}
		tensors = append(tensors, t)
	}
	return b.Build()
}

func (b *Builder) addWire(n *wireNode, earlier []*Tensor) (*Tensor, error) {
	if n == nil {
		return nil, fmt.Errorf("node %d is empty", len(earlier))
	}
	operands := make([]*Tensor, len(n.Operands))
	for i, index := range n.Operands {
		if index < 0 || index >= len(earlier) {
			return nil, fmt.Errorf("node %d reads node %d, which does not come before it", len(earlier), index)
		}
		operands[i] = earlier[index]
	}
	if n.Attrs == nil {
		n.Attrs = new(Attrs)
	}
	t := b.On(n.Pin).add(n.Op, n.Name, *n.Attrs, operands)
	return t, b.err
}
