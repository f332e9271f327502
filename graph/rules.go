package graph

import (
	"errors"
	"fmt"
	"slices"
)

// The shape rules of the operations that compute.

func inferLeaf(n *Node) (err error) {
	n.typ = n.attrs.Type
	if n.shape, err = shapeOf(n.attrs.Shape); err != nil {
		return err
	}
	if n.op != OpInput && slices.ContainsFunc(n.shape[:], func(d Dim) bool { return !d.fixed() }) {
		return errors.New("its size cannot depend on a parameter")
	}
	return nil
}

func inferOutput(n *Node) error {
	n.aliasOf(n.operands[0])
	return nil
}

func describe(n *Node) string { return n.typ.String() + " " + n.shape.String() }

func expect(role string, n *Node, t Type, dims ...Dim) error {
	want, err := shapeOf(dims)
	if err == nil && (n.typ != t || n.shape != want) {
		err = fmt.Errorf("%s must be %s %s, not %s", role, t, want, describe(n))
	}
	return err
}

func inferSame(n *Node) error {
	n.typ, n.shape = F32, n.operands[0].shape
	for _, other := range n.operands[1:] {
		if err := expect("the second operand", other, F32, n.shape[:]...); err != nil {
			return err
		}
	}
	return nil
}

func inferBroadcast(n *Node) error {
	a, b := n.operands[0], n.operands[1]
	if b.typ != F32 {
		return fmt.Errorf("the second operand must be f32, not %s: convert it with copy", b.typ)
	}
	n.typ, n.shape = F32, a.shape
	for axis, d := range b.shape {
		if a.shape[axis] == 1 {
			n.shape[axis] = d
		} else if d != 1 && d != a.shape[axis] {
			return fmt.Errorf("%s and %s do not broadcast: each dimension must match or be 1", a.shape, b.shape)
		}
	}
	return nil
}

func inferClamp(n *Node) error {
	n.typ, n.shape = F32, n.operands[0].shape
	return expect("the bounds", n.operands[1], F32, 2)
}

func inferRound(n *Node) error {
	n.typ, n.shape = I32, n.operands[0].shape
	return nil
}

func inferReduce(t Type) func(*Node) error {
	return func(n *Node) error {
		n.typ, n.shape = t, n.operands[0].shape
		n.shape[0] = 1
		return nil
	}
}

func inferTopK(n *Node) error {
	n.typ, n.shape = I32, n.operands[0].shape
	if !n.shape[0].fixed() {
		return errors.New("the length of a row cannot be a parameter")
	}
	if most := min(n.shape[0].Max(), MaxTopK); n.attrs.Count < 1 || n.attrs.Count > most {
		return fmt.Errorf("count is %d: it must be from 1 to %d", n.attrs.Count, most)
	}
	n.shape[0] = Dim(n.attrs.Count)
	return nil
}

func inferNorm(n *Node) error {
	n.typ, n.shape = F32, n.operands[0].shape
	if n.attrs.Epsilon < 0 {
		return fmt.Errorf("epsilon is %g: it cannot be negative", n.attrs.Epsilon)
	}
	for i, affine := range n.operands[1:] {
		if err := expect([]string{"the gain", "the bias"}[i], affine, F32, n.shape[0]); err != nil {
			return err
		}
	}
	return nil
}

func isFloat(t Type) bool { return t == F32 || t == F16 || t == BF16 }

func inferCopy(n *Node) error {
	from := n.operands[0].typ
	n.typ, n.shape = n.attrs.Type, n.operands[0].shape
	if n.typ == F32 || n.typ == from || isFloat(n.typ) && isFloat(from) {
		return nil
	}
	return fmt.Errorf("cannot convert %s to %s: any type converts to f32, and floats to each other", from, n.typ)
}

func checkAxis(axis int, operands ...*Node) error {
	if axis < 0 || axis >= MaxRank {
		return fmt.Errorf("axis is %d: it must be from 0 to %d", axis, MaxRank-1)
	}
	for _, operand := range operands {
		if !operand.shape[axis].fixed() {
			return fmt.Errorf("the length of axis %d cannot be a parameter", axis)
		}
	}
	return nil
}

