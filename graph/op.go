package graph

import (
	"maps"
	"slices"
)

// Op is an operation's stable name. Later versions may add operations, so code
// that switches on one needs a default.
type Op string

// The operations. The [Builder] or [Tensor] method of the same name defines each.
const (
	OpInput  Op = "input"
	OpWeight Op = "weight"
	OpState  Op = "state"
	OpOutput Op = "output"

	OpReshape Op = "reshape"
	OpPermute Op = "permute"
	OpSlice   Op = "slice"
	OpView    Op = "view"

	OpCopy         Op = "copy"
	OpConcat       Op = "concat"
	OpGetRows      Op = "get_rows"
	OpSetRows      Op = "set_rows"
	OpQuantizeRows Op = "quantize_rows"
	OpGather       Op = "gather"
	OpScatter      Op = "scatter"
	OpSteer        Op = "steer"

	OpAdd    Op = "add"
	OpSub    Op = "sub"
	OpMul    Op = "mul"
	OpDiv    Op = "div"
	OpScale  Op = "scale"
	OpClamp  Op = "clamp"
	OpRound  Op = "round"
	OpSwiGLU Op = "swiglu"

	OpSum       Op = "sum"
	OpMean      Op = "mean"
	OpLogSumExp Op = "logsumexp"
	OpArgmax    Op = "argmax"
	OpTopK      Op = "top_k"
	OpSoftmax   Op = "softmax"
	OpRMSNorm   Op = "rms_norm"
	OpLayerNorm Op = "layer_norm"

	OpMatMul          Op = "matmul"
	OpMatMulExperts   Op = "matmul_experts"
	OpMix             Op = "mix"
	OpRoPE            Op = "rope"
	OpAttention       Op = "attention"
	OpMaskedAttention Op = "masked_attention"
	OpCausalConv      Op = "causal_conv"
	OpLinearAttention Op = "linear_attention"
	OpIndexer         Op = "indexer"
	OpSparseAttention Op = "sparse_attention"
	OpCompress        Op = "compress"
	OpSinkhorn        Op = "sinkhorn"

	OpIm2Col  Op = "im2col"
	OpCol2Im  Op = "col2im"
	OpMaxPool Op = "max_pool"
	OpAvgPool Op = "avg_pool"
)

// Attrs holds an operation's constants. [Op.Attributes] names those that an
// operation reads, by the names in the tags; the others must be zero. The
// operation's method says what they mean. Later versions may add fields.
type Attrs struct {
	Type    Type    `msgpack:"type,omitempty"`
	Shape   []Dim   `msgpack:"shape,omitempty"`
	Strides []int64 `msgpack:"strides,omitempty"`
	Offset  int64   `msgpack:"offset,omitempty"`
	Order   []int   `msgpack:"order,omitempty"`
	Axis    int     `msgpack:"axis,omitempty"`
	Start   int64   `msgpack:"start,omitempty"`
	Count   int64   `msgpack:"count,omitempty"`
	Scale   float32 `msgpack:"scale,omitempty"`
	Bias    float32 `msgpack:"bias,omitempty"`
	Epsilon float32 `msgpack:"epsilon,omitempty"`
	Halves  bool    `msgpack:"halves,omitempty"`
	Window  int64   `msgpack:"window,omitempty"`

	Bidirectional bool    `msgpack:"bidirectional,omitempty"`
	SoftCap       float32 `msgpack:"soft_cap,omitempty"`
	Latent        int64   `msgpack:"latent,omitempty"`
	Shared        bool    `msgpack:"shared,omitempty"` // attention has no keys and values
	Sinks         bool    `msgpack:"sinks,omitempty"`  // attention has that operand
	Last          bool    `msgpack:"last,omitempty"`   // attention has that operand
	Tiled         bool    `msgpack:"tiled,omitempty"`

	Ratio    int64 `msgpack:"ratio,omitempty"`
	Overlap  bool  `msgpack:"overlap,omitempty"`
	Partial  bool  `msgpack:"partial,omitempty"`
	Selected bool  `msgpack:"selected,omitempty"` // sparse_attention has that operand
	Prior    bool  `msgpack:"prior,omitempty"`    // sparse_attention has that operand

	Kernel   []int64 `msgpack:"kernel,omitempty"`
	Padding  []int64 `msgpack:"padding,omitempty"`
	Dilation []int64 `msgpack:"dilation,omitempty"`
}

