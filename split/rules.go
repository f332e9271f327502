package split

import (
	"slices"

	"github.com/weft/weft/graph"
)

// rule says how an operation is shared. One that has none is computed whole, from
// operands that are gathered for it.
type rule struct {
	form func(a *analysis, n *graph.Node) form
	// needs is the span of operand i that it takes to compute span s of a cut node,
	// or the term of a device whose share is s.
	needs func(f *form, n *graph.Node, s span, i int) span
}

var (
	elementwise = rule{elementwiseForm, broadcastNeeds}
	byRow       = rule{rowForm, firstNeeds}
	reduction   = rule{reductionForm, firstNeeds}
	product     = rule{productForm, productNeeds}
)

var rules = map[graph.Op]rule{
	graph.OpReshape: {reshapeForm, reshapeNeeds},
	graph.OpPermute: {permuteForm, permuteNeeds},
	graph.OpSlice:   {sliceForm, sliceNeeds},

	graph.OpCopy:   elementwise,
	graph.OpAdd:    elementwise,
	graph.OpSub:    elementwise,
	graph.OpMul:    elementwise,
	graph.OpDiv:    elementwise,
	graph.OpScale:  elementwise,
	graph.OpSwiGLU: elementwise,
	graph.OpClamp:  {firstForm, firstNeeds},
	graph.OpConcat: {concatForm, sameNeeds},

	graph.OpSum:       byRow,
	graph.OpMean:      byRow,
	graph.OpSoftmax:   byRow,
	graph.OpRMSNorm:   byRow,
	graph.OpLayerNorm: byRow,
	graph.OpRoPE:      {headForm, firstNeeds},

	graph.OpLogSumExp: reduction,
	graph.OpArgmax:    reduction,
	graph.OpTopK:      reduction,
	graph.OpGather:    {gatherForm, firstNeeds},
	graph.OpSteer:     {steerForm, firstNeeds},
	graph.OpGetRows:   {getRowsForm, firstNeeds},
	graph.OpMix:       {mixForm, firstNeeds},

	graph.OpMatMul:        product,
	graph.OpMatMulExperts: product,
	graph.OpAttention:     {attentionForm, attentionNeeds},

	graph.OpCausalConv:      {convForm, convNeeds},
	graph.OpLinearAttention: {linearForm, linearNeeds},

	graph.OpSparseAttention: {headForm, sparseNeeds},
	graph.OpIndexer:         replicated,
	graph.OpCompress:        replicated,
	graph.OpSinkhorn:        replicated,
}

// ruleOf also gives every function of one element its rule.
func ruleOf(op graph.Op) (r rule, ok bool) {
	if op.Formula() != nil {
		return elementwise, true
	}
	r, ok = rules[op]
	return r, ok
}

const (
	// narrowRows is the fewest rows of a weight that are worth an exchange of their own.
	narrowRows = 512
	// exactIndices is how many integers F32 holds without a gap.
	exactIndices = 1 << 24
	// rowGrain keeps shares of rows on the bounds of kernels' tiles and masks' words.
	rowGrain = 32
)

// ofTerms is the form of a node that is linear in operands that are summed.
var ofTerms = form{kind: summed}

func firstNeeds(_ *form, _ *graph.Node, s span, i int) span {
	if i > 0 {
		return all
	}
	return s
}

func sameNeeds(_ *form, _ *graph.Node, s span, _ int) span { return s }

// firstForm is for an operation that takes each element of its first operand alone.
func firstForm(a *analysis, n *graph.Node) form {
	if x := a.operand(n, 0); x.kind == cut {
		return x
	}
	return form{}
}

func concatForm(a *analysis, n *graph.Node) (f form) {
	for i := range n.Operands() {
		switch other := a.operand(n, i); {
		case other.kind != cut || other.axis == n.Attrs().Axis:
		case f.kind != cut:
			f = other
		case f.axis == other.axis:
			f = f.with(other)
		}
	}
	return f
}

func productForm(a *analysis, n *graph.Node) form {
	w, x := n.Operands()[0], a.operand(n, 1)
	switch rows := w.Shape()[1].Max(); {
	case n.Op() == graph.OpMatMul && x.isCutOn(2) && w.Shape()[2].Max() == x.length: // a matrix for each head
		return x
	case w.Op() != graph.OpWeight || a.undivided[n]:
		return form{}
	case x.isCutOn(0):
		return x.aligned(w.Type().BlockLen()).as(summed)
	case rows == 1: // such as a gate, which each device computes sooner than it receives it
		return form{}
	case rows < narrowRows:
		return form{kind: cut, length: rows, grain: 1, group: 1, narrow: []*graph.Node{n}}
	default:
		return form{kind: cut, length: rows, grain: 1, group: 1}
	}
}

func productNeeds(f *form, _ *graph.Node, s span, i int) span {
	switch {
	case f.isCutOn(2):
		return s
	case f.kind == cut && i == 0:
		return s.on(1)
	case f.kind == summed && i <= 1:
		return s
	}
	return all
}

func elementwiseForm(a *analysis, n *graph.Node) (f form) {
	terms := 0
	for i, operand := range n.Operands() {
		switch other := a.operand(n, i); {
		case a.inTerms(n, i) && operand.Shape() == n.Shape():
			terms++
		case other.kind != cut || other.length != n.Shape()[other.axis].Max():
		case f.kind != cut:
			f = other
		case f.axis == other.axis:
			f = f.with(other)
		}
	}
	switch op := n.Op(); {
	case f.kind == cut:
		return f
	case terms == 2 && op == graph.OpAdd,
		terms == 1 && op == graph.OpAdd && a.isExpertBias(n),
		terms == 1 && op == graph.OpScale && n.Attrs().Bias == 0:
		return ofTerms
	}
	return form{}
}

