package backend

import (
	"math"
	"slices"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/ggml/wire"
)

// lowering emits the nodes of ggml's that compute n.
type lowering func(r *run, n *graph.Node, out view, in []view)

// rule is how the device computes an operation.
type rule struct {
	lower       lowering
	types       []graph.Type // nil is F32 alone
	anyGaps     bool         // lower takes the first operand as it lies
	hostIndices bool         // only the host reads the I32 operands
}

var (
	floatTypes = []graph.Type{graph.F32, graph.F16, graph.BF16}
	cacheTypes = []graph.Type{graph.F16, graph.Q8_0}
	// weightTypes are those that ggml has too.
	weightTypes = slices.DeleteFunc(graph.Types(), func(t graph.Type) bool {
		_, shared := wire.Type(t).Weft()
		return !shared || t == graph.I32
	})
)

// rules is filled by init, since the lowerings refer to it through run.
var rules map[graph.Op]rule

func init() {
	rules = map[graph.Op]rule{
		graph.OpCopy:    {lower: lowerCopy, types: append(slices.Clone(weightTypes), graph.I32), anyGaps: true},
		graph.OpConcat:  {lower: lowerConcat},
		graph.OpGetRows: {lower: lowerGetRows, types: weightTypes, anyGaps: true},
		graph.OpSetRows: {lower: lowerSetRows, types: floatTypes, anyGaps: true},

		graph.OpAdd:      {lower: pairwise("ADD")},
		graph.OpSub:      {lower: pairwise("SUB")},
		graph.OpMul:      {lower: pairwise("MUL")},
		graph.OpDiv:      {lower: pairwise("DIV")},
		graph.OpScale:    {lower: lowerScale},
		graph.OpClamp:    {lower: lowerClamp},
		graph.OpRound:    {lower: lowerRound},
		graph.OpSqrt:     {lower: direct("SQRT")},
		graph.OpExp:      {lower: direct("EXP")},
		graph.OpStep:     {lower: direct("STEP")},
		graph.OpReLU:     {lower: direct("RELU")},
		graph.OpGELU:     {lower: lowerGELU},
		graph.OpGELUErf:  {lower: direct("GELU_ERF")},
		graph.OpSiLU:     {lower: direct("SILU")},
		graph.OpTanh:     {lower: direct("TANH")},
		graph.OpSigmoid:  {lower: direct("SIGMOID")},
		graph.OpSoftplus: {lower: lowerSoftplus},
		graph.OpSwiGLU:   {lower: direct("SWIGLU")},

		graph.OpSum:       {lower: direct("SUM_ROWS")},
		graph.OpMean:      {lower: direct("MEAN")},
		graph.OpSoftmax:   {lower: lowerSoftmax},
		graph.OpRMSNorm:   {lower: norm("RMS_NORM")},
		graph.OpLayerNorm: {lower: norm("NORM")},
		graph.OpSinkhorn:  {lower: lowerSinkhorn},

		graph.OpTopK:      {lower: lowerTopK},
		graph.OpArgmax:    {lower: lowerTopK},
		graph.OpLogSumExp: {lower: lowerLogSumExp},
		graph.OpGather:    {lower: lowerGather},
		graph.OpSteer:     {lower: lowerSteer, anyGaps: true, hostIndices: true},

		graph.OpMatMul:        {lower: lowerMatMul, types: weightTypes, anyGaps: true},
		graph.OpMatMulExperts: {lower: lowerExperts, types: weightTypes, anyGaps: true},
		graph.OpMix:           {lower: lowerMix},
		graph.OpRoPE:          {lower: lowerRoPE, hostIndices: true},

		graph.OpAttention:       {lower: lowerAttention, types: cacheTypes, hostIndices: true},
		graph.OpMaskedAttention: {lower: lowerMaskedAttention},
		graph.OpCausalConv:      {lower: lowerCausalConv, hostIndices: true},
		graph.OpLinearAttention: {lower: lowerLinearAttention, hostIndices: true},
		graph.OpIndexer:         {lower: lowerIndexer, types: cacheTypes, hostIndices: true},
		graph.OpSparseAttention: {lower: lowerSparseAttention, types: cacheTypes, hostIndices: true},
		graph.OpCompress:        {lower: lowerCompress, hostIndices: true},
	}
}

var infinity = float32(math.Inf(1))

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
			r.readOnce()
			r.emit([]wire.Op{"MUL", "ADD"}[i], out, out, affine)
		}
	}
}

// weights readies the first operand of a rule that takes any gaps.
func (r *run) weights(w view) view {
	switch aligned := r.device.isAligned(w.place); {
	case w.typ.BlockLen() == 1 && !aligned:
		return r.copied(w)
	case w.typ.BlockLen() > 1 && !r.device.support.AnyLayout && (!aligned || w.slice(2, 0, 1).slice(3, 0, 1).hasGaps()):
		r.refuse("a quantised tensor that is unaligned or has gaps between its rows")
	}
	return w
}

func lowerCopy(r *run, _ *graph.Node, out view, in []view) {
	if in[0].typ.BlockLen() > 1 {
		in[0] = r.weights(in[0])
	}
	if from := in[0].typ; from != out.typ && from != graph.F32 && out.typ != graph.F32 { // Vulkan has no kernel between F16 and BF16
		in[0] = r.widened(in[0])
	}
	r.copy(out, in[0])
}

func lowerConcat(r *run, n *graph.Node, out view, in []view) {
	axis := n.Attrs().Axis
	r.copy(out.slice(axis, 0, in[0].shape[axis]), in[0])
	r.copy(out.slice(axis, in[0].shape[axis], in[1].shape[axis]), in[1])
}

