package graph

import (
	"errors"
	"fmt"
)

// MatMulExperts multiplies each row of x by the matrices that were chosen for it,
// and reads no others. w is [k, n, experts] of any type but I32, and chosen is I32
// [used, rows]. x is [k, used, rows], or [k, 1, rows] to give all of a row's
// experts one input. The result is [n, used, rows], rounded as in [Builder.MatMul].
// An expert out of range fails the run.
func (b *Builder) MatMulExperts(w, x, chosen *Tensor) *Tensor {
	return b.Apply(OpMatMulExperts, Attrs{}, w, x, chosen)
}

// Mix sums x [n, used, rows] over its middle axis, from first to last, with the
// weights [used, rows]. The result is [n, rows].
func (x *Tensor) Mix(weights *Tensor) *Tensor { return x.apply(OpMix, Attrs{}, weights) }

func inferMatMulExperts(n *Node) error {
	w, x, chosen := n.operands[0], n.operands[1], n.operands[2]
	used, rows, inputs := chosen.shape[0], chosen.shape[1], x.shape[1]
	n.typ, n.shape = F32, Shape{w.shape[1], used, rows, 1}
	if w.typ == I32 || w.shape[3] != 1 || !w.shape[0].fixed() || !w.shape[1].fixed() || !w.shape[2].fixed() {
		return fmt.Errorf("the experts must be [k, n, experts] of fixed lengths and not i32, but are %s", describe(w))
	}
	if !used.fixed() {
		return fmt.Errorf("the number of experts for each row must be fixed, not %s", used)
	}
	if inputs != 1 {
		inputs = used
	}
	return errors.Join(
		expect("the chosen experts", chosen, I32, used, rows),
		expect("the input", x, F32, w.shape[0], inputs, rows))
}

func inferMix(n *Node) error {
	x := n.operands[0]
	n.typ, n.shape = F32, Shape{x.shape[0], x.shape[2], 1, 1}
	if !x.shape[1].fixed() {
		return fmt.Errorf("the number of rows to mix must be fixed, not %s", x.shape[1])
	}
	return errors.Join(
		expect("the rows to mix", x, F32, x.shape[0], x.shape[1], x.shape[2]),
		expect("the weights", n.operands[1], F32, x.shape[1], x.shape[2]))
}
