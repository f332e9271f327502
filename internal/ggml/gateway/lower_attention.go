package gateway

import (
	"fmt"
	"math"
	"math/bits"

	"github.com/weft/weft/graph"
)

// lowerAttention uses weft's fused operation where that serves, and else spells
// attention out, which needs room for every score.
func lowerAttention(t *translator, n *node) *graph.Tensor {
	queries, keys, values := t.floats(n.sources[0]), t.read(n.sources[1]), t.read(n.sources[2])
	mask, sinks := n.sources[3], n.sources[4]
	scale, maxBias, softCap := n.Float(0), n.Float(1), n.Float(2)
	q, k, v := queries.Shape(), keys.Shape(), values.Shape()
	halves := func(x *graph.Tensor) bool { return x.Type() == graph.F16 || x.Type().Quantized() }
	if t.supports(graph.OpMaskedAttention) && maxBias == 0 && softCap == 0 && sinks == nil &&
		halves(keys) && halves(values) && k[2] == v[2] && k[3] == q[3] && v[3] == q[3] {
		var fitted *graph.Tensor
		if mask != nil {
			fitted = t.fitMask(t.convert(t.read(mask), graph.F16), graph.Shape{k[1], q[1], q[2], q[3]})
		}
		return t.b.MaskedAttention(queries, t.convert(keys, graph.F16), t.convert(values, graph.F16), fitted, scale)
	}
	scores := t.b.MatMul(keys, queries)
	if softCap != 0 {
		scores, scale = scores.Scale(scale/softCap, 0).Tanh(), softCap
	}
	if values.Type().Quantized() {
		values = values.Copy(graph.F32)
	}
	weights := t.softmax(scores, scale, mask, maxBias, sinks)
	return t.b.MatMul(values.Transpose(), weights).Permute(0, 2, 1).Copy(graph.F32)
}

// fitMask drops a mask's padding rows, and repeats it for the scores' shape.
func (t *translator) fitMask(mask *graph.Tensor, scores graph.Shape) *graph.Tensor {
	if mask.Shape()[1] != scores[1] {
		mask = mask.Slice(1, 0, scores[1].Max())
	}
	return t.broadcast(mask, scores)
}

func lowerSoftmax(t *translator, n *node) *graph.Tensor {
	return t.softmax(t.floats(n.sources[0]), n.Float(0), n.sources[1], n.Float(1), n.sources[2])
}

// softmax weighs scores [slots, rows, heads, batch]. With a maxBias, each head
// scales the mask by its ALiBi slope. A sink is a head's score for no slot.
func (t *translator) softmax(scores *graph.Tensor, scale float32, mask *tensor, maxBias float32, sinks *tensor) *graph.Tensor {
	shape := scores.Shape()
	if scale != 1 {
		scores = scores.Scale(scale, 0)
	}
	if mask != nil {
		bias := t.fitMask(t.floats(mask), shape)
		if maxBias > 0 {
			bias = bias.Mul(t.slopes(shape[2].Max(), float64(maxBias)).Reshape(1, 1, shape[2]))
		}
		scores = scores.Add(bias)
	}
	if sinks == nil {
		return scores.Softmax()
	}
	column := t.repeat(t.floats(sinks).Reshape(1, 1, shape[2]), graph.Shape{1, shape[1], shape[2], shape[3]})
	return scores.Concat(column, 0).Softmax().Slice(0, 0, shape[0].Max()).Copy(graph.F32)
}

// slopes are ALiBi's: a geometric series for a power of two of the heads, and for
// the rest the terms between those.
func (t *translator) slopes(heads int64, maxBias float64) *graph.Tensor {
	whole := int64(1) << (bits.Len64(uint64(heads)) - 1)
	return t.vector(heads, func(head int64) float64 {
		term := float64(head + 1)
		if head >= whole {
			term = float64(head-whole) + 0.5
		}
		return math.Exp2(-maxBias * term / float64(whole))
	})
}

// rotation is the parameters of ggml's ROPE.
type rotation struct {
	width, offset int64 // of the rotated part of a head
	mode          int32
	base, scale   float64
	// YaRN mixes in unscaled frequencies, by how often each turns in the context
	// that the model was trained with.
	context, mix, fastTurns, slowTurns float64
	magnitude                          float64
}

const (
	modePairs  = 0
	modeHalves = 2
)

func rotationOf(n *node) rotation {
	float := func(i int) float64 { return float64(n.Float(i)) }
	r := rotation{
		width: int64(n.Params[1]), mode: n.Params[2], context: float64(n.Params[4]), offset: int64(n.Params[15]),
		base: float(5), scale: float(6), mix: float(7), magnitude: float(8), fastTurns: float(9), slowTurns: float(10),
	}
	if r.mix != 0 {
		r.magnitude *= 1 - 0.1*math.Log(r.scale)
	}
	return r
}

func (r rotation) frequency(pair int64) float64 {
	width, unscaled := float64(r.width), 0.0
	if r.mix != 0 {
		pairWith := func(turns float64) float64 {
			return width * math.Log(r.context/(2*math.Pi*turns)) / (2 * math.Log(r.base))
		}
		low, high := max(math.Floor(pairWith(r.fastTurns)), 0), min(math.Ceil(pairWith(r.slowTurns)), width-1)
		// The context is 0 if unknown, and the ramp then starts at once.
		unscaled = r.mix * (1 - min(max((float64(pair)-low)/max(high-low, 0.001), 0), 1))
	}
	return math.Pow(r.base, -2*float64(pair)/width) * (r.scale*(1-unscaled) + unscaled)
}

func lowerRoPE(t *translator, n *node) *graph.Tensor {
	x, positions, r := t.floats(n.sources[0]), t.indices(n.sources[1]), rotationOf(n)
	size := x.Shape()[0].Max()
	switch {
	case r.mode != modePairs && r.mode != modeHalves:
		return t.fail(unsupported("mode %d, with several positions for a token,", r.mode))
	case t.failed() || r.width < 2 || r.width%2 != 0 || r.offset < 0 || r.offset+r.width > size:
		return t.fail(fmt.Errorf("cannot rotate %d elements from %d in a head of %d", r.width, r.offset, size))
	}
	frequencies := t.vector(r.width/2, r.frequency)
	if factors := n.sources[2]; factors != nil {
		frequencies = t.divided(frequencies, factors)
	}
	rotated := t.stack(3, x.Shape()[3].Max(), func(i int64) *graph.Tensor {
		return x.Slice(3, i, 1).Slice(0, r.offset, size-r.offset).RoPE(positions, frequencies, r.mode == modeHalves)
	})
	if r.magnitude != 1 {
		rotated = rotated.Mul(t.vector(size-r.offset, func(i int64) float64 {
			if i < r.width {
				return r.magnitude
			}
			return 1
		}))
	}
	if r.offset > 0 {
		return x.Slice(0, 0, r.offset).Concat(rotated, 0)
	}
	return rotated
}

// divided is frequencies over the first of the factors.
func (t *translator) divided(frequencies *graph.Tensor, factors *tensor) *graph.Tensor {
	by := t.floats(factors)
	divide := func() *graph.Tensor { return frequencies.Div(by.Slice(0, 0, frequencies.Shape()[0].Max())) }
	if factors.root.state {
		return divide()
	}
	return t.once(recipe{op: graph.OpDiv, x: frequencies, y: by}, divide)
}
