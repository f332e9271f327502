package cpu

import (
	"slices"

	"github.com/weft/weft/graph"
)

// kernel computes a node that is not empty. It runs on the thread that has the
// turn, and shares out its work with [program.spread].
type kernel interface{ run() error }

// operation is what the device knows of an op.
type operation struct {
	types   []graph.Type // see [devices.OperandType]
	compile func(c *compiler, n *graph.Node) kernel
}

var (
	onlyF32    = []graph.Type{graph.F32}
	floatTypes = []graph.Type{graph.F32, graph.F16, graph.BF16}
	cacheTypes = []graph.Type{graph.F16, graph.Q8_0}
	notI32     = slices.DeleteFunc(graph.Types(), func(t graph.Type) bool { return t == graph.I32 })
)

var operations = withFormulas(map[graph.Op]operation{
	graph.OpCopy:         {graph.Types(), compileCopy},
	graph.OpConcat:       {onlyF32, compileConcat},
	graph.OpGetRows:      {notI32, compileGetRows},
	graph.OpSetRows:      {floatTypes, compileSetRows},
	graph.OpQuantizeRows: {[]graph.Type{graph.Q4_0, graph.Q8_0}, compileQuantizeRows},
	graph.OpGather:       {onlyF32, compileGather},
	graph.OpScatter:      {onlyF32, compileScatter},
	graph.OpSteer:        {onlyF32, compileSteer},

	graph.OpAdd:    {onlyF32, compileElementwise},
	graph.OpSub:    {onlyF32, compileElementwise},
	graph.OpMul:    {onlyF32, compileElementwise},
	graph.OpDiv:    {onlyF32, compileElementwise},
	graph.OpScale:  {onlyF32, compileElementwise},
	graph.OpClamp:  {onlyF32, compileClamp},
	graph.OpRound:  {onlyF32, compileElementwise},
	graph.OpSwiGLU: {onlyF32, compileElementwise},

	graph.OpSum:       {onlyF32, byRow(sumRow)},
	graph.OpMean:      {onlyF32, byRow(meanRow)},
	graph.OpLogSumExp: {onlyF32, byRow(logSumExpRow)},
	graph.OpArgmax:    {onlyF32, byRow(topRow)},
	graph.OpTopK:      {onlyF32, byRow(topRow)},
	graph.OpSoftmax:   {onlyF32, byRow(softmaxRow)},
	graph.OpRMSNorm:   {onlyF32, byRow(rmsNormRow)},
	graph.OpLayerNorm: {onlyF32, byRow(layerNormRow)},

	graph.OpMatMul:          {notI32, compileMatMul},
	graph.OpMatMulExperts:   {notI32, compileExperts},
	graph.OpMix:             {onlyF32, compileMix},
	graph.OpRoPE:            {onlyF32, compileRoPE},
	graph.OpAttention:       {cacheTypes, compileAttention},
	graph.OpMaskedAttention: {onlyF32, compileMaskedAttention},
	graph.OpCausalConv:      {onlyF32, compileCausalConv},
	graph.OpLinearAttention: {onlyF32, compileLinearAttention},
	graph.OpIndexer:         {cacheTypes, compileIndexer},
	graph.OpSparseAttention: {cacheTypes, compileSparseAttention},
	graph.OpCompress:        {onlyF32, compileCompress},
	graph.OpSinkhorn:        {onlyF32, compileSinkhorn},

	graph.OpIm2Col:  {onlyF32, compileIm2Col},
	graph.OpCol2Im:  {onlyF32, compileCol2Im},
	graph.OpMaxPool: {onlyF32, compilePool},
	graph.OpAvgPool: {onlyF32, compilePool},
})

// withFormulas adds every function of one element.
func withFormulas(table map[graph.Op]operation) map[graph.Op]operation {
	for _, op := range graph.Ops() {
		if op.Formula() != nil {
			table[op] = operation{onlyF32, compileElementwise}
		}
	}
	return table
}

func supportedOps() map[graph.Op][]graph.Type {
	ops := make(map[graph.Op][]graph.Type, len(operations))
	for op, o := range operations {
		ops[op] = slices.Clone(o.types)
	}
	return ops
}

// Rough times in nanoseconds. They decide how many threads a node gets, and
// never its result.
const (
	callCost    = 10    // to find a row and call a kernel
	elementCost = 0.125 // to pass over one element
	expCost     = 0.4
	byteCost    = 0.06 // to stream a byte from main memory
	productCost = 0.02 // to multiply and add
)
