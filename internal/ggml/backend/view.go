package backend

import (
	"math"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/ggml/wire"
)

// view is a tensor in the server's memory.
type view struct {
	place
	typ     graph.Type
	shape   graph.Extents
	strides graph.Strides
}

// packedAt describes a tensor without gaps.
func packedAt(p place, t graph.Type, lengths ...int64) view {
	v := view{place: p, typ: t, shape: graph.Extents{1, 1, 1, 1}}
	copy(v.shape[:], lengths)
	row := t.RowBytes(v.shape[0])
	v.strides = graph.Strides{t.BlockBytes(), row, row * v.shape[1], row * v.shape[1] * v.shape[2]}
	return v
}

// reshaped looks at the same memory as a packed tensor of other lengths.
func (v view) reshaped(lengths ...int64) view { return packedAt(v.place, v.typ, lengths...) }

// matrix looks at a packed tensor as one matrix of all its rows.
func (v view) matrix() view { return v.reshaped(v.shape[0], v.shape.Rows()) }

// rows is some rows of a packed tensor, as a matrix.
func (v view) rows(first, count int64) view {
	return v.matrix().slice(1, first, count).reshaped(v.shape[0], count)
}

func (v view) hasGaps() bool {
	packed := v.reshaped(v.shape[:]...)
	for axis, length := range v.shape {
		if length > 1 && v.strides[axis] != packed.strides[axis] {
			return true
		}
	}
	return false
}

func (v view) slice(axis int, start, count int64) view {
	if axis == 0 {
		start /= v.typ.BlockLen()
	}
	v.place, v.shape[axis] = v.plus(start*v.strides[axis]), count
	return v
}

// swapped exchanges two axes.
func (v view) swapped(a, b int) view {
	v.shape[a], v.shape[b] = v.shape[b], v.shape[a]
	v.strides[a], v.strides[b] = v.strides[b], v.strides[a]
	return v
}

func (v view) transposed() view { return v.swapped(0, 1) }

// split cuts an axis of a tensor with three into two, of which the inner has the given length.
func (v view) split(axis int, inner int64) view {
	copy(v.shape[axis+1:], v.shape[axis:])
	copy(v.strides[axis+1:], v.strides[axis:])
	v.shape[axis], v.shape[axis+1], v.strides[axis+1] = inner, v.shape[axis]/inner, inner*v.strides[axis]
	return v
}

// rowOffset is where a row starts, counting rows through all the outer axes.
func (v view) rowOffset(row int64) int64 {
	e, s := v.shape, v.strides
	return row%e[1]*s[1] + row/e[1]%e[2]*s[2] + row/e[1]/e[2]*s[3]
}

// span reaches to the end of the last row, which must have no gaps.
func (v view) span() int64 { return v.rowOffset(v.shape.Rows()-1) + v.typ.RowBytes(v.shape[0]) }

// describable reports whether the protocol's 32 bits hold the lengths, and the strides
// that are used. The tensor as a whole may be larger.
func (v view) describable() bool {
	for axis, length := range v.shape {
		if length > math.MaxUint32 || length > 1 && v.strides[axis] > math.MaxUint32 {
			return false
		}
	}
	return true
}

func (v view) describe() wire.Tensor {
	// An unused stride must still be the greatest, and a multiple of any element's size.
	const greatest = math.MaxUint32 &^ 0xff
	t := wire.Tensor{Type: wire.Type(v.typ), Buffer: v.buffer, Address: v.address}
	for axis := range v.shape {
		t.Shape[axis], t.Strides[axis] = uint32(v.shape[axis]), uint32(v.strides[axis])
		if v.strides[axis] > math.MaxUint32 {
			t.Strides[axis] = greatest
		}
	}
	return t
}

// mayHaveGaps reports whether n has gaps in any run.
func mayHaveGaps(n *graph.Node) bool {
	shape := n.Shape()
	for _, dim := range shape[:shape.Rank()-1] {
		if _, varies := dim.Param(); varies {
			return true
		}
	}
	return view{typ: n.Type(), shape: shape.Max(), strides: n.Strides()}.hasGaps()
}

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }
