package backend

import (
	"math"
	"slices"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/ggml/wire"
)

// lowering emits the nodes of ggml's that compute n.
type lowering func(r *run, n *graph.Node, out view, in []view)

// needs is the most bytes that a lowering takes of each kind of room.
type needs struct{ scratch, tables int64 }

// rule is how the device computes an operation: by lower, or else by onHost.
type rule struct {
	lower   lowering
	onHost  func(r *run, n *graph.Node) []byte
	types   []graph.Type // nil is F32 alone
	anyGaps []int        // the operands that lower takes as they lie
	needs   func(n *graph.Node) needs
}

var (
	floatTypes = []graph.Type{graph.F32, graph.F16, graph.BF16}
	// weightTypes are listed, so that one which weft gains is not assumed of ggml.
	weightTypes = append(slices.Clone(floatTypes), graph.Q4_0, graph.Q4_1, graph.Q5_0, graph.Q5_1, graph.Q8_0,
		graph.Q2_K, graph.Q3_K, graph.Q4_K, graph.Q5_K, graph.Q6_K, graph.IQ4_NL, graph.IQ4_XS, graph.MXFP4)
	first = []int{0}
)

// rules is filled by init, since the lowerings refer to it through run.
var rules map[graph.Op]rule

func init() {
	rules = map[graph.Op]rule{
		graph.OpCopy:    {lower: lowerCopy, types: append(slices.Clone(weightTypes), graph.I32), anyGaps: first},
		graph.OpConcat:  {lower: lowerConcat},
		graph.OpGetRows: {lower: lowerGetRows, types: weightTypes, anyGaps: first},
		graph.OpSetRows: {lower: lowerSetRows, types: floatTypes, anyGaps: first, needs: setRowsNeeds},

		graph.OpAdd:     {lower: pairwise("ADD")},
		graph.OpSub:     {lower: pairwise("SUB")},
		graph.OpMul:     {lower: pairwise("MUL")},
		graph.OpDiv:     {lower: pairwise("DIV")},
		graph.OpScale:   {lower: lowerScale},
		graph.OpSqrt:    {lower: direct("SQRT")},
		graph.OpExp:     {lower: direct("EXP")},
		graph.OpStep:    {lower: direct("STEP")},
		graph.OpReLU:    {lower: direct("RELU")},
		graph.OpGELU:    {lower: lowerGELU},
		graph.OpGELUErf: {lower: direct("GELU_ERF")},
		graph.OpSiLU:    {lower: direct("SILU")},
		graph.OpTanh:    {lower: direct("TANH")},
		graph.OpSwiGLU:  {lower: direct("SWIGLU")},

		graph.OpSum:       {lower: direct("SUM_ROWS")},
		graph.OpMean:      {lower: direct("MEAN")},
		graph.OpSoftmax:   {lower: lowerSoftmax},
		graph.OpRMSNorm:   {lower: norm("RMS_NORM")},
		graph.OpLayerNorm: {lower: norm("NORM")},

		graph.OpMatMul:        {lower: lowerMatMul, types: weightTypes, anyGaps: first},
		graph.OpMatMulExperts: {lower: lowerExperts, types: weightTypes, anyGaps: first},
		graph.OpMix:           {lower: lowerMix, needs: mixNeeds},
		graph.OpRoPE:          {lower: lowerRoPE, needs: ropeNeeds},
		graph.OpAttention: {
			lower: lowerAttention, types: []graph.Type{graph.F16, graph.Q8_0}, needs: attentionNeeds,
			anyGaps: []int{graph.AttentionPages},
		},

		graph.OpTopK:      {onHost: topK},
		graph.OpArgmax:    {onHost: topK},
		graph.OpLogSumExp: {onHost: logSumExp},
		graph.OpGather:    {onHost: gather},
		graph.OpSteer:     {onHost: steer},
	}
}

func advertised() map[graph.Op][]graph.Type {
	ops := make(map[graph.Op][]graph.Type, len(rules))
	for op, rule := range rules {
		if ops[op] = slices.Clone(rule.types); rule.types == nil {
			ops[op] = []graph.Type{graph.F32}
		}
	}
	return ops
}

func direct(function wire.Op) lowering {
	return func(r *run, _ *graph.Node, out view, in []view) { r.emit(function, out, in...) }
}

