package graph

import (
	"errors"
	"fmt"
	"slices"
)

// The shape rules of aliases. Each keeps the alias inside its operand.

func (n *Node) aliasOf(x *Node) {
	n.typ, n.shape, n.strides, n.root, n.offset = x.typ, x.shape, x.strides, x.root, x.offset
}

// runs reduces a shape to the products of its fixed dimensions and the
// parameters between them. Two shapes with equal runs hold the same elements
// at the same places in every run.
func (s Shape) runs() []Dim {
	runs := []Dim{1}
	for _, d := range s {
		if d.fixed() {
			runs[len(runs)-1] *= d
		} else {
			runs = append(runs, d, 1)
		}
	}
	return runs
}

// reshaped starts an alias with the shape in the attributes.
func (n *Node) reshaped() (err error) {
	n.aliasOf(n.operands[0])
	if n.shape, err = shapeOf(n.attrs.Shape); err != nil {
		return err
	}
	// The builder checks parameters; this check keeps the arithmetic here exact.
	var greatest Shape
	for axis, d := range n.shape {
		greatest[axis] = Dim(d.Max())
	}
	if err := checkShape(n.typ, greatest, nil); err != nil {
		return err
	}
	n.strides = denseStrides(n.typ, n.shape.Max())
	return nil
}

func inferReshape(n *Node) error {
	if err := n.reshaped(); err != nil {
		return err
	}
	if from := n.operands[0].shape; !slices.Equal(from.runs(), n.shape.runs()) {
		return fmt.Errorf("%s cannot become %s: the elements must match, and a parameter must stay a dimension of its own", from, n.shape)
	}
	return nil
}

func inferPermute(n *Node) error {
	x := n.operands[0]
	n.aliasOf(x)
	order := n.attrs.Order
	if len(order) > MaxRank {
		return fmt.Errorf("an order of %d axes, and a tensor has at most %d", len(order), MaxRank)
	}
	for i, axis := range slices.Sorted(slices.Values(order)) {
		if axis != i {
			return fmt.Errorf("order %v must name each of the first axes once", order)
		}
	}
	for to, from := range order {
		n.shape[to], n.strides[to] = x.shape[from], x.strides[from]
	}
	if x.typ.Quantized() && len(order) > 0 && order[0] != 0 {
		return fmt.Errorf("the innermost axis of %s data cannot move: convert it with copy", x.typ)
	}
	return nil
}

func inferSlice(n *Node) error {
	x, axis, start, count := n.operands[0], n.attrs.Axis, n.attrs.Start, n.attrs.Count
	n.aliasOf(x)
	if err := checkAxis(axis, x); err != nil {
		return err
	}
	if length := x.shape[axis].Max(); start < 0 || count < 1 || count > length || start > length-count {
		return fmt.Errorf("%d elements from %d leave axis %d of %s", count, start, axis, x.shape)
	}
	if axis == 0 {
		if start%x.typ.BlockLen() != 0 {
			return fmt.Errorf("start %d is inside a %s block of %d", start, x.typ, x.typ.BlockLen())
		}
		start /= x.typ.BlockLen()
	}
	n.shape[axis] = Dim(count)
	n.offset += start * x.strides[axis]
	return nil
}

func inferView(n *Node) error {
	if err := n.reshaped(); err != nil {
		return err
	}
	if len(n.attrs.Strides) != len(n.attrs.Shape) {
		return fmt.Errorf("%d strides for %d dimensions", len(n.attrs.Strides), len(n.attrs.Shape))
	}
	size, block := n.operands[0].MaxBytes(), n.typ.BlockBytes()
	outside := fmt.Errorf("%s at offset %d with strides %v leaves its tensor of %d bytes",
		n.shape, n.attrs.Offset, n.attrs.Strides, size)
	// Even the stride of a dimension of length 1 is checked: kernels may add it.
	for _, step := range append([]int64{n.attrs.Offset}, n.attrs.Strides...) {
		if step < 0 || step > size {
			return outside
		}
		if step%block != 0 {
			return fmt.Errorf("an offset or stride of %d is not a multiple of %s's %d bytes", step, n.typ, block)
		}
	}
	copy(n.strides[:], n.attrs.Strides)
	if n.typ.Quantized() && !n.contiguousRows() {
		return errors.New("the rows of quantised data must be contiguous")
	}
	counts := n.shape.Max()
	counts[0] /= n.typ.BlockLen()
	room := size - n.attrs.Offset - block
	for axis, count := range counts {
		if room < 0 || count > 1 && n.strides[axis] > room/(count-1) {
			return outside
		}
		room -= (count - 1) * n.strides[axis]
	}
	n.offset += n.attrs.Offset
	return nil
}
