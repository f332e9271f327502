package cpu

import (
	"math"

	"github.com/weft/weft/devices/cpu/internal/vector"
	"github.com/weft/weft/graph"
)

// unaryKernel returns the kernel of a function of one element, and its time for each.
// A function without a tuned kernel is computed by its formula.
func unaryKernel(v *vector.Kernels, op graph.Op) (kernel func(dst, x []float32), cost float64) {
	tuned, ok := map[graph.Op]struct {
		kernel func(dst, x []float32)
		cost   float64
	}{
		graph.OpSqrt:     {sqrtOf, 1},
		graph.OpStep:     {stepOf, 1},
		graph.OpReLU:     {v.ReLU, elementCost},
		graph.OpGELU:     {v.GELU, expCost},
		graph.OpGELUErf:  {v.GELUErf, 2 * expCost},
		graph.OpSiLU:     {v.SiLU, expCost},
		graph.OpTanh:     {v.Tanh, expCost},
		graph.OpSigmoid:  {v.Sigmoid, expCost},
		graph.OpSoftplus: {v.Softplus, 2 * expCost},
	}[op]
	if ok {
		return tuned.kernel, tuned.cost
	}
	formula := op.Formula()
	return func(dst, x []float32) {
		for i := range dst {
			dst[i] = float32(formula(float64(x[i])))
		}
	}, 10
}

func sqrtOf(dst, x []float32) {
	for i := range dst {
		dst[i] = float32(math.Sqrt(float64(x[i])))
	}
}

func stepOf(dst, x []float32) {
	for i := range dst {
		var bits uint32 // an integer, so that the choice needs no branch
		if x[i] > 0 {
			bits = math.Float32bits(1)
		}
		dst[i] = math.Float32frombits(bits)
	}
}

func roundOf(dst, x []float32) {
	for i := range dst {
		var nearest int32
		if v := float64(x[i]); !math.IsNaN(v) {
			nearest = int32(min(max(math.RoundToEven(v), math.MinInt32), math.MaxInt32))
		}
		dst[i] = math.Float32frombits(uint32(nearest)) // dst is I32
	}
}

type clamp struct {
	*program
	out, x, bounds tensor
}

func compileClamp(c *compiler, n *graph.Node) kernel {
	return &clamp{c.program, c.tensor(n), c.operand(n, 0), c.operand(n, 1)}
}

func (k *clamp) run() error { return k.spread(k, k.x.rows, callCost+elementCost*float64(k.x.n[0])) }

func (k *clamp) Do(_, from, to int) {
	bounds := k.bounds.floats(first)
	for row := from; row < to; row++ {
		at := k.x.locate(row)
		k.vector.Clamp(k.out.floats(at), k.x.floats(at), bounds[0], bounds[1])
	}
}
