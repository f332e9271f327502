package devicetest

import (
	"cmp"
	"math"
	"slices"

	"github.com/weft/weft/graph"
)

// definition computes a node's result from its operands.
type definition func(n *graph.Node, out array, in []array)

var definitions = map[graph.Op]definition{
	graph.OpCopy:         defineCopy,
	graph.OpConcat:       defineConcat,
	graph.OpGetRows:      defineGetRows,
	graph.OpSetRows:      defineSetRows,
	graph.OpQuantizeRows: defineQuantizeRows,
	graph.OpGather:       defineGather,
	graph.OpScatter:      defineScatter,
	graph.OpSteer:        defineSteer,

	graph.OpAdd:    pairwise(add),
	graph.OpSub:    pairwise(func(a, b number) number { return add(a, number{-b.value, b.slack}) }),
	graph.OpMul:    pairwise(mul),
	graph.OpDiv:    pairwise(div),
	graph.OpSwiGLU: pairwise(func(a, b number) number { return mul(byFormula(graph.OpSiLU, a), b) }),
	graph.OpScale:  defineScale,
	graph.OpClamp:  defineClamp,
	graph.OpRound:  elementwise(nearestInteger),

	graph.OpSum:       rowwise(func(out, row []number) { out[0] = sum(row) }),
	graph.OpMean:      rowwise(func(out, row []number) { out[0] = mean(row) }),
	graph.OpLogSumExp: rowwise(func(out, row []number) { out[0] = logSumExp(row) }),
	graph.OpArgmax:    rowwise(topK),
	graph.OpTopK:      rowwise(topK),
	graph.OpSoftmax:   rowwise(softmax),
	graph.OpRMSNorm:   defineNorm,
	graph.OpLayerNorm: defineNorm,

	graph.OpMatMul:          defineMatMul,
	graph.OpMatMulExperts:   defineMatMulExperts,
	graph.OpMix:             defineMix,
	graph.OpRoPE:            defineRoPE,
	graph.OpAttention:       defineAttention,
	graph.OpMaskedAttention: defineMaskedAttention,
	graph.OpCausalConv:      defineCausalConv,
	graph.OpLinearAttention: defineLinearAttention,
	graph.OpIndexer:         defineIndexer,
	graph.OpSparseAttention: defineSparseAttention,
	graph.OpCompress:        defineCompress,
	graph.OpSinkhorn:        defineSinkhorn,

	graph.OpIm2Col:  defineIm2Col,
	graph.OpCol2Im:  defineCol2Im,
	graph.OpMaxPool: definePool,
	graph.OpAvgPool: definePool,
}

func definitionOf(op graph.Op) definition {
	if op.Formula() != nil {
		return elementwise(func(x number) number { return byFormula(op, x) })
	}
	return definitions[op]
}

// approximation is the error allowed to a float32 exponential, tangent or sine.
const approximation = 64 * unitF32

func add(a, b number) number { return number{a.value + b.value, a.slack + b.slack}.rounded(2) }

func mul(a, b number) number {
	return number{a.value * b.value, a.slack*(math.Abs(b.value)+b.slack) + b.slack*math.Abs(a.value)}.rounded(2)
}

func div(a, b number) number {
	return mul(a, number{1 / b.value, b.slack / square(b.value)}.rounded(4))
}

func elementwise(f func(number) number) definition {
	return func(_ *graph.Node, out array, in []array) {
		for i, x := range in[0].at {
			out.at[i] = f(x)
		}
	}
}

func pairwise(f func(a, b number) number) definition {
	return func(_ *graph.Node, out array, in []array) {
		for i := range out.at {
			c := coordinates(out.extents, int64(i))
			out.at[i] = f(in[0].at[in[0].index(c)], in[1].at[in[1].index(c)])
		}
	}
}

func rowwise(f func(out, row []number)) definition {
	return func(_ *graph.Node, out array, in []array) {
		for row := range out.extents.Rows() {
			f(out.row(row), in[0].row(row))
		}
	}
}

func defineScale(n *graph.Node, out array, in []array) {
	scale, bias := number{value: float64(n.Attrs().Scale)}, number{value: float64(n.Attrs().Bias)}
	elementwise(func(x number) number { return add(mul(x, scale), bias) })(n, out, in)
}

// convert allows for the few float32 operations that decode a quantised value.
func convert(out []number, to graph.Type, row []number, from graph.Type) {
	slack := 0.0
	if from.Quantized() && to != from {
		slack = 4 * unitF32 * peak(row)
	}
	for i, x := range row {
		out[i] = number{x.value, x.slack + slack}.as(to)
	}
}

func defineCopy(n *graph.Node, out array, in []array) {
	rowwise(func(out, row []number) { convert(out, n.Type(), row, n.Operands()[0].Type()) })(n, out, in)
}

func defineConcat(n *graph.Node, out array, in []array) {
	axis := n.Attrs().Axis
	for i := range out.at {
		from, c := in[0], coordinates(out.extents, int64(i))
		if first := from.extents[axis]; c[axis] >= first {
			from, c[axis] = in[1], c[axis]-first
		}
		out.at[i] = from.at[from.index(c)]
	}
}

