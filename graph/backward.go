package graph

import (
	"errors"
	"fmt"
	"slices"
)

// Gradients says what [Graph.Backward] differentiates.
type Gradients struct {
	// Loss names an F32 output of one element.
	Loss string
	// Of names the tensors whose gradients are wanted.
	Of []string
	// Keep, if not empty, names the only results that are held for the backward
	// pass, such as each layer's. Those between them are computed again, which
	// costs up to one more forward pass and changes no value.
	Keep []string
}

// Backward returns a graph with g's outputs, followed by the F32 gradient of the
// loss for each tensor in want.Of, named "gradient/" and the tensor's name. A
// node of the backward pass has the pin of the node that it differentiates.
// Gradients pass through rounding to a smaller type as if it were exact.
func (g *Graph) Backward(want Gradients) (*Graph, error) {
	d := &differentiator{
		graph: g, builder: g.Derive(), varies: make([]bool, g.Len()), kept: make([]bool, g.Len()),
		forward: make([]*Tensor, g.Len()), again: make([]*Tensor, g.Len()), sums: make([]*Tensor, g.Len()),
		lastWrite: map[*Node]int{},
	}
	loss, err := d.survey(want)
	if err != nil {
		return nil, err
	}
	g.Rewrite(func(n *Node, operands []*Tensor) *Tensor {
		d.forward[n.index] = d.builder.Import(n, operands...)
		return d.forward[n.index]
	})
	d.sums[loss.index] = filled(d.forward[loss.index], 1)
	for _, n := range slices.Backward(g.nodes) {
		if err := d.pull(n); err != nil {
			return nil, err
		}
	}
	for _, name := range want.Of {
		n := g.named[name]
		if d.sums[n.index] == nil {
			return nil, fmt.Errorf("the loss %q does not depend on %q: leave it out", want.Loss, name)
		}
		d.builder.On(n.pin).Output("gradient/"+name, d.sums[n.index])
	}
	return d.builder.Build()
}

// differentiator is a backward graph in the making. Its slices are indexed by
// the nodes of the original.
type differentiator struct {
	graph     *Graph
	builder   *Builder
	varies    []bool // the node is one of Gradients.Of, or depends on one
	kept      []bool
	lastKept  int           // the results after it are still fresh when the backward pass begins
	lastWrite map[*Node]int // by state
	forward   []*Tensor
	again     []*Tensor // computed a second time
	sums      []*Tensor // of the gradients from the node's readers
}

func (d *differentiator) survey(want Gradients) (loss *Node, err error) {
	g := d.graph
	i := slices.IndexFunc(g.outputs, func(n *Node) bool { return n.name == want.Loss })
	if i < 0 {
		return nil, fmt.Errorf("the graph has no output %.40q: make the loss an output", want.Loss)
	}
	if len(want.Of) == 0 {
		return nil, errors.New("no gradient is wanted: name at least one tensor")
	}
	for at, name := range slices.Concat(want.Of, want.Keep) {
		n, wanted := g.named[name], at < len(want.Of)
		switch {
		case n == nil || n.op == OpOutput:
			return nil, fmt.Errorf("the graph has no tensor %.40q that an output depends on: name it with Named", name)
		case n.typ == I32 && wanted:
			return nil, fmt.Errorf("%s holds integers, which have no gradient", n)
		case wanted:
			d.varies[n.index] = true
		default:
			d.lastKept = max(d.lastKept, n.index)
		}
		d.kept[n.index] = true
	}
	for at, n := range g.nodes {
		d.varies[at] = d.varies[at] || n.typ != I32 && slices.ContainsFunc(n.operands, func(x *Node) bool { return d.varies[x.index] })
		if written := n.Written(); written != nil && written.root.op == OpState {
			d.lastWrite[written.root] = at + 1
		}
	}
	loss = g.outputs[i].operands[0]
	return loss, expect("the loss", loss, F32, 1)
}

