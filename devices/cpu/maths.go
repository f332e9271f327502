package cpu

import (
	"math"

	"github.com/weft/weft/graph"
)

// The functions of each element that have no vector kernel.

func sqrtOf(dst, x []float32) {
	for i := range dst {
		dst[i] = float32(math.Sqrt(float64(x[i])))
	}
}

func expOf(dst, x []float32) {
	for i := range dst {
		dst[i] = float32(math.Exp(float64(x[i])))
	}
}

func erfOf(dst, x []float32) {
	for i := range dst {
		dst[i] = float32(math.Erf(float64(x[i])))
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

func (k *clamp) run() error { return k.spread(k, k.x.rows, callCost+float64(k.x.n[0])) }

func (k *clamp) Do(_, from, to int) {
	bounds := k.bounds.floats(first)
	for row := from; row < to; row++ {
		at := k.x.locate(row)
		dst := k.out.floats(at)
		for i, x := range k.x.floats(at) {
			dst[i] = max(min(x, bounds[1]), bounds[0])
		}
	}
}