func inferConcat(n *Node) error {
	a, b, axis := n.operands[0], n.operands[1], n.attrs.Axis
	if err := checkAxis(axis, a, b); err != nil {
		return err
	}
	n.typ, n.shape = F32, a.shape
	n.shape[axis] = b.shape[axis]
	if err := expect("the second operand", b, F32, n.shape[:]...); err != nil {
		return err
	}
	n.shape[axis] += a.shape[axis]
	return nil
}

func checkRowIndices(table, indices *Node, rank int) error {
	if table.shape.Rank() > 2 || table.typ == I32 {
		return fmt.Errorf("the table must be a matrix of floats or quantised values, not %s", describe(table))
	}
	return expect("the indices", indices, I32, indices.shape[:rank]...)
}

func inferGetRows(n *Node) error {
	table, indices := n.operands[0], n.operands[1]
	n.typ, n.shape = F32, Shape{table.shape[0], indices.shape[0], indices.shape[1], 1}
	return checkRowIndices(table, indices, 2)
}

func inferSetRows(n *Node) error {
	table, rows, indices := n.operands[0], n.operands[1], n.operands[2]
	n.aliasOf(table)
	if !isFloat(table.typ) {
		return fmt.Errorf("the table must be f32, f16 or bf16, not %s", table.typ)
	}
	if rows.root == table.root {
		return errors.New("the rows are part of the table: copy them first")
	}
	if err := checkRowIndices(table, indices, 1); err != nil {
		return err
	}
	return expect("the rows", rows, F32, table.shape[0], indices.shape[0])
}

func inferQuantizeRows(n *Node) error {
	table, rows, indices := n.operands[0], n.operands[1], n.operands[2]
	n.aliasOf(table)
	if table.typ != Q8_0 && table.typ != Q4_0 {
		return fmt.Errorf("the table must be q8_0 or q4_0, not %s", table.typ)
	}
	return errors.Join(checkRowIndices(table, indices, 1), expect("the rows", rows, F32, table.shape[0], indices.shape[0]))
}

func inferGather(n *Node) error {
	x, indices := n.operands[0], n.operands[1]
	n.typ, n.shape = F32, x.shape
	n.shape[0] = indices.shape[0]
	return expect("the indices", indices, I32, n.shape[:]...)
}

func inferScatter(n *Node) error {
	x := n.operands[0]
	if len(n.attrs.Shape) != 1 {
		return fmt.Errorf("shape has %d dimensions: give one, the length of the result's rows", len(n.attrs.Shape))
	}
	n.typ, n.shape = F32, x.shape
	n.shape[0] = n.attrs.Shape[0]
	return expect("the indices", n.operands[1], I32, x.shape[:]...)
}

func inferMatMul(n *Node) error {
	w, x := n.operands[0], n.operands[1]
	if w.typ == I32 || x.typ != F32 {
		return fmt.Errorf("cannot multiply %s by %s: the first must not be i32, and the second must be f32", w.typ, x.typ)
	}
	if w.shape[0] != x.shape[0] {
		return fmt.Errorf("%s and %s must have rows of one length (the first dimension)", w.shape, x.shape)
	}
	for axis := 2; axis < MaxRank; axis++ {
		have, want := w.shape[axis], x.shape[axis]
		if have != want && have != 1 && (!have.fixed() || !want.fixed() || want%have != 0) {
			return fmt.Errorf("dimension %d of %s must divide that of %s", axis, w.shape, x.shape)
		}
	}
	n.typ, n.shape = F32, x.shape
	n.shape[0] = w.shape[1]
	return nil
}

func inferRoPE(n *Node) error {
	x, positions, frequencies := n.operands[0], n.operands[1], n.operands[2]
	n.typ, n.shape = F32, x.shape
	pairs := frequencies.shape[0]
	if x.shape[3] != 1 || !x.shape[0].fixed() || !pairs.fixed() || 2*pairs > x.shape[0] {
		return fmt.Errorf("cannot rotate %s pairs in %s: it must be [head size, heads, rows]", pairs, x.shape)
	}
	return errors.Join(
		expect("the positions", positions, I32, x.shape[2]),
		expect("the frequencies", frequencies, F32, pairs))
}
