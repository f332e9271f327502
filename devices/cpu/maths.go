package cpu

import (
	"math"

	"github.com/weft/weft/graph"
)

// The operations that gradients are made of.
func init() {
	operations[graph.OpSqrt] = operation{onlyF32, plainly(sqrtOf, 1)}
	operations[graph.OpExp] = operation{onlyF32, plainly(expOf, 8)}
	operations[graph.OpErf] = operation{onlyF32, plainly(erfOf, 12)}
	operations[graph.OpStep] = operation{onlyF32, plainly(stepOf, 1)}
	operations[graph.OpScatter] = operation{onlyF32, compileScatter}
}

// plainly compiles an elementwise function that has no vector kernel.
func plainly(unary func(dst, x []float32), cost float64) func(*compiler, *graph.Node) kernel {
	return func(c *compiler, n *graph.Node) kernel {
		return &elementwise{program: c.program, out: c.tensor(n), x: c.operand(n, 0), y: c.operand(n, 0), unary: unary, cost: cost}
	}
}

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

type scatter struct {
	*program
	out, x, indices tensor
}

func compileScatter(c *compiler, n *graph.Node) kernel {
	return &scatter{c.program, c.tensor(n), c.operand(n, 0), c.operand(n, 1)}
}

func (k *scatter) run() error {
	return k.spread(k, k.out.rows, callCost+float64(k.x.n[0])+elementCost*float64(k.out.n[0]))
}

func (k *scatter) Do(_, from, to int) {
	for row := from; row < to; row++ {
		at := k.out.locate(row)
		dst, x := k.out.floats(at), k.x.floats(at)
		clear(dst)
		for i, index := range k.indices.ints(at) {
			if !k.inRange("element", index, len(dst)) {
				return
			}
			dst[index] += x[i]
		}
	}
}