// Family groups operations that passes over a graph treat alike.
type Family int

// The families.
const (
	Leaf    Family = iota // has no operands: an input, a weight or state
	Sink                  // an output
	Alias                 // another look at its operand's memory; computes nothing
	Compute               // needs a kernel
)

// layout is what an operation asks of its operands' strides. The builder copies
// an operand that falls short.
type layout int

const (
	contiguousRows layout = iota
	anyStrides
	dense
)

func (l layout) metBy(n *Node) bool {
	return l == anyStrides || l == dense && n.Dense() || l == contiguousRows && n.contiguousRows()
}

// opRule is one row of the op table.
type opRule struct {
	family   Family
	min, max int // operands
	attrs    []string
	layout   layout
	anyType  bool // the first operand may have any type, not only F32
	lists    bool // operands may be empty while the result is not
	// writes gives the index of the operand that is changed in place, if one is.
	writes  func(Attrs) (int, bool)
	formula func(float64) float64 // of a function of one element
	// infer checks the operands and sets the node's type and shape, and for an
	// alias its root, offset and strides.
	infer func(n *Node) error
	// An operation has either a gradient, or the reason why not and what to do instead.
	gradient gradientRule
	whyNone  string
}

func (r opRule) written(attrs Attrs) (int, bool) {
	if r.writes == nil {
		return 0, false
	}
	return r.writes(attrs)
}

func kernel(operands int, infer func(*Node) error, attrs ...string) opRule {
	return opRule{family: Compute, min: operands, max: operands, infer: infer, attrs: attrs}
}

func alias(l layout, infer func(*Node) error, attrs ...string) opRule {
	return opRule{family: Alias, min: 1, max: 1, layout: l, anyType: true, infer: infer, attrs: attrs}
}

func (r opRule) optional(n int) opRule { r.max += n; return r }
func (r opRule) ofAnyType() opRule     { r.anyType = true; return r }
func (r opRule) ofLists() opRule       { r.lists = true; return r }
func (r opRule) strided() opRule       { r.layout = anyStrides; return r }

func (r opRule) writing(index int) opRule {
	return r.writingBy(func(Attrs) (int, bool) { return index, true })
}

func (r opRule) writingBy(writes func(Attrs) (int, bool)) opRule { r.writes = writes; return r }

func (r opRule) back(g gradientRule) opRule   { r.gradient = g; return r }
func (r opRule) noGradient(why string) opRule { r.whyNone = why; return r }

var leaf = opRule{family: Leaf, infer: inferLeaf, attrs: []string{"type", "shape"}}

var opTable map[Op]opRule

