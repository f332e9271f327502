package gateway

import (
	"fmt"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/ggml/wire"
)

// lowering gives a node's value: dense, of any type, and no view of state. One
// that has stored the value itself returns nil.
type lowering func(t *translator, n *node) *graph.Tensor

// rule is how one of ggml's functions becomes weft's operations.
type rule struct {
	operands int // that it may read
	lower    lowering
}

// onlyViews are the operations that compute nothing. Their tensors' addresses
// and strides say all.
var onlyViews = map[wire.Op]bool{"NONE": true, "VIEW": true, "RESHAPE": true, "PERMUTE": true, "TRANSPOSE": true}

var rules = map[wire.Op]rule{
	"CPY":      {1, lowerCopy},
	"CONT":     {1, lowerCopy},
	"DUP":      {1, lowerCopy},
	"REPEAT":   {1, lowerRepeat},
	"CONCAT":   {2, lowerConcat},
	"GET_ROWS": {2, lowerGetRows},
	"SET_ROWS": {2, lowerSetRows},

	"ADD":   {2, pairwise((*graph.Tensor).Add)},
	"SUB":   {2, pairwise((*graph.Tensor).Sub)},
	"MUL":   {2, lowerMul},
	"DIV":   {2, pairwise((*graph.Tensor).Div)},
	"SCALE": {1, lowerScale},
	"CLAMP": {1, lowerClamp},

	"NEG":        {1, unary(func(x *graph.Tensor) *graph.Tensor { return x.Scale(-1, 0) })},
	"SQR":        {1, unary(func(x *graph.Tensor) *graph.Tensor { return x.Mul(x) })},
	"SQRT":       {1, unary((*graph.Tensor).Sqrt)},
	"EXP":        {1, unary((*graph.Tensor).Exp)},
	"TANH":       {1, unary((*graph.Tensor).Tanh)},
	"SIGMOID":    {1, lowerSigmoid},
	"RELU":       {1, unary((*graph.Tensor).ReLU)},
	"SILU":       {1, unary((*graph.Tensor).SiLU)},
	"GELU":       {1, unary((*graph.Tensor).GELU)},
	"GELU_ERF":   {1, unary((*graph.Tensor).GELUErf)},
	"GELU_QUICK": {1, unary(quickGELU)},

	"SWIGLU":      {2, gated((*graph.Tensor).SwiGLU)},
	"REGLU":       {2, gatedBy((*graph.Tensor).ReLU)},
	"GEGLU":       {2, gatedBy((*graph.Tensor).GELU)},
	"GEGLU_ERF":   {2, gatedBy((*graph.Tensor).GELUErf)},
	"GEGLU_QUICK": {2, gatedBy(quickGELU)},

	"SUM_ROWS": {1, unary((*graph.Tensor).Sum)},
	"MEAN":     {1, unary((*graph.Tensor).Mean)},
	"NORM":     {1, lowerNorm},
	"RMS_NORM": {1, lowerRMSNorm},
	"ARGSORT":  {1, lowerArgsort},
	"TOP_K":    {1, lowerTopK},

	"MUL_MAT":        {2, lowerMatMul},
	"MUL_MAT_ID":     {3, lowerExperts},
	"ROPE":           {3, lowerRoPE},
	"SOFT_MAX":       {3, lowerSoftmax},
	"FLASH_ATTN_EXT": {5, lowerAttention},
}

type (
	unaryFunc  = func(x *graph.Tensor) *graph.Tensor
	binaryFunc = func(x, y *graph.Tensor) *graph.Tensor
)

func unary(f unaryFunc) lowering {
	return func(t *translator, n *node) *graph.Tensor { return f(t.floats(n.sources[0])) }
}

// lowerSigmoid avoids the shorter form with tanh, which rounds small results to 0.
func lowerSigmoid(t *translator, n *node) *graph.Tensor {
	one := t.vector(1, func(int64) float64 { return 1 })
	return one.Div(t.floats(n.sources[0]).Scale(-1, 0).Exp().Scale(1, 1))
}

func quickGELU(x *graph.Tensor) *graph.Tensor {
	const slope = 1.702
	return x.Scale(slope, 0).SiLU().Scale(1/slope, 0)
}

func pairwise(f binaryFunc) lowering {
	return func(t *translator, n *node) *graph.Tensor {
		x := t.floats(n.sources[0])
		return f(x, t.broadcast(t.floats(n.sources[1]), x.Shape()))
	}
}

// lowerMul folds a gain into the RMS norm before it.
func lowerMul(t *translator, n *node) *graph.Tensor {
	x, gain := n.sources[0], n.sources[1]
	if x.normalized != nil && !x.changed && x.typ() == graph.F32 && gain.shape() == (graph.Shape{x.shape()[0], 1, 1, 1}) {
		return x.normalized.RMSNorm(t.floats(gain), x.Float(0))
	}
	return pairwise((*graph.Tensor).Mul)(t, n)
}

func lowerRMSNorm(t *translator, n *node) *graph.Tensor {
	x := t.floats(n.sources[0])
	if n.root == n.tensor && !n.sources[0].root.state {
		n.normalized = x
	}
	return x.RMSNorm(nil, n.Float(0))
}