// isExpertBias reports whether n adds something whole to results that are then mixed.
// One device adds it to its term, so that the mixture crosses, which is smaller.
func (a *analysis) isExpertBias(n *graph.Node) bool {
	return a.reads[n.Index()] == 1 && a.reader[n.Index()].Op() == graph.OpMix && a.operand(n, 1).kind == whole
}

func broadcastNeeds(_ *form, n *graph.Node, s span, i int) span {
	if s != term && n.Operands()[i].Shape()[s.axis] != n.Shape()[s.axis] {
		return all
	}
	return s
}

// rowForm is for an operation that takes each row alone.
func rowForm(a *analysis, n *graph.Node) form {
	if x := a.operand(n, 0); x.kind == cut && x.axis > 0 {
		return x
	}
	return form{}
}

func headForm(a *analysis, n *graph.Node) form {
	if x := a.operand(n, 0); x.isCutOn(1) {
		return x
	}
	return form{}
}

func reductionForm(a *analysis, n *graph.Node) form {
	x := a.operand(n, 0)
	if x.isCutOn(0) && (n.Type() == graph.F32 || a.canIndex(x.length)) {
		return x.as(reduced)
	}
	return rowForm(a, n)
}

func (a *analysis) canIndex(length int64) bool { return a.indexes && length <= exactIndices }

func gatherForm(a *analysis, n *graph.Node) form {
	x, indices := a.operand(n, 0), n.Operands()[1]
	switch {
	case !x.isCutOn(0) || !a.canIndex(x.length) || isParam(n.Shape()[0]):
		return form{}
	case a.operand(n, 1).kind == reduced && indices.Operands()[0] == n.Operands()[0]:
		return form{kind: ranked}
	}
	return x.as(reduced)
}

func steerForm(a *analysis, n *graph.Node) form {
	if x := a.operand(n, graph.SteerLogits); x.isCutOn(0) {
		return x.aligned(rowGrain)
	}
	return form{}
}

// getRowsForm shares a table by its rows, as a product does, so that a tied
// embedding is held once. Each device keeps all of a table of experts' biases.
func getRowsForm(a *analysis, n *graph.Node) form {
	table := n.Operands()[0]
	if x := a.operand(n, 0); x.isCutOn(0) {
		return x
	}
	if rows := table.Shape()[1].Max(); table.Op() == graph.OpWeight && n.Shape().Rank() <= 2 && rows >= narrowRows && a.canIndex(rows) {
		return form{kind: summed, axis: 1, length: rows, grain: rowGrain, group: rowGrain}
	}
	return form{}
}

func mixForm(a *analysis, n *graph.Node) form {
	switch x := a.operand(n, 0); {
	case a.inTerms(n, 0):
		return ofTerms
	case x.isCutOn(0):
		return x
	}
	return form{}
}

// inside counts the elements in one step along an axis.
func inside(s graph.Shape, axis int) int64 {
	count := int64(1)
	for _, d := range s[:axis] {
		count *= d.Max()
	}
	return count
}

// reshapeForm follows the cut to the axis of the result that ends where it did.
func reshapeForm(a *analysis, n *graph.Node) form {
	f, before := a.operand(n, 0), n.Operands()[0].Shape()
	if f.kind != cut || slices.ContainsFunc(before[:f.axis], isParam) {
		return form{}
	}
	from := inside(before, f.axis)
	for axis, d := range n.Shape() {
		if to := inside(n.Shape(), axis); !isParam(d) && to*d.Max() == from*f.length {
			f.axis, f.length, f.grain, f.group = axis, d.Max(), lcm(f.grain*from, to)/to, lcm(f.group*from, to)/to
			return f.aligned(lcm(from, to) / to)
		}
	}
	return form{}
}

func reshapeNeeds(f *form, n *graph.Node, s span, _ int) span {
	before, to := n.Operands()[0].Shape(), inside(n.Shape(), s.axis)
	axis := 0
	for inside(before, axis+1) != to*f.length {
		axis++
	}
	from := inside(before, axis)
	return span{axis, s.from * to / from, s.to * to / from}
}

func permuteForm(a *analysis, n *graph.Node) form {
	f := a.operand(n, 0)
	if f.kind != cut {
		return form{}
	}
	if axis := slices.Index(n.Attrs().Order, f.axis); axis >= 0 {
		f.axis = axis
	}
	return f
}

func permuteNeeds(_ *form, n *graph.Node, s span, _ int) span {
	if order := n.Attrs().Order; s.axis < len(order) {
		return s.on(order[s.axis])
	}
	return s
}

func sliceForm(a *analysis, n *graph.Node) form {
	f, slice := a.operand(n, 0), n.Attrs()
	switch {
	case f.kind != cut:
		return form{}
	case f.axis != slice.Axis:
		return f
	case slice.Start%f.grain != 0 || slice.Count%f.grain != 0:
		return form{}
	}
	f.length = slice.Count
	return f
}

func sliceNeeds(_ *form, n *graph.Node, s span, _ int) span {
	if slice := n.Attrs(); slice.Axis == s.axis {
		return span{s.axis, slice.Start + s.from, slice.Start + s.to}
	}
	return s
}
