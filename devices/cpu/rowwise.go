package cpu

import (
	"math"

	"github.com/weft/weft/graph"
)

// rowwise reduces or normalises each row of x on its own. Long sums go by
// blocks, whose totals add up in float64.
type rowwise struct {
	*program
	out, x, gain, bias tensor
	epsilon            float64
	each               rowFunc
}

type rowFunc func(k *rowwise, s *scratch, dst, x []float32)

func byRow(each rowFunc) func(*compiler, *graph.Node) kernel {
	return func(c *compiler, n *graph.Node) kernel {
		return &rowwise{c.program, c.tensor(n), c.operand(n, 0), c.operand(n, 1), c.operand(n, 2), float64(n.Attrs().Epsilon), each}
	}
}

func (k *rowwise) run() error { return k.spread(k, k.x.rows, k.rowCost()) }

func (k *rowwise) rowCost() float64 { return 3 * (callCost + elementCost*float64(k.x.n[0])) }

func (k *rowwise) Do(thread, from, to int) {
	for row := from; row < to; row++ {
		at := k.x.locate(row)
		k.each(k, k.device.scratch[thread], k.out.floats(at), k.x.floats(at))
	}
}

func (k *rowwise) sum(x []float32) (total float64) {
	for i := 0; i < len(x); i += blockLen {
		total += float64(k.vector.Sum(x[i:min(i+blockLen, len(x))]))
	}
	return total
}

func sumRow(k *rowwise, _ *scratch, dst, x []float32)  { dst[0] = float32(k.sum(x)) }
func meanRow(k *rowwise, _ *scratch, dst, x []float32) { dst[0] = float32(k.sum(x) / float64(len(x))) }

func logSumExpRow(k *rowwise, s *scratch, dst, x []float32) {
	// A finite shift lets a row of −∞ give −∞, and not NaN.
	shift, total := max(k.vector.Max(x), -math.MaxFloat32), 0.0
	if shift > math.MaxFloat32 {
		dst[0] = shift
		return
	}
	for i := 0; i < len(x); i += blockLen {
		part := x[i:min(i+blockLen, len(x))]
		total += float64(k.vector.ExpSum(s.block[:len(part)], part, shift))
	}
	dst[0] = float32(float64(shift) + math.Log(total))
}

func softmaxRow(k *rowwise, _ *scratch, dst, x []float32) {
	shift, total := k.vector.Max(x), 0.0
	for i := 0; i < len(x); i += blockLen {
		end := min(i+blockLen, len(x))
		total += float64(k.vector.ExpSum(dst[i:end], x[i:end], shift))
	}
	k.vector.Normalize(dst, dst, 0, float32(1/total))
}

func rmsNormRow(k *rowwise, _ *scratch, dst, x []float32) { k.normalize(dst, x, 0) }

func layerNormRow(k *rowwise, _ *scratch, dst, x []float32) {
	k.normalize(dst, x, float32(k.sum(x)/float64(len(x))))
}

func (k *rowwise) normalize(dst, x []float32, centre float32) {
	var squares float64
	for i := 0; i < len(x); i += blockLen {
		squares += float64(k.vector.SumSquares(x[i:min(i+blockLen, len(x))], centre))
	}
	k.vector.Normalize(dst, x, centre, float32(1/math.Sqrt(squares/float64(len(x))+k.epsilon)))
	if k.gain.layout != nil {
		k.vector.Mul(dst, dst, k.gain.floats(first))
	}
	if k.bias.layout != nil {
		k.vector.Add(dst, dst, k.bias.floats(first))
	}
}