func lowerNorm(t *translator, n *node) *graph.Tensor {
	return t.floats(n.sources[0]).LayerNorm(nil, nil, n.Float(0))
}

func lowerScale(t *translator, n *node) *graph.Tensor {
	return t.floats(n.sources[0]).Scale(n.Float(0), n.Float(1))
}

func lowerClamp(t *translator, n *node) *graph.Tensor {
	x, bounds := t.floats(n.sources[0]), []float32{n.Float(0), max(n.Float(0), n.Float(1))}
	pair := t.constant(graph.Floats(bounds))
	if t.supports(graph.OpClamp) {
		return x.Clamp(pair)
	}
	// Pick the median of each element and the bounds. Arithmetic would round a bound
	// away beside a huge element, and make NaN of an infinite one.
	count := graph.Dim(x.Shape().Max().Elements())
	triples := x.Copy(graph.F32).Reshape(1, count).Concat(t.repeat(pair, graph.Shape{2, count, 1, 1}), 0)
	return reshape(triples.Gather(triples.TopK(2).Slice(0, 1, 1)), x.Shape())
}

// gated takes the gate and the value from two operands, or from the halves of one.
func gated(f binaryFunc) lowering {
	return func(t *translator, n *node) *graph.Tensor {
		x := t.floats(n.sources[0])
		if n.sources[1] != nil {
			return f(x, t.floats(n.sources[1]))
		}
		half := x.Shape()[0].Max() / 2
		if swapped := n.Params[1] != 0; swapped {
			return f(x.Slice(0, half, half), x.Slice(0, 0, half))
		}
		return f(x.Slice(0, 0, half), x.Slice(0, half, half))
	}
}

func gatedBy(f unaryFunc) lowering {
	return gated(func(gate, x *graph.Tensor) *graph.Tensor { return f(gate).Mul(x) })
}

func lowerArgsort(t *translator, n *node) *graph.Tensor {
	x := t.floats(n.sources[0])
	if ascending := n.Params[0] == 0; ascending {
		x = x.Scale(-1, 0)
	}
	return t.best(x, n)
}

func lowerTopK(t *translator, n *node) *graph.Tensor { return t.best(t.floats(n.sources[0]), n) }

func (t *translator) best(x *graph.Tensor, n *node) *graph.Tensor {
	if n.Shape[0] > graph.MaxTopK {
		return t.fail(unsupported("ranking more than %d elements of a row", graph.MaxTopK))
	}
	return x.TopK(int64(n.Shape[0]))
}

// lowerMatMul adds the next products of the same activations too, such as K's and
// V's after Q's, since a device computes neighbours in one pass.
func lowerMatMul(t *translator, n *node) *graph.Tensor {
	const maxSiblings = 4
	activations := n.sources[1]
	if activations.root.state {
		return t.b.MatMul(t.read(n.sources[0]), t.floats(activations))
	}
	x := t.floats(activations)
	multiply := func(weights *tensor) *graph.Tensor {
		w := t.read(weights)
		if weights.root.state {
			return t.b.MatMul(w, x)
		}
		return t.once(recipe{op: graph.OpMatMul, x: w, y: x}, func() *graph.Tensor { return t.b.MatMul(w, x) })
	}
	result, siblings := multiply(n.sources[0]), t.products[activations]
	delete(t.products, activations)
	for _, sibling := range siblings[:min(len(siblings), maxSiblings)] {
		if w := sibling.sources[0]; !w.root.computed && !w.root.changed {
			multiply(w)
		}
	}
	return result
}

func lowerExperts(t *translator, n *node) *graph.Tensor {
	return t.b.MatMulExperts(t.read(n.sources[0]), t.floats(n.sources[1]), t.indices(n.sources[2]))
}

// repeat tiles x along each axis up to a shape.
func (t *translator) repeat(x *graph.Tensor, to graph.Shape) *graph.Tensor {
	for axis, length := range to {
		shape := x.Shape()
		if length%shape[axis] != 0 {
			return t.fail(fmt.Errorf("%s cannot repeat to %s", shape, to))
		}
		if times := length / shape[axis]; times > 1 {
			inner, outer := product(shape[:axis+1]), product(shape[axis+1:])
			shape[axis] = length
			typ := x.Type()
			x = x.View(0, []graph.Dim{inner, times, outer}, []int64{typ.BlockBytes(), 0, typ.RowBytes(inner.Max())}).Reshape(shape[:]...)
		}
	}
	return x
}

// broadcast repeats x only along the axes that weft's operations do not: those
// that are neither 1 nor whole.
func (t *translator) broadcast(x *graph.Tensor, to graph.Shape) *graph.Tensor {
	for axis, length := range x.Shape() {
		if length == 1 {
			to[axis] = 1
		}
	}
	return t.repeat(x, to)
}

func product(dims []graph.Dim) graph.Dim {
	total := graph.Dim(1)
	for _, d := range dims {
		total *= d
	}
	return total
}