func defineGetRows(n *graph.Node, out array, in []array) {
	for row := range out.extents.Rows() {
		convert(out.row(row), graph.F32, in[0].row(in[1].integer(row)), n.Operands()[0].Type())
	}
}

func defineSetRows(n *graph.Node, out array, in []array) {
	copy(out.at, in[0].at)
	for row := range in[2].extents[0] {
		convert(out.row(in[2].integer(row)), n.Type(), in[1].row(row), graph.F32)
	}
}

func defineQuantizeRows(n *graph.Node, out array, in []array) {
	// Q8_0 rounds to the nearest step. Q4_0 has one step fewer on one side.
	reach := map[graph.Type]float64{graph.Q8_0: 0.5 / 127, graph.Q4_0: 1.0 / 8}[n.Type()] + 2*unitF16
	copy(out.at, in[0].at)
	for row := range in[2].extents[0] {
		from, to := in[1].row(row), out.row(in[2].integer(row))
		for i, x := range from {
			to[i] = number{x.value, x.slack + reach*peak(from[i/32*32:][:32])}
		}
	}
}

func defineGather(_ *graph.Node, out array, in []array) {
	for i := range out.extents.Elements() {
		out.at[i] = in[0].row(i / out.extents[0])[in[1].integer(i)]
	}
}

func defineScatter(_ *graph.Node, out array, in []array) {
	terms := make([][]number, len(out.at))
	for i, x := range in[0].at {
		at := int64(i)/in[0].extents[0]*out.extents[0] + in[1].integer(int64(i))
		terms[at] = append(terms[at], x)
	}
	for i := range out.at {
		out.at[i] = sum(terms[i])
	}
}

// summing is the relative error of adding up n float32 values in any order: the
// roundings fall either way, so it grows with the root of n.
func summing(n int) float64 { return (4 + math.Sqrt(float64(n))) * unitF32 }

func sum(row []number) number {
	var total number
	relative := summing(len(row))
	for _, x := range row {
		total.value += x.value
		total.slack += x.slack + relative*math.Abs(x.value)
	}
	return total
}

func mean(row []number) number { return div(sum(row), number{value: float64(len(row))}) }

func logSumExp(row []number) number {
	top, total, slack := math.Inf(-1), 0.0, 0.0
	for _, x := range row {
		top, slack = max(top, x.value), max(slack, x.slack)
	}
	for _, x := range row {
		total += math.Exp(x.value - top)
	}
	return number{top + math.Log(total), slack + approximation + summing(len(row))}.rounded(4)
}

func softmax(out, row []number) {
	total := logSumExp(row)
	for i, x := range row {
		if p := math.Exp(x.value - total.value); p > 0 {
			out[i] = number{p, p * (x.slack + total.slack)}.rounded(4 * (total.value - x.value))
		} else {
			out[i] = number{}.rounded(0)
		}
	}
}

func topK(out, row []number) {
	key := func(i int) float64 {
		if math.IsNaN(row[i].value) {
			return math.Inf(-1)
		}
		return row[i].value
	}
	order := make([]int, len(row))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Or(cmp.Compare(key(b), key(a)), a-b) })
	for i := range out {
		out[i] = number{value: float64(order[i])}
	}
}

func defineNorm(n *graph.Node, out array, in []array) {
	rowwise(func(out, row []number) {
		var centre number
		if n.Op() == graph.OpLayerNorm {
			centre = mean(row)
		}
		centred := func(i int) number { return add(row[i], number{-centre.value, centre.slack}) }
		for i := range row {
			out[i] = mul(centred(i), centred(i))
		}
		variance := add(mean(out), number{value: float64(n.Attrs().Epsilon)})
		root := math.Sqrt(variance.value)
		deviation := number{root, variance.slack / root / 2}.rounded(8)
		for i := range row {
			out[i] = div(centred(i), deviation)
			if len(in) > 1 {
				out[i] = mul(out[i], in[1].at[i])
			}
			if len(in) > 2 {
				out[i] = add(out[i], in[2].at[i])
			}
		}
	})(n, out, in)
}

func defineRoPE(n *graph.Node, out array, in []array) {
	copy(out.at, in[0].at)
	pairs := len(in[2].at)
	for row := range out.extents.Rows() {
		head, position := out.row(row), float32(in[1].at[row/out.extents[1]].value)
		for i, frequency := range in[2].at {
			first, second := 2*i, 2*i+1
			if n.Attrs().Halves {
				first, second = i, i+pairs
			}
			s, c := math.Sincos(float64(float32(position * float32(frequency.value))))
			a, b, sin, cos := head[first], head[second], number{s, approximation}, number{c, approximation}
			head[first] = add(mul(a, cos), mul(b, number{-s, approximation}))
			head[second] = add(mul(a, sin), mul(b, cos))
		}
	}
}
