package backend

import (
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

// swapped exchanges the two middle axes.
func (v view) swapped() view {
	v.shape[1], v.shape[2] = v.shape[2], v.shape[1]
	v.strides[1], v.strides[2] = v.strides[2], v.strides[1]
	return v
}

// rowOffset is where a row starts, counting rows through all the outer axes.
func (v view) rowOffset(row int64) int64 {
	e, s := v.shape, v.strides
	return row%e[1]*s[1] + row/e[1]%e[2]*s[2] + row/e[1]/e[2]*s[3]
}

// span reaches to the end of the last row, which must have no gaps.
func (v view) span() int64 { return v.rowOffset(v.shape.Rows()-1) + v.typ.RowBytes(v.shape[0]) }

func (v view) describe(id uint64) wire.Tensor {
	t := wire.Tensor{ID: id, Type: wire.Type(v.typ), Buffer: v.buffer, Address: v.address}
	for axis := range v.shape {
		t.Shape[axis], t.Strides[axis] = uint32(v.shape[axis]), uint32(v.strides[axis])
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
