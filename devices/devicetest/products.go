package devicetest

import (
	"math"
	"runtime"
	"sync"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/quant"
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

// paging is attention's operands.
type paging []array

func (in paging) locate(row, position int64) (page, slot int64) {
	pages := in[graph.AttentionPages].row(in[graph.AttentionSequences].integer(row))
	return int64(pages[position/graph.PageSize].value), position % graph.PageSize
}

// entry is the key and the value of one kv head, at a position of a row's sequence.
func (in paging) entry(row, position, head int64) (key, value []number) {
	cache, size := in[graph.AttentionCache], in[graph.AttentionQueries].extents[0]
	page, slot := in.locate(row, position)
	first := (page*cache.extents[2] + head) * 2
	return cache.row(first)[slot*size:][:size], cache.row(first + 1)[slot*size:][:size]
}

// end is the greatest position that a row's sequence has in the run.
func (in paging) end(row int64) (last int64) {
	sequences := in[graph.AttentionSequences]
	for other := range sequences.extents[0] {
		if sequences.integer(other) == sequences.integer(row) {
			last = max(last, in[graph.AttentionPositions].integer(other))
		}
	}
	return last
}

// store rounds a key or a value for a cache. A device may widen a Q8_0 block to
// f16, and round the other way what lies half-way between two steps.
func store(out []number, t graph.Type, row []number) {
	if t != graph.Q8_0 {
		convert(out, t, row, graph.F32)
		return
	}
	values, blocks := make([]float32, len(row)), make([]byte, t.RowBytes(int64(len(row))))
	for i, x := range row {
		values[i] = float32(x.value)
	}
	_ = quant.Encode(t, blocks, values) // the shape rule has made them whole blocks
	for i, rounded := range decode(t, blocks) {
		step := peak(row[i/32*32:][:32]) / 127
		rounded.slack = 2*unitF16*math.Abs(rounded.value) + row[i].slack
		if _, part := math.Modf(math.Abs(row[i].value) / step); row[i].slack > 0 || math.Abs(part-0.5) < 1e-4 {
			rounded.slack += step
		}
		out[i] = rounded
	}
}

func defineAttention(n *graph.Node, out array, operands []array) {
	in := paging(operands)
	heads, kvHeads := out.extents[1], in[graph.AttentionKeys].extents[1]
	for i := range out.extents[2] * kvHeads {
		row := i / kvHeads
		key, value := in.entry(row, in[graph.AttentionPositions].integer(row), i%kvHeads)
		store(key, n.Written().Type(), in[graph.AttentionKeys].row(i))
		store(value, n.Written().Type(), in[graph.AttentionValues].row(i))
	}
	inParallel(out.extents.Rows(), func(i int64) {
		row, first := i/heads, int64(0)
		last := in[graph.AttentionPositions].integer(row)
		if n.Attrs().Bidirectional {
			last = in.end(row)
		}
		if window := n.Attrs().Window; window > 0 {
			first = max(0, last+1-window)
		}
		query, _ := activations(in[graph.AttentionQueries].row(i), graph.F16)
		scores, values := make([]number, last+1-first), make([][]number, last+1-first)
		scale := float64(n.Attrs().Scale)
		for j := range scores {
			var key []number
			key, values[j] = in.entry(row, first+int64(j), i%heads/(heads/kvHeads))
			score, variance := dot(key, query)
			scores[j] = number{score * scale, math.Sqrt(variance) * math.Abs(scale)}
		}
		average(out.row(i), scores, values)
	})
}

// average weighs values by the softmax of scores, which may be rounded to f16.
func average(out, scores []number, values [][]number) {
	total, shared := logSumExp(scores).value, 0.0
	for j, score := range scores {
		p := math.Exp(score.value - total)
		doubt := p*(score.slack+spread*unitF16) + unitF32
		shared += square(doubt)
		for i, v := range values[j] {
			out[i].value += p * v.value
			out[i].slack += square(doubt*math.Abs(v.value) + p*v.slack)
		}
	}
	for i, x := range out {
		out[i].slack = math.Sqrt(x.slack) + math.Sqrt(shared)*math.Abs(x.value) + approximation
	}
}
