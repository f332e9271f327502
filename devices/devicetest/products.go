package devicetest

import (
	"math"
	"runtime"
	"sync"

	"github.com/weft/weft/graph"
)

// In a long sum, the bound on the terms' errors added up would hide a wrong term.
// The errors are independent, so their squares add. An error spread evenly up to
// a bound has a deviation of bound/√3, and this many bounds are 7 deviations.
const spread = 4

// inParallel calls f for each i below n.
func inParallel(n int64, f func(i int64)) {
	var group sync.WaitGroup
	workers := min(n, int64(runtime.GOMAXPROCS(0)))
	for first := range workers {
		group.Go(func() {
			for i := first; i < n; i += workers {
				f(i)
			}
		})
	}
	group.Wait()
}

// multiplier returns a function that multiplies one of w's matrices by a row.
func multiplier(w array, t graph.Type) func(out []number, matrix int64, row []number) {
	sizes := make([]float64, w.extents.Rows())
	for row := range sizes {
		sizes[row] = peak(w.row(int64(row)))
	}
	// Float32 sums lose a little. Quantised blocks may also be widened to f16, and
	// a block's scale and its sum of activations be kept as f16.
	relative := 4 * summing(int(w.extents[0]))
	if t.Quantized() {
		relative += 2 * unitF16
	}
	return func(out []number, matrix int64, row []number) {
		xs, length := activations(row, t)
		for i := range w.extents[1] {
			at := matrix*w.extents[1] + i
			value, variance := dot(w.row(at), xs)
			out[i] = number{value, math.Sqrt(variance) + relative*sizes[at]*length}
		}
	}
}

func defineMatMul(n *graph.Node, out array, in []array) {
	w, x, multiply := in[0], in[1], multiplier(in[0], n.Operands()[0].Type())
	inParallel(x.extents.Rows(), func(row int64) {
		c := coordinates(x.extents, row*x.extents[0])
		multiply(out.row(row), c[2]/(x.extents[2]/w.extents[2])+c[3]/(x.extents[3]/w.extents[3])*w.extents[2], x.row(row))
	})
}

func defineMatMulExperts(n *graph.Node, out array, in []array) {
	x, chosen, multiply := in[1], in[2], multiplier(in[0], n.Operands()[0].Type())
	inParallel(out.extents.Rows(), func(choice int64) {
		multiply(out.row(choice), chosen.integer(choice), x.row(choice/(chosen.extents[0]/x.extents[1])))
	})
}

func defineMix(_ *graph.Node, out array, in []array) {
	for i, weight := range in[1].at {
		sums := out.row(int64(i) / in[1].extents[0])
		for j, x := range in[0].row(int64(i)) {
			sums[j] = add(sums[j], mul(x, weight))
		}
	}
}

// dot returns the product and the square of its slack.
func dot(a, b []number) (value, variance float64) {
	b = b[:len(a)]
	for i, x := range a {
		value += x.value * b[i].value
		variance += square(x.value*b[i].slack) + square(x.slack*b[i].value)
	}
	return value, variance
}

// activations widens a row's slack by the rounding that a product with weights
// of type t allows, and returns the row's Euclidean length.
func activations(row []number, t graph.Type) (widened []number, length float64) {
	unit := map[graph.Type]float64{graph.F16: unitF16, graph.BF16: unitBF16}[t]
	widened = make([]number, len(row))
	for start := 0; start < len(row); start += 256 {
		block := row[start:min(start+256, len(row))]
		halfStep := 0.0
		if t.Quantized() && !exactIn8Bits(block) {
			halfStep = peak(block) / 127 / 2
		}
		for i, x := range block {
			widened[start+i] = number{x.value, math.Hypot(x.slack, spread*(halfStep+unit*math.Abs(x.value)))}
			length += square(x.value)
		}
	}
	return widened, math.Sqrt(length)
}

// exactIn8Bits reports whether rounding loses nothing, whether one scale serves
// 32 of the values or all of them.
func exactIn8Bits(block []number) bool {
	top := peak(block)
	for i, x := range block {
		steps := x.value * 127 / top
		if x.slack > 0 || steps != math.Round(steps) || i%32 == 0 && peak(block[i:i+32]) != top {
			return false
		}
	}
	return true
}
