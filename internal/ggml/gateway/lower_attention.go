package gateway

import (
	"math"
	"math/bits"

	"github.com/weft/weft/graph"
)

// lowerAttention uses weft's fused operation where that serves, and else spells
// attention out for some of the rows at a time.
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
	if values.Type().Quantized() {
		values = values.Copy(graph.F32)
	}
	columns := values.Transpose().Copy(values.Type())
	return t.inParts(2, q[1].Max(), t.partSize/(k[1]*q[2]*q[3]).Max(), func(start, count int64) *graph.Tensor {
		scores, scale := t.b.MatMul(keys, queries.Slice(1, start, count)), scale
		if softCap != 0 {
			scores, scale = scores.Scale(scale/softCap, 0).Tanh(), softCap
		}
		var bias *graph.Tensor
		if mask != nil {
			bias = t.floats(mask).Slice(1, start, count)
		}
		return t.b.MatMul(columns, t.softmax(scores, scale, bias, maxBias, sinks)).Permute(0, 2, 1).Copy(graph.F32)
	})
}

// fitMask drops a mask's padding rows, and repeats it for the scores' shape.
func (t *translator) fitMask(mask *graph.Tensor, scores graph.Shape) *graph.Tensor {
	if mask.Shape()[1] != scores[1] {
		mask = mask.Slice(1, 0, scores[1].Max())
	}
	return t.broadcast(mask, scores)
}

func lowerSoftmax(t *translator, n *node) *graph.Tensor {
	var mask *graph.Tensor
	if n.sources[1] != nil {
		mask = t.floats(n.sources[1])
	}
	return t.softmax(t.floats(n.sources[0]), n.Float(0), mask, n.Float(1), n.sources[2])
}

// softmax weighs scores [slots, rows, heads, batch]. With a maxBias, each head
// scales the mask by its ALiBi slope. A sink is a head's score for no slot.
func (t *translator) softmax(scores *graph.Tensor, scale float32, mask *graph.Tensor, maxBias float32, sinks *tensor) *graph.Tensor {
	shape := scores.Shape()
	if scale != 1 {
		scores = scores.Scale(scale, 0)
	}
	if mask != nil {
		bias := t.fitMask(mask, shape)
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