// The table cannot be its variable's initial value: gradients add nodes, which consults it.
func init() {
	opTable = map[Op]opRule{
		OpInput:  leaf,
		OpWeight: {family: Leaf, infer: inferLeaf, attrs: []string{"type", "shape", "count"}},
		OpState:  leaf,
		OpOutput: {family: Sink, min: 1, max: 1, layout: dense, anyType: true, infer: inferOutput},

		OpReshape: alias(dense, inferReshape, "shape").back(backReshape),
		OpPermute: alias(anyStrides, inferPermute, "order").back(backPermute),
		OpSlice:   alias(anyStrides, inferSlice, "axis", "start", "count").back(backSlice),
		OpView:    alias(dense, inferView, "shape", "strides", "offset").back(backView),

		OpCopy:         kernel(1, inferCopy, "type").ofAnyType().strided().back(backCopy),
		OpConcat:       kernel(2, inferConcat, "axis").back(backConcat),
		OpGetRows:      kernel(2, inferGetRows).ofAnyType().back(backGetRows),
		OpSetRows:      kernel(3, inferSetRows).ofAnyType().ofLists().writing(0).back(backSetRows),
		OpQuantizeRows: kernel(3, inferQuantizeRows).ofAnyType().writing(0).noGradient("it rounds, so train with set_rows"),
		OpGather:       kernel(2, inferGather).back(backGather),
		OpScatter:      kernel(2, inferScatter, "shape").back(backScatter),
		OpSteer:        kernel(5, inferSteer, "start").ofLists().noGradient("it is for sampling, so take the loss before it"),

		OpAdd:    kernel(2, inferBroadcast).back(backAdd),
		OpSub:    kernel(2, inferBroadcast).back(backSub),
		OpMul:    kernel(2, inferBroadcast).back(backMul),
		OpDiv:    kernel(2, inferBroadcast).back(backDiv),
		OpScale:  kernel(1, inferSame, "scale", "bias").back(backScale),
		OpClamp:  kernel(2, inferClamp).noGradient("build the bounds from relu"),
		OpRound:  kernel(1, inferRound).noGradient("its result is indices"),
		OpSwiGLU: kernel(2, inferSame).back(backSwiGLU),

		OpSum:       kernel(1, inferReduce(F32)).back(backSum),
		OpMean:      kernel(1, inferReduce(F32)).back(backMean),
		OpLogSumExp: kernel(1, inferReduce(F32)).back(backLogSumExp),
		OpArgmax:    kernel(1, inferReduce(I32)).noGradient("its result is indices"),
		OpTopK:      kernel(1, inferTopK, "count").noGradient("its result is indices"),
		OpSoftmax:   kernel(1, inferSame).back(backSoftmax),
		OpRMSNorm:   kernel(1, inferNorm, "epsilon").optional(1).back(backNorm),
		OpLayerNorm: kernel(1, inferNorm, "epsilon").optional(2).back(backNorm),

		OpMatMul:        kernel(2, inferMatMul).ofAnyType().back(backMatMul),
		OpMatMulExperts: kernel(3, inferMatMulExperts).ofAnyType().back(backMatMulExperts),
		OpMix:           kernel(2, inferMix).back(backMix),
		OpRoPE:          kernel(3, inferRoPE, "halves").back(backRoPE),
		OpAttention: kernel(5, inferAttention, "scale", "window", "bidirectional", "soft_cap", "latent", "shared", "sinks", "last").
			optional(4).writingBy(attentionWrites).
			noGradient("it reads a cache that earlier runs wrote, so train with matmul and softmax"),
		OpMaskedAttention: kernel(3, inferMaskedAttention, "scale").optional(1).noGradient("train with matmul and softmax"),
		OpCausalConv:      kernel(5, inferCausalConv).writing(ConvState).noGradient("it reads state that earlier runs wrote, so train with im2col and matmul"),
		OpLinearAttention: kernel(7, inferLinearAttention, "tiled").optional(1).writing(LinearState).
			noGradient("it reads state that earlier runs wrote, so train with matmul"),

		OpIndexer: kernel(7, inferIndexer, "ratio", "count").writing(PagedCache).noGradient("its result is indices"),
		OpSparseAttention: kernel(6, inferSparseAttention, "scale", "ratio", "latent", "window", "partial", "selected", "sinks", "prior").
			optional(3).writing(PagedCache).noGradient("it reads a cache that earlier runs wrote, so train with matmul and softmax"),
		OpCompress: kernel(7, inferCompress, "ratio", "overlap").writing(PagedCache).noGradient("it reads a cache that earlier runs wrote, so train with softmax and sum"),
		OpSinkhorn: kernel(1, inferSinkhorn, "count", "epsilon").noGradient("train with softmax, sum and div"),

		OpIm2Col:  kernel(1, inferIm2Col, "kernel", "strides", "padding", "dilation", "bias").back(backIm2Col),
		OpCol2Im:  kernel(1, inferCol2Im, "kernel", "strides", "padding", "dilation", "shape").back(backCol2Im),
		OpMaxPool: kernel(1, inferPool, "kernel", "strides", "padding").back(backMaxPool),
		OpAvgPool: kernel(1, inferPool, "kernel", "strides", "padding").back(backAvgPool),
	}
	maps.Copy(opTable, unaryOps())
}

// Ops lists every operation, sorted by name.
func Ops() []Op { return slices.Sorted(maps.Keys(opTable)) }

// Family is the family of an operation in [Ops].
func (o Op) Family() Family { return opTable[o].family }

// Attributes names the fields of [Attrs] that the operation reads.
func (o Op) Attributes() []string { return slices.Clone(opTable[o].attrs) }
