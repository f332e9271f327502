package gateway

import (
	"math"
	"slices"
	"testing"

	"github.com/weft/weft/internal/ggml/wire"
)

func dot(x, y []float32) (sum float32) {
	for i := range x {
		sum += x[i] * y[i]
	}
	return sum
}

func exp(x float32) float32 { return float32(math.Exp(float64(x))) }

// The sizes of the recurrent layers in these tests.
const headSize, keyHeads, heads, tokens, sequences, snapshots = 3, 2, 4, 3, 2, 2

// recurrentResult is what ggml gives for a layer whose step changes the row of a head's state
// for one element of the value, and returns that element of the result.
func recurrentResult(initial func(sequence int) []float32, step func(state []float32, row, head, element int) float32) []float32 {
	var results []float32
	var kept [snapshots][]float32
	for sequence := range sequences {
		state := slices.Clone(initial(sequence))
		for token := range tokens {
			for i := range heads * headSize {
				results = append(results, step(state[i*headSize:][:headSize], sequence*tokens+token, i/headSize, i%headSize))
			}
			if age := tokens - 1 - token; age < snapshots {
				kept[age] = append(kept[age], state...)
			}
		}
	}
	return append(results, slices.Concat(kept[:]...)...)
}

func TestADeltaNetGivesItsResultsAndLatestStatesWithOrWithoutItsOperation(t *testing.T) {
	c := newLab(t, wire.V7).connect()
	for device := range uint32(2) {
		s := c.alloc(device, 1<<14)
		q, queries := c.random(s, headSize, keyHeads, tokens, sequences)
		k, keys := c.random(s, headSize, keyHeads, tokens, sequences)
		v, values := c.random(s, headSize, heads, tokens, sequences)
		g, decay := c.random(s, 1, heads, tokens, sequences)
		b, beta := c.random(s, 1, heads, tokens, sequences)
		m, states := c.random(s, headSize, headSize, heads, sequences)
		y := c.op(c.tensor(s, f32, headSize*heads, (tokens+snapshots*headSize)*sequences), "GATED_DELTA_NET", q, k, v, g, b, m)
		y.Params[0] = snapshots
		c.compute(device, y)
		must(t, c.Recompute(device)) // which must not start from the first run's state
		initial := func(sequence int) []float32 {
			return states[sequence*heads*headSize*headSize:][:heads*headSize*headSize]
		}
		c.expect(y, recurrentResult(initial, func(state []float32, row, head, element int) float32 {
			at, keyAt := row*heads+head, (row*keyHeads+head%keyHeads)*headSize
			change := (values[at*headSize+element] - exp(decay[at])*dot(state, keys[keyAt:])) * beta[at]
			for i := range state {
				state[i] = state[i]*exp(decay[at]) + keys[keyAt+i]*change
			}
			return dot(state, queries[keyAt:]) / float32(math.Sqrt(headSize))
		})...)
	}
}

func TestAScanStartsFromTheChosenSlotsWithOrWithoutItsOperation(t *testing.T) {
	c, chosen := newLab(t, wire.V7).connect(), []int32{2, 0}
	for device := range uint32(2) {
		s := c.alloc(device, 1<<14)
		m, slots := c.random(s, headSize, headSize, heads, 3)
		x, values := c.random(s, headSize, heads, tokens, sequences)
		dt, steps := c.random(s, heads, tokens, sequences)
		a, rates := c.random(s, 1, heads)
		b, keys := c.random(s, headSize, keyHeads, tokens, sequences)
		q, queries := c.random(s, headSize, keyHeads, tokens, sequences)
		ids := c.setInts(c.tensor(s, i32, sequences), chosen...)
		y := c.op(c.tensor(s, f32, headSize*heads*(tokens+snapshots*headSize)*sequences), "SSM_SCAN", m, x, dt, a, b, q, ids)
		y.Params[0] = snapshots
		c.compute(device, y)
		initial := func(sequence int) []float32 {
			return slots[chosen[sequence]*heads*headSize*headSize:][:heads*headSize*headSize]
		}
		c.expect(y, recurrentResult(initial, func(state []float32, row, head, element int) float32 {
			at, keyAt := row*heads+head, (row*keyHeads+head/(heads/keyHeads))*headSize
			step := float32(math.Log1p(math.Exp(float64(steps[at]))))
			for i := range state {
				state[i] = state[i]*exp(step*rates[head]) + keys[keyAt+i]*values[at*headSize+element]*step
			}
			return dot(state, queries[keyAt:])
		})...)
	}
}

func TestAProgramsScratchMemoryIsFreedWithIt(t *testing.T) {
	c := newLab(t, wire.V7).connect()
	free := func() uint64 {
		memory, err := c.Memory(0)
		must(t, err)
		return memory.Free
	}
	before, s := free(), c.alloc(0, 1<<16)
	x, gate := c.tensor(s, f32, 64, 1, 2), c.tensor(s, f32, 1, 1, 2)
	y := c.op(c.tensor(s, f32, 64, 66), "GATED_DELTA_NET", x, x, x, gate, gate, c.tensor(s, f32, 64, 64))
	c.compute(0, y)
	c.expect(y, 0)
	must(t, c.Free(s.handle))
	(&lab{t: t}).eventually("the memory is free", func() bool { return free() == before })
}

func TestAConvolutionSlidesAlongEachChannel(t *testing.T) {
	c := newLab(t, wire.V7).connect()
	s := c.alloc(0, 1024)
	y := c.op(c.tensor(s, f32, 2, 2), "SSM_CONV", c.set(c.tensor(s, f32, 3, 2), 1, 2, 3, 4, 5, 6), c.set(c.tensor(s, f32, 2, 2), 10, 1, -1, 2))
	c.compute(0, y)
	c.expect(y, 12, 6, 23, 7)
}