// pairwise repeats the first operand itself, since ggml repeats only the second.
func pairwise(function wire.Op) lowering {
	return func(r *run, _ *graph.Node, out view, in []view) {
		if in[0].shape != out.shape {
			r.emit("REPEAT", out, in[0])
			in[0] = out
		}
		r.emit(function, out, in...)
	}
}

func norm(function wire.Op) lowering {
	return func(r *run, n *graph.Node, out view, in []view) {
		r.emitWith(function, params{float(n.Attrs().Epsilon)}, out, in[0])
		for i, affine := range in[1:] {
			r.emit([]wire.Op{"MUL", "ADD"}[i], out, out, affine)
		}
	}
}

func lowerCopy(r *run, _ *graph.Node, out view, in []view) { r.copy(out, in[0]) }

func lowerConcat(r *run, n *graph.Node, out view, in []view) {
	axis := n.Attrs().Axis
	r.copy(out.slice(axis, 0, in[0].shape[axis]), in[0])
	r.copy(out.slice(axis, in[0].shape[axis], in[1].shape[axis]), in[1])
}

func lowerGetRows(r *run, n *graph.Node, out view, in []view) {
	r.indices(n, 1, "row", in[0].shape[1])
	r.emit("GET_ROWS", out, in...)
}

func setRowsNeeds(n *graph.Node) needs {
	return needs{scratch: n.Operands()[1].MaxBytes(), tables: n.Operands()[2].MaxBytes()}
}

// lowerSetRows gives every writer of a row the last one's value, since ggml's threads race.
func lowerSetRows(r *run, n *graph.Node, out view, in []view) {
	indices, last := r.indices(n, 2, "row", out.shape[1]), map[int32]int32{}
	if len(indices) == 0 {
		return
	}
	for i, index := range indices {
		last[index] = int32(i)
	}
	rows := in[1]
	if len(last) < len(indices) {
		for i, index := range indices {
			indices[i] = last[index]
		}
		rows = r.temporary(graph.F32, rows.shape[:]...)
		r.emit("GET_ROWS", rows, in[1], r.upload(&table{graph.Ints(indices)}))
	}
	r.emit("SET_ROWS", out, rows, in[2], out)
	r.forget(n.Root())
}

func lowerScale(r *run, n *graph.Node, out view, in []view) {
	r.emitWith("SCALE", params{float(n.Attrs().Scale), float(n.Attrs().Bias)}, out, in[0])
}

// lowerGELU spells out x × sigmoid(2u), since ggml's own GELU rounds x to f16.
func lowerGELU(r *run, _ *graph.Node, out view, in []view) {
	const linear = 2 * math.Sqrt2 / math.SqrtPi
	x := in[0]
	r.emit("MUL", out, x, x)
	r.emitWith("SCALE", params{float(linear * 0.044715), float(linear)}, out, out)
	r.emit("MUL", out, out, x)
	r.emit("SIGMOID", out, out)
	r.emit("MUL", out, out, x)
}

func lowerSoftmax(r *run, _ *graph.Node, out view, in []view) {
	r.emitWith("SOFT_MAX", params{float(1)}, out, in[0])
}

func lowerMatMul(r *run, _ *graph.Node, out view, in []view) {
	r.effort += 2 * out.shape.Elements() * in[0].shape[0]
	r.emit("MUL_MAT", out, in...)
}

func lowerExperts(r *run, n *graph.Node, out view, in []view) {
	r.indices(n, 2, "expert", in[0].shape[2])
	r.effort += 2 * out.shape.Elements() * in[0].shape[0]
	r.emit("MUL_MAT_ID", out, in...)
}

func mixNeeds(n *graph.Node) needs { return needs{scratch: n.Operands()[0].MaxBytes()} }

func lowerMix(r *run, _ *graph.Node, out view, in []view) {
	e := in[0].shape
	terms := r.temporary(graph.F32, e[:]...)
	r.emit("MUL", terms, in[0], in[1].reshaped(1, e[1], e[2]))
	r.copy(out, terms.slice(1, 0, 1).swapped())
	for i := int64(1); i < e[1]; i++ {
		r.emit("ADD", out, out, terms.slice(1, i, 1).swapped())
	}
}
