package cpu

import (
	"github.com/weft/weft/devices/cpu/internal/matmul"
	"github.com/weft/weft/graph"
)

// An index may change while a node runs, since state can share its memory. Each
// is therefore checked and used from a copy.

// checkedCopy copies indices to dst, and checks that they are below count.
func checkedCopy(dst, indices []int32, what string, count int) ([]int32, error) {
	dst = dst[:len(indices)]
	copy(dst, indices)
	for _, index := range dst {
		if index < 0 || int(index) >= count {
			return nil, indexError(what, index, count)
		}
	}
	return dst, nil
}

// matrix is one matrix of a tensor.
func (t tensor) matrix(i2, i3 int) matmul.Matrix {
	return matmul.Matrix{Data: t.from(coordinates{0, i2, i3}), Cols: t.n[0], Rows: t.n[1], Stride: t.stride[1]}
}

type getRows struct {
	*program
	out, table, indices tensor
	region              *region
}

func compileGetRows(c *compiler, n *graph.Node) kernel {
	return &getRows{c.program, c.tensor(n), c.operand(n, 0), c.operand(n, 1), c.regionOf[n.Operands()[0].Index()]}
}

func (k *getRows) run() error { return k.spread(k, k.out.rows, callCost+float64(k.out.n[0])/2) }

func (k *getRows) Do(_, from, to int) {
	for row := from; row < to; row++ {
		at := k.out.locate(row)
		index := k.indices.ints(coordinates{i1: at.i2})[at.i1]
		if !k.inRange("row", index, k.table.n[1]) {
			return
		}
		dst := k.out.floats(at)
		if k.region.isPacked() {
			matmul.For(k.device.tier, k.table.typ, true).DecodeRow(dst, k.table.matrix(0, 0), int(index))
		} else {
			k.widen(dst, k.table.typ, k.table.row(coordinates{i1: int(index)}))
		}
	}
}

// setRows gives each thread some columns of every row, so the last of a
// repeated index wins.
type setRows struct {
	*program
	table, rows, indices tensor
	checked              []int32
	columns              int // in a unit of work
}

func compileSetRows(c *compiler, n *graph.Node) kernel {
	k := &setRows{program: c.program, table: c.operand(n, 0), rows: c.operand(n, 1), indices: c.operand(n, 2)}
	c.needWork(4 * k.indices.most(0))
	return k
}

func (k *setRows) run() (err error) {
	if k.checked, err = checkedCopy(as[int32](k.work), k.indices.ints(first), "row", k.table.n[1]); err != nil {
		return err
	}
	k.columns = 256
	if k.table.stride[1] < k.table.rowBytes { // the rows overlap, and only one thread keeps their order
		k.columns = k.table.n[0]
	}
	return k.spread(k, ceilDiv(k.table.n[0], k.columns), float64(len(k.checked))*(callCost+elementCost*float64(k.columns)))
}

func (k *setRows) Do(_, from, to int) {
	from, to = from*k.columns, min(to*k.columns, k.table.n[0])
	for i, index := range k.checked {
		dst := k.table.row(coordinates{i1: int(index)})[from*k.table.stride[0]:]
		k.narrow(dst, k.table.typ, k.rows.floats(coordinates{i1: i})[from:to])
	}
}

type gather struct {
	*program
	out, x, indices tensor
}

func compileGather(c *compiler, n *graph.Node) kernel {
	return &gather{c.program, c.tensor(n), c.operand(n, 0), c.operand(n, 1)}
}

func (k *gather) run() error { return k.spread(k, k.out.rows, callCost+float64(k.out.n[0])) }

func (k *gather) Do(_, from, to int) {
	for row := from; row < to; row++ {
		at := k.out.locate(row)
		dst, x := k.out.floats(at), k.x.floats(at)
		for i, index := range k.indices.ints(at) {
			if !k.inRange("element", index, len(x)) {
				return
			}
			dst[i] = x[index]
		}
	}
}

type scatter struct {
	*program
	out, x, indices tensor
}

func compileScatter(c *compiler, n *graph.Node) kernel {
	return &scatter{c.program, c.tensor(n), c.operand(n, 0), c.operand(n, 1)}
}

func (k *scatter) run() error {
	return k.spread(k, k.out.rows, callCost+float64(k.x.n[0])+elementCost*float64(k.out.n[0]))
}

func (k *scatter) Do(_, from, to int) {
	for row := from; row < to; row++ {
		at := k.out.locate(row)
		dst, x := k.out.floats(at), k.x.floats(at)
		clear(dst)
		for i, index := range k.indices.ints(at) {
			if !k.inRange("element", index, len(dst)) {
				return
			}
			dst[index] += x[i]
		}
	}
}