func lowerGetRows(r *run, n *graph.Node, out view, in []view) {
	r.check(n, n.Operands()[1], "row", in[0].shape[1])
	r.emit("GET_ROWS", out.matrix(), r.weights(in[0]), in[1].reshaped(out.shape.Rows()))
}

// setRows writes rows into the matrix out.
func (r *run) setRows(out, rows, indices view) {
	if rows.shape.Elements() > 0 {
		r.emit("SET_ROWS", out, rows, indices, out)
	}
}

// lowerSetRows gives every writer of a row the last one's value, since ggml's threads race.
func lowerSetRows(r *run, n *graph.Node, out view, in []view) {
	indices, last := r.indices(n, n.Operands()[2], "row", out.shape[1]), map[int32]int32{}
	for i, index := range indices {
		last[index] = int32(i)
	}
	rows := in[1]
	if len(last) < len(indices) { // as in a dry run, whose indices are all 0
		for i, index := range indices {
			indices[i] = last[index]
		}
		rows = r.like(rows)
		r.emit("GET_ROWS", rows, in[1], r.upload(tableOf(graph.Ints(indices))))
	}
	r.setRows(out, rows, in[2])
}

func lowerScale(r *run, n *graph.Node, out view, in []view) {
	r.scale(out, in[0], n.Attrs().Scale, n.Attrs().Bias)
}

func lowerClamp(r *run, n *graph.Node, out view, in []view) {
	bounds := r.read(n.Operands()[1]).Floats()
	r.clamp(out, in[0], bounds[0], max(bounds[0], bounds[1]))
}

// lowerRound works on the host, which must see such indices anyway to check them.
func lowerRound(r *run, n *graph.Node, out view, _ []view) {
	values := r.read(n.Operands()[0]).Floats()
	rounded := make([]int32, len(values))
	for i, x := range values {
		if !math.IsNaN(float64(x)) {
			rounded[i] = int32(min(max(math.RoundToEven(float64(x)), math.MinInt32), math.MaxInt32))
		}
	}
	r.result(n, out, graph.Ints(rounded).Bytes)
}

// lowerGELU spells out x × sigmoid(2u), since ggml's own GELU rounds x to f16.
func lowerGELU(r *run, _ *graph.Node, out view, in []view) {
	const linear = 2 * math.Sqrt2 / math.SqrtPi
	x := in[0]
	r.emit("MUL", out, x, x)
	r.scale(out, out, linear*0.044715, linear)
	r.emit("MUL", out, out, x)
	r.emit("SIGMOID", out, out)
	r.emit("MUL", out, out, x)
}

// lowerSoftplus is relu(x) + log(1 + e) for e = exp(−|x|). It adds back what rounding
// 1 + e loses, which in ggml's own SOFTPLUS is all of a small result.
func lowerSoftplus(r *run, _ *graph.Node, out view, in []view) {
	e, sum := r.like(out), r.like(out)
	r.emit("ABS", e, in[0])
	r.scale(e, e, -1, 0)
	r.emit("EXP", e, e)
	r.scale(sum, e, 1, 1)
	r.emit("LOG", out, sum)
	r.scale(sum, sum, -1, 1)
	r.emit("ADD", e, e, sum)
	r.emit("ADD", out, out, e)
	r.emit("RELU", e, in[0])
	r.emit("ADD", out, out, e)
}

func lowerSoftmax(r *run, _ *graph.Node, out view, in []view) { r.softmax(out, in[0]) }

// lowerSinkhorn transposes before each division, since ggml sums only rows.
func lowerSinkhorn(r *run, n *graph.Node, out view, in []view) {
	e, epsilon := out.shape, n.Attrs().Epsilon
	from, to, sums := out, r.like(out), r.floats(1, e[1], e[2], e[3])
	r.softmax(from, in[0])
	r.scale(from, from, 1, epsilon)
	for range 2*n.Attrs().Count - 1 {
		r.copy(to, from.transposed())
		r.emit("SUM_ROWS", sums, to)
		r.scale(sums, sums, 1, epsilon)
		r.emit("DIV", to, to, sums)
		from, to = to, from
	}
	r.copy(out, from.transposed())
}

// blasLeast is the least of each of a product's lengths at which BLAS repays unpacking the weights.
const blasLeast = 32

func lowerMatMul(r *run, _ *graph.Node, out view, in []view) {
	w := r.weights(in[0])
	if r.device.blas && !w.hasGaps() && min(w.shape[0], out.shape[0], out.shape[1]) >= blasLeast {
		r.send()
		r.pending.Device = blasDevice
		defer r.send()
	}
	r.multiply(out, w, in[1])
}

func lowerExperts(r *run, n *graph.Node, out view, in []view) {
	r.check(n, n.Operands()[2], "expert", in[0].shape[2])
	r.effort += 2 * out.shape.Elements() * in[0].shape[0]
	r.emitWith("MUL_MAT_ID", params{sumInF32}, out, r.weights(in[0]), in[1], in[2])
}

func lowerMix(r *run, _ *graph.Node, out view, in []view) {
	terms := r.like(in[0])
	r.emit("MUL", terms, in[0], in[1].reshaped(1, terms.shape[1], terms.shape[2]))
	r.sumOver(out, terms.swapped(1, 2))
}

// sumOver adds up the matrices of terms, from first to last.
func (r *run) sumOver(out, terms view) {
	sum := terms.slice(2, 0, 1)
	if terms.shape[2] == 1 {
		r.copy(out, sum)
	}
	for i := int64(1); i < terms.shape[2]; i++ {
		r.emit("ADD", out, sum, terms.slice(2, i, 1))
		sum = out
	}
}
