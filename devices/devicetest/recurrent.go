package devicetest

import (
	"math"
	"slices"

	"github.com/weft/weft/graph"
)

// recur calls step for each row, with the state that the row loads, which step changes.
// in is the state tensor, the loads and the stores.
func recur(in []array, slotLen int64, step func(row int64, state []number)) {
	slot := func(i int64) []number { return in[0].at[i*slotLen:][:slotLen] }
	var state []number
	for row := range in[1].extents[0] {
		if load := in[1].integer(row); load == graph.LoadZeros {
			state = make([]number, slotLen)
		} else if load != graph.LoadPrevious {
			state = slices.Clone(slot(load))
		}
		step(row, state)
		if store := in[2].integer(row); store != graph.StoreNone {
			copy(slot(store), state)
		}
	}
}

func defineCausalConv(_ *graph.Node, out array, in []array) {
	weights := in[graph.ConvWeights]
	kernel, channels := weights.extents[0], weights.extents[1]
	recur(in[graph.ConvState:], (kernel-1)*channels, func(row int64, state []number) {
		window, y := slices.Concat(state, in[graph.ConvInput].row(row)), out.row(row)
		for c := range channels {
			terms := make([]number, kernel)
			for j := range kernel {
				terms[j] = mul(weights.row(c)[j], window[j*channels+c])
			}
			y[c] = sum(terms)
		}
		copy(state, window[channels:])
	})
}

func defineLinearAttention(n *graph.Node, out array, in []array) {
	keySize, keyHeads := in[graph.LinearKeys].extents[0], in[graph.LinearKeys].extents[1]
	valueSize, heads := out.extents[0], out.extents[1]
	recur(in[graph.LinearState:], heads*keySize*valueSize, func(row int64, state []number) {
		for head := range heads {
			keyHead, at := head/(heads/keyHeads), row*heads+head
			if n.Attrs().Tiled {
				keyHead = head % keyHeads
			}
			step := linearStep{
				query: in[graph.LinearQueries].row(row*keyHeads + keyHead), key: in[graph.LinearKeys].row(row*keyHeads + keyHead),
				decay: math.Exp(in[graph.LinearDecay].at[at].value), corrects: len(in) > graph.LinearBeta,
			}
			if step.corrects {
				step.beta = in[graph.LinearBeta].at[at].value
			}
			for c := range valueSize {
				out.row(at)[c] = step.apply(state[head*keySize*valueSize+c:], int(valueSize), in[graph.LinearValues].row(at)[c].value)
			}
		}
	})
}

// linearStep is what one row does to one head. It takes its operands to be exact.
type linearStep struct {
	query, key  []number
	decay, beta float64
	corrects    bool
}

// apply updates one column of the state, whose elements are stride apart. Their slack is
// a bound on the length of the whole column's error: bounds on each would grow at every
// step, although the delta rule makes errors shrink.
func (s linearStep) apply(column []number, stride int, value float64) number {
	var recalled, before, keyNorm, queryNorm, result float64
	for t, k := range s.key {
		old := s.decay * column[t*stride].value
		recalled, before = recalled+k.value*old, before+square(old)
		keyNorm, queryNorm = keyNorm+square(k.value), queryNorm+square(s.query[t].value)
	}
	change := value
	if s.corrects {
		change = s.beta * (value - recalled)
	}
	size := math.Sqrt(before)*(1+s.beta*keyNorm) + math.Sqrt(keyNorm)*math.Abs(value)
	rounding := (summing(len(s.key)) + approximation) * size
	slack := column[0].slack*s.decay*max(1, math.Abs(1-s.beta*keyNorm)) + rounding
	for t, k := range s.key {
		column[t*stride] = number{s.decay*column[t*stride].value + k.value*change, slack}
		result += s.query[t].value * column[t*stride].value
	}
	return number{result, math.Sqrt(queryNorm) * (slack + rounding)}
}
