package graph

import (
	"errors"
	"fmt"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/weft/weft/internal/format/packed"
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
	Version int       `msgpack:"version"`
	Params  []Param   `msgpack:"params"`
	Nodes   wireNodes `msgpack:"nodes"`
}

type wireNodes []*wireNode

// DecodeMsgpack refuses too many nodes before it makes any.
func (w *wireNodes) DecodeMsgpack(d *msgpack.Decoder) error {
	count, err := d.DecodeArrayLen()
	if err == nil && count > MaxNodes {
		err = fmt.Errorf("it has %d nodes, and the limit is %d", count, MaxNodes)
	}
	for *w = nil; err == nil && len(*w) < count; {
		n := new(wireNode)
		*w, err = append(*w, n), d.Decode(n)
	}
	return err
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
	const entriesPerNode = 24 // a col2im with a name and a pin has the most, 21
	var w wireGraph
	err := packed.Unmarshal(data, &w, MaxNodes*entriesPerNode)
	// Another version may be laid out differently after its number.
	if w.Version != wireVersion && (err == nil || w.Version != 0) {
		return nil, fmt.Errorf("the graph is encoded in version %d and this build reads version %d", w.Version, wireVersion)
	}
	if err != nil {
		return nil, fmt.Errorf("graph: %w", err)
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
