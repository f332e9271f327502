package cpu

import (
	"unsafe"

	"github.com/weft/weft/graph"
)

// geometry is all that a kernel knows of a node but its address.
type geometry struct {
	typ     graph.Type
	shape   graph.Shape
	strides graph.Strides
}

// layout is a geometry with its extents in the current run. Nodes of one
// geometry share it, so a run binds a few dozen and they stay in the cache.
type layout struct {
	n        [graph.MaxRank]int
	stride   [graph.MaxRank]int
	rows     int
	rowBytes int
	gapless  bool
	geometry
}

func (l *layout) bind(params []int64) {
	extents := l.shape.At(params)
	l.rows, l.rowBytes = int(extents.Rows()), int(l.typ.RowBytes(extents[0]))
	l.gapless = l.strides[0] == l.typ.BlockBytes()
	packed := l.rowBytes
	for axis, n := range extents {
		l.n[axis], l.stride[axis] = int(n), int(l.strides[axis])
		if axis > 0 {
			l.gapless = l.gapless && (n == 1 || l.stride[axis] == packed)
			packed *= int(n)
		}
	}
}

func (l *layout) empty() bool { return l.rows == 0 || l.n[0] == 0 }

// coordinates is a row's place along the three outer axes.
type coordinates struct{ i1, i2, i3 int }

func (l *layout) locate(row int) coordinates {
	if row < l.n[1] {
		return coordinates{i1: row}
	}
	outer := row / l.n[1]
	return coordinates{row % l.n[1], outer % l.n[2], outer / l.n[2]}
}

// tensor is a node's memory, cut to its own bytes so that slicing checks bounds.
type tensor struct {
	*layout
	data []byte
}

// from is the bytes from the start of a row on.
func (t tensor) from(at coordinates) []byte {
	return t.data[at.i1*t.stride[1]+at.i2*t.stride[2]+at.i3*t.stride[3]:]
}

func (t tensor) row(at coordinates) []byte       { return t.from(at)[:t.rowBytes] }
func (t tensor) floats(at coordinates) []float32 { return as[float32](t.row(at)) }
func (t tensor) ints(at coordinates) []int32     { return as[int32](t.row(at)) }

// repeated is floats for a tensor whose outer axes of length 1 repeat.
func (t tensor) repeated(at coordinates) []float32 {
	return t.floats(coordinates{min(at.i1, t.n[1]-1), min(at.i2, t.n[2]-1), min(at.i3, t.n[3]-1)})
}

// first is the coordinates of a vector's only row.
var first coordinates

func as[T float32 | int32 | uint16](b []byte) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(b))), len(b)/int(unsafe.Sizeof(T(0))))
}

// blockLen is the most elements of a row that make one unit of work. Every
// type's blocks divide it.
const blockLen = 2048

// block finds a unit of work in rows of n elements.
func block(unit, n int) (row, from, to int) {
	if n <= blockLen {
		return unit, 0, n
	}
	perRow := ceilDiv(n, blockLen)
	from = unit % perRow * blockLen
	return unit / perRow, from, min(from+blockLen, n)
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

const cacheLine = 64

func wholeLines(size int) int { return ceilDiv(size, cacheLine) * cacheLine }
