package nn

import (
	"math"
	"slices"

	"github.com/weft/weft/graph"
)

// Rope describes the rotary position encoding. Pair i of a head turns by
// position · Base^(−2i/Dims) / Divisors[i].
type Rope struct {
	Dims int64
	Base float32
	// Interleaved pairs neighbours, rather than value i with value i + Dims/2.
	Interleaved bool
	// Skip is how many values of a head come before those that rotate. It is even, and needs Interleaved.
	Skip int64
	// Divisors stretch the wavelengths for long contexts, and may be nil.
	Divisors []float32
	// LongDivisors, if not nil, replace them in a context longer than ShortContext.
	LongDivisors []float32
	ShortContext int64
	// Gain, if not 0, multiplies the rotated values of queries and keys. Attend applies it.
	Gain float32
}

// Frequencies is how far each pair turns per position, in a context of the given length.
func (r Rope) Frequencies(context int64) []float32 {
	divisors := r.Divisors
	if r.LongDivisors != nil && context > r.ShortContext {
		divisors = r.LongDivisors
	}
	frequencies := make([]float32, max(r.Dims/2, 1))
	for i := range frequencies {
		f := r.Unscaled(i)
		if i < len(divisors) {
			f /= float64(divisors[i])
		}
		frequencies[i] = float32(f)
	}
	return frequencies
}

// Unscaled is a pair's frequency before its divisor.
func (r Rope) Unscaled(pair int) float64 {
	return math.Pow(float64(r.Base), -2*float64(pair)/float64(r.Dims))
}

// Rotate turns r.Dims values of each head by its row's position.
func (s Scope) Rotate(r Rope, x *graph.Tensor) *graph.Tensor {
	if images := s.Limits.Images; images != nil && images.Axes != nil {
		positions := func(a Axis) *graph.Tensor { return s.input(axisInput(a), s.Tokens.Shape()[0]) }
		return s.rotateByAxes(x, r.Frequencies(int64(s.Limits.Context)), images.Axes, !r.Interleaved, positions)
	}
	return s.turn(r, x, s.Positions, 1)
}

// Unrotate undoes Rotate.
func (s Scope) Unrotate(r Rope, x *graph.Tensor) *graph.Tensor { return s.turn(r, x, s.Positions, -1) }

// turn gives the pairs that are skipped the frequency 0, which spares a slice and a concat.
func (s Scope) turn(r Rope, x, positions *graph.Tensor, direction float32) *graph.Tensor {
	frequencies := make([]float32, r.Skip/2)
	for _, f := range r.Frequencies(int64(s.Limits.Context)) {
		frequencies = append(frequencies, direction*f)
	}
	return x.RoPE(positions, s.Constant("rope_frequencies", frequencies...), !r.Interleaved)
}

// amplify applies a rope's gain, for the keys too, to the queries and the scale of
// their scores. It costs no op if whole heads rotate.
func (s Scope) amplify(r Rope, q *graph.Tensor, scale float32) (*graph.Tensor, float32) {
	switch gain := r.Gain * r.Gain; {
	case gain == 0 || gain == 1:
		return q, scale
	case r.Dims >= width(q):
		return q, scale * gain
	default:
		gains := slices.Concat(slices.Repeat([]float32{gain}, int(r.Dims)), slices.Repeat([]float32{1}, int(width(q)-r.Dims)))
		return q.Mul(s.Constant("rope_gains", gains...)), scale
	}
}
