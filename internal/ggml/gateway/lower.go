package gateway

import (
	"math"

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
	"FILL":     {0, lowerFill},
	"ARANGE":   {0, lowerRange},
	"PAD":      {1, lowerPad},

	"ADD":    {2, pairwise((*graph.Tensor).Add)},
	"ADD_ID": {3, lowerAddExperts},
	"SUB":    {2, pairwise((*graph.Tensor).Sub)},
	"MUL":    {2, lowerMul},
	"DIV":    {2, pairwise((*graph.Tensor).Div)},
	"SCALE":  {1, lowerScale},
	"CLAMP":  {1, lowerClamp},

	"NEG":        {1, unary(func(x *graph.Tensor) *graph.Tensor { return x.Scale(-1, 0) })},
	"SGN":        {1, unary(sign)},
	"ABS":        {1, unary(func(x *graph.Tensor) *graph.Tensor { return x.Mul(sign(x)) })},
	"SQR":        {1, unary(func(x *graph.Tensor) *graph.Tensor { return x.Mul(x) })},
	"SQRT":       {1, unary((*graph.Tensor).Sqrt)},
	"EXP":        {1, unary((*graph.Tensor).Exp)},
	"LOG":        {1, lowerLog},
	"TANH":       {1, unary((*graph.Tensor).Tanh)},
	"SIGMOID":    {1, unary((*graph.Tensor).Sigmoid)},
	"SOFTPLUS":   {1, unary((*graph.Tensor).Softplus)},
	"STEP":       {1, unary((*graph.Tensor).Step)},
	"RELU":       {1, unary((*graph.Tensor).ReLU)},
	"SILU":       {1, unary((*graph.Tensor).SiLU)},
	"GELU":       {1, unary((*graph.Tensor).GELU)},
	"GELU_ERF":   {1, unary((*graph.Tensor).GELUErf)},
	"GELU_QUICK": {1, unary(quickGELU)},

	"SWIGLU":       {2, gated((*graph.Tensor).SwiGLU)},
	"REGLU":        {2, gatedBy((*graph.Tensor).ReLU)},
	"GEGLU":        {2, gatedBy((*graph.Tensor).GELU)},
	"GEGLU_ERF":    {2, gatedBy((*graph.Tensor).GELUErf)},
	"GEGLU_QUICK":  {2, gatedBy(quickGELU)},
	"SWIGLU_OAI":   {2, lowerShiftedSwiGLU},
	"SWIGLU_CLAMP": {2, lowerClampedSwiGLU},

	"SUM":      {1, lowerSum},
	"SUM_ROWS": {1, unary((*graph.Tensor).Sum)},
	"CUMSUM":   {1, lowerCumulativeSum},
	"MEAN":     {1, unary((*graph.Tensor).Mean)},
	"NORM":     {1, lowerNorm},
	"RMS_NORM": {1, lowerRMSNorm},
	"L2_NORM":  {1, lowerL2Norm},
	"ARGMAX":   {1, lowerArgmax},
	"ARGSORT":  {1, lowerArgsort},
	"TOP_K":    {1, lowerTopK},

	"MUL_MAT":        {2, lowerMatMul},
	"MUL_MAT_ID":     {3, lowerExperts},
	"ROPE":           {3, lowerRoPE},
	"ROPE_BACK":      {3, lowerRoPE},
	"SOFT_MAX":       {3, lowerSoftmax},
	"FLASH_ATTN_EXT": {5, lowerAttention},

	"SSM_CONV":        {2, lowerConv},
	"SSM_SCAN":        {7, lowerScan},
	"GATED_DELTA_NET": {6, lowerDeltaNet},

	"LIGHTNING_INDEXER": {4, lowerIndexer},
	"DSV4_HC_COMB":      {3, lowerHyperComb},
	"DSV4_HC_PRE":       {2, lowerHyperPre},
	"DSV4_HC_POST":      {4, lowerHyperPost},

	"IM2COL":  {2, lowerIm2Col},
	"POOL_2D": {1, lowerPool},
	"UPSCALE": {1, lowerResize},
}

type (
	unaryFunc  = func(x *graph.Tensor) *graph.Tensor
	binaryFunc = func(x, y *graph.Tensor) *graph.Tensor
)

func unary(f unaryFunc) lowering {
	return func(t *translator, n *node) *graph.Tensor { return f(t.floats(n.sources[0])) }
}

func sign(x *graph.Tensor) *graph.Tensor { return x.Step().Sub(x.Scale(-1, 0).Step()) }

func quickGELU(x *graph.Tensor) *graph.Tensor { return x.Scale(1.702, 0).Sigmoid().Mul(x) }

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

func lowerSum(t *translator, n *node) *graph.Tensor {
	if x := n.sources[0]; x.Shape[0] > 1 && int64(x.Strides[0]) != x.typ().BlockBytes() { // ggml leaves that undefined
		return t.fail(unsupported("summing rows with gaps"))
	}
	return flatten(t.floats(n.sources[0])).Sum()
}

func lowerL2Norm(t *translator, n *node) *graph.Tensor {
	x := t.floats(n.sources[0])
	return x.Div(t.clamp(x.Mul(x).Sum().Sqrt(), n.Float(0), float32(math.Inf(1))))
}

func lowerScale(t *translator, n *node) *graph.Tensor {
	x, scale, bias := t.floats(n.sources[0]), n.Float(0), n.Float(1)
	if math.IsInf(float64(bias), 0) { // as for a row of a mask; weft's attributes are finite
		return x.Scale(scale, 0).Add(t.constant(graph.Floats([]float32{bias})))
	}
	return x.Scale(scale, bias)
}

func lowerClamp(t *translator, n *node) *graph.Tensor {
	return t.clamp(t.floats(n.sources[0]), n.Float(0), n.Float(1))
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

// limited is gated for operands that stay within the node's limit. The gate has no lower one.
func limited(t *translator, n *node, f binaryFunc) *graph.Tensor {
	limit := n.Float(3)
	return gated(func(gate, x *graph.Tensor) *graph.Tensor {
		return f(t.clamp(gate, float32(math.Inf(-1)), limit), t.clamp(x, -limit, limit))
	})(t, n)
}

func lowerClampedSwiGLU(t *translator, n *node) *graph.Tensor {
	return limited(t, n, (*graph.Tensor).SwiGLU)
}

// lowerShiftedSwiGLU is gpt-oss's activation.
func lowerShiftedSwiGLU(t *translator, n *node) *graph.Tensor {
	return limited(t, n, func(gate, x *graph.Tensor) *graph.Tensor {
		return gate.Scale(n.Float(2), 0).Sigmoid().Mul(gate).Mul(x.Scale(1, 1))
	})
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

// lowerAddExperts adds the bias of each chosen expert.
func lowerAddExperts(t *translator, n *node) *graph.Tensor {
	x := t.floats(n.sources[0])
	return x.Add(reshape(t.read(n.sources[1]).GetRows(flatten(t.indices(n.sources[2]))), x.Shape()))
}
