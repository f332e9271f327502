package gateway

import (
	"fmt"

	"github.com/weft/weft/graph"
)

// The lowerings that move elements and compute nothing.

// maxMatrices bounds a batch that is lowered one matrix at a time.
const maxMatrices = 256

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
	default:
		x = x.Copy(graph.F32)
	}
	return reshape(x, n.shape())
}

func lowerRepeat(t *translator, n *node) *graph.Tensor {
	x := t.read(n.sources[0])
	return t.repeat(x.Copy(x.Type()), n.shape())
}

func lowerConcat(t *translator, n *node) *graph.Tensor {
	return t.floats(n.sources[0]).Concat(t.floats(n.sources[1]), int(n.Params[0]))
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

// stack joins count tensors along an axis.
func (t *translator) stack(axis int, count int64, part func(i int64) *graph.Tensor) *graph.Tensor {
	if count > maxMatrices {
		return t.fail(unsupported("a batch of more than %d matrices", maxMatrices))
	}
	x := part(0)
	for i := int64(1); i < count && !t.failed(); i++ {
		x = x.Concat(part(i), axis)
	}
	return x
}

func lowerGetRows(t *translator, n *node) *graph.Tensor {
	table, indices := t.read(n.sources[0]), t.indices(n.sources[1])
	have, picks := table.Shape(), indices.Shape()
	switch {
	case table.Type() == graph.I32:
		return t.fail(unsupported("a table of %s", table.Type()))
	case have[0] == 1 && have[2] == picks[1] && have[3] == picks[2]:
		// Rows of one element are how a token picks its experts' weights.
		return t.convert(table, graph.F32).Reshape(have[1:]...).Gather(indices).Reshape(1, picks[0], picks[1], picks[2])
	}
	return t.stack(3, picks[2].Max(), func(i3 int64) *graph.Tensor {
		return t.stack(2, picks[1].Max(), func(i2 int64) *graph.Tensor {
			return matrix(table, i2, i3).GetRows(indicesOf(indices, i2, i3))
		})
	})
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
	e := n.Extents()
	if !n.root.state {
		return t.stack(3, e[3], func(i3 int64) *graph.Tensor {
			return t.stack(2, e[2], func(i2 int64) *graph.Tensor {
				return t.convert(t.setRows(matrix(table, i2, i3), matrix(rows, i2, i3), indicesOf(indices, i2, i3)), graph.F32)
			})
		})
	}
	for i := int64(0); i < e[2]*e[3] && !t.failed(); i++ {
		i2, i3 := i%e[2], i/e[2]
		t.setRows(matrix(table, i2, i3), matrix(rows, i2, i3), indicesOf(indices, i2, i3))
	}
	return nil
}
