package gateway

import (
	"fmt"

	"github.com/weft/weft/graph"
)

// The lowerings that move elements and compute nothing.

func lowerCopy(t *translator, n *node) *graph.Tensor {
	x := t.read(n.sources[0])
	switch {
	case x.Type() == n.typ() && x.Type().Quantized() && (n.root.state || !n.fillsRoot()):
		// Rows are written from floats, which would round the blocks a second time.
		return t.fail(unsupported("copying %s into an existing tensor", x.Type()))
	case isFloat(x.Type()) && isFloat(n.typ()):
		x = x.Copy(n.typ())
	case x.Type() == n.typ():
		x = x.Copy(x.Type())
	case n.typ() == graph.I32:
		x = truncate(x.Copy(graph.F32))
	default:
		x = x.Copy(graph.F32)
	}
	return reshape(x, n.shape())
}

// truncate rounds toward 0, as C converts a float to an integer.
func truncate(x *graph.Tensor) *graph.Tensor {
	nearest, outward := x.Round().Copy(graph.F32), sign(x)
	return nearest.Sub(nearest.Sub(x).Mul(outward).Step().Mul(outward))
}

func lowerRepeat(t *translator, n *node) *graph.Tensor {
	x := t.read(n.sources[0])
	return t.repeat(x.Copy(x.Type()), n.shape())
}

func lowerConcat(t *translator, n *node) *graph.Tensor {
	if n.typ().Quantized() && n.typ() != graph.Q8_0 { // whose blocks alone survive a second rounding
		return t.fail(unsupported("joining tensors of %s", n.typ()))
	}
	for i, x := range n.sources[:2] {
		if x.Empty() {
			return t.floats(n.sources[1-i]).Copy(graph.F32)
		}
	}
	return t.floats(n.sources[0]).Concat(t.floats(n.sources[1]), int(n.Params[0]))
}

func lowerFill(t *translator, n *node) *graph.Tensor { return t.filled(n.shape(), n.Float(0)) }

func lowerRange(t *translator, n *node) *graph.Tensor {
	return t.sequence(int64(n.Shape[0])).Copy(graph.F32).Scale(n.Float(2), n.Float(0))
}

// lowerPad has the lengths before and after each axis as its parameters.
func lowerPad(t *translator, n *node) *graph.Tensor {
	if circular := n.Params[8] != 0; circular {
		return t.fail(unsupported("circular padding"))
	}
	x := t.floats(n.sources[0]).Copy(graph.F32)
	for axis := range graph.MaxRank {
		zeros := func(length int32) *graph.Tensor {
			shape := x.Shape()
			shape[axis] = graph.Dim(max(length, 0))
			return t.filled(shape, 0)
		}
		if before := n.Params[2*axis]; before != 0 {
			x = zeros(before).Concat(x, axis)
		}
		if after := n.Params[2*axis+1]; after != 0 {
			x = x.Concat(zeros(after), axis)
		}
	}
	return x
}

// matrix is one matrix of a tensor whose outer axes repeat.
func matrix(x *graph.Tensor, i2, i3 int64) *graph.Tensor {
	e := x.Shape().Max()
	if e[2]*e[3] == 1 {
		return x
	}
	return x.Slice(2, i2%e[2], 1).Slice(3, i3%e[3], 1)
}

// indicesOf is the vector of indices for one matrix.
func indicesOf(indices *graph.Tensor, i2, i3 int64) *graph.Tensor {
	e := indices.Shape().Max()
	if e.Rows() == 1 {
		return indices
	}
	return indices.Slice(1, i2%e[1], 1).Slice(2, i3%e[2], 1)
}

// byMatrix joins the matrices of a table [length, rows, n2, n3] into one, and gives f
// that and its indices [count, n2, n3], which then count the rows of all matrices. It
// takes as many matrices at a time as keep those exact.
func (t *translator) byMatrix(table, indices *graph.Tensor, count graph.Dim, f func(table, indices *graph.Tensor, start, matrices int64) *graph.Tensor) *graph.Tensor {
	s := table.Shape()
	rows, all := s[1].Max(), s[2]*s[3]
	if all == 1 {
		return f(table, indices, 0, 1)
	}
	// Looking an index up converts it, and fails the run if it would reach into another matrix.
	places := t.sequence(rows).Copy(graph.F32).Gather(flatten(indices))
	places = t.repeat(reshape(places, indices.Shape()), graph.Shape{count, s[2], s[3], 1}).Reshape(count, all)
	table = table.Reshape(s[0], s[1], all)
	return t.inParts(1, all.Max(), t.partSize/rows, func(start, matrices int64) *graph.Tensor {
		firsts := t.vector(matrices, func(i int64) float64 { return float64(i * rows) }).Transpose()
		joined := table.Slice(2, start, matrices).Reshape(s[0], graph.Dim(rows*matrices))
		return f(joined, flatten(places.Slice(1, start, matrices).Add(firsts).Round()), start, matrices)
	})
}

func lowerGetRows(t *translator, n *node) *graph.Tensor {
	table, indices := t.read(n.sources[0]), t.indices(n.sources[1])
	have, picks := table.Shape(), indices.Shape()
	if have[2] != picks[1] || have[3] != picks[2] {
		return t.fail(fmt.Errorf("the indices %s do not fit the table %s", picks, have))
	}
	if table.Type() == graph.I32 { // of experts or tokens, and so exact
		table = reshape(flatten(table).Copy(graph.F32), have)
	}
	if have[0] == 1 {
		// Rows of one element are how a token picks its experts' weights.
		return t.convert(table, graph.F32).Reshape(have[1:]...).Gather(indices).Reshape(1, picks[0], picks[1], picks[2])
	}
	picked := t.byMatrix(table, indices, picks[0], func(table, indices *graph.Tensor, _, _ int64) *graph.Tensor { return table.GetRows(indices) })
	return reshape(picked, graph.Shape{have[0], picks[0], picks[1], picks[2]})
}

// lowerSetRows writes to the tensor that the node is a view of.
func lowerSetRows(t *translator, n *node) *graph.Tensor {
	if n.sources[1].Empty() {
		return t.fail(fmt.Errorf("it has no indices for %d rows", n.sources[0].Shape[1]))
	}
	table, rows, indices := t.read(n.tensor), t.floats(n.sources[0]), t.indices(n.sources[1])
	if n.sources[0].root == n.root {
		rows = rows.Copy(graph.F32)
	}
	if r := rows.Shape(); !n.root.state {
		rows = rows.Reshape(r[0], r[1]*r[2]*r[3])
		return reshape(t.byMatrix(table, indices, r[1], func(table, indices *graph.Tensor, start, matrices int64) *graph.Tensor {
			return t.convert(t.setRows(table, rows.Slice(1, start*r[1].Max(), matrices*r[1].Max()), indices), graph.F32)
		}), n.shape())
	}
	e := n.Extents()
	for i := int64(0); i < e[2]*e[3] && !t.failed(); i++ {
		i2, i3 := i%e[2], i/e[2]
		t.setRows(matrix(table, i2, i3), matrix(rows, i2, i3), indicesOf(indices, i2, i3))
	}
	return nil
}