// pull passes n's gradient, which is complete, to its operands.
func (d *differentiator) pull(n *Node) error {
	if d.sums[n.index] == nil {
		return nil
	}
	b := d.builder.On(n.pin)
	for i, operand := range n.operands {
		if !d.varies[operand.index] {
			continue
		}
		if err := d.check(n); err != nil {
			return err
		}
		part := opTable[n.op].gradient(pullback{d, b, n, d.sums[n.index].On(n.pin)}, i)
		if sum := d.sums[operand.index]; sum != nil {
			part = b.Apply(OpAdd, Attrs{}, sum, part)
		}
		if b.err != nil {
			return fmt.Errorf("the gradient of %s: %w", n, b.err)
		}
		d.sums[operand.index] = part
	}
	return nil
}

func (d *differentiator) check(n *Node) error {
	if rule := opTable[n.op]; rule.gradient == nil {
		return fmt.Errorf("%s has no gradient: %s", n, rule.whyNone)
	}
	for _, operand := range n.operands {
		if d.lastWrite[operand.root] > n.index {
			return fmt.Errorf("%s has no gradient: %s changes before the backward pass, so use a copy of it", n, operand.root)
		}
	}
	return nil
}

// value returns n's result for the backward pass, which has got as far as the gradient now.
func (d *differentiator) value(n *Node, now *Tensor) *Tensor {
	if !d.recomputed(n) {
		return d.forward[n.index]
	}
	if d.again[n.index] == nil {
		operands := make([]*Tensor, len(n.operands))
		for i, operand := range n.operands {
			operands[i] = d.value(operand, now)
			if d.startsSegment(operand) {
				operands[i] = d.delayed(operand, now, n.pin)
			}
		}
		d.again[n.index] = d.builder.On(n.pin).add(n.op, "", n.attrs, operands)
	}
	return d.again[n.index]
}

func (d *differentiator) recomputed(n *Node) bool {
	return d.varies[n.index] && !d.kept[n.index] && n.index < d.lastKept && !n.root.Resident()
}

func (d *differentiator) startsSegment(n *Node) bool {
	return n.typ == F32 && !n.root.Resident() && (d.kept[n.index] || n.op == OpInput)
}

// delayed is n plus a zero that is made from the gradient now. Without it, a
// device that waits for the gradient would compute all its segments meanwhile,
// and hold them at once.
func (d *differentiator) delayed(n *Node, now *Tensor, pin string) *Tensor {
	if d.again[n.index] == nil {
		zero := filled(now.On(pin).View(0, []Dim{1}, []int64{4}), 0)
		d.again[n.index] = d.forward[n.index].On(pin).Add(zero)
	}
	return d.again[n.index]
}

// gradientRule returns the gradient of a node's operand i, with that operand's shape.
type gradientRule func(s pullback, i int) *Tensor

// pullback is what a gradient rule works from.
type pullback struct {
	d *differentiator
	*Builder
	n *Node
	g *Tensor // the gradient of n
}

func (s pullback) in(i int) *Tensor  { return s.d.value(s.n.operands[i], s.g).On(s.pin) }
func (s pullback) out() *Tensor      { return s.d.value(s.n, s.g).On(s.pin) }
func (s pullback) shape(i int) Shape { return s.n.operands[i].shape }

func (s pullback) refuse(why string) *Tensor {
	s.fail(errors.New(why))
	return s.g
}

// constant adds a weight under a name that is free.
func (s pullback) constant(d Data) *Tensor {
	for i := len(s.nodes); ; i++ {
		if name := fmt.Sprint("gradient/constant/", i); s.named[name] == nil {
			return s.Constant(name, d)
		}
	}
}

// filled has x's shape and the given value, even where x is not finite.
func filled(x *Tensor, value float32) *Tensor { return x.Step().Scale(0, value) }

// repeated views x with its dimensions of length 1 repeated to fill a shape.
func repeated(x *Tensor, to Shape) *Tensor {
	from := x.Shape()
	if from == to {
		return x
	}
	strides := denseStrides(x.Type(), from.Max())
	for axis, d := range from {
		if d == 1 {
			strides[axis] = 0
		}
	}
	return x.View(0, to[:], strides[:])
}

// summed undoes a broadcast from the given shape.
func summed(x *Tensor, to Shape) *Tensor {
	for axis, d := range x.Shape() {
		if d == to[axis] {
			continue
		}
		order := []int{0, 1, 2, 3}
		order[0], order[axis] = axis, 0
		x = x.Permute(order...).Sum().Permute(order...)
	}
	return x
}
