package gateway

import (
	"fmt"
	"math"
	"slices"

	"github.com/weft/weft/graph"
)

// rotation is the parameters of ggml's ROPE.
type rotation struct {
	width, offset int64 // of the rotated part of a head
	mode          int32
	base, scale   float64
	// YaRN mixes in unscaled frequencies, by how often each turns in the context
	// that the model was trained with.
	context, mix, fastTurns, slowTurns float64
	magnitude                          float64
	// A token of an image has four positions, and each turns a section of the pairs.
	sections [4]int64
}

const (
	modePairs  = 0
	modeHalves = 2
	// These have sections, and pair the halves too.
	modeSections    = 8
	modeVision      = 24 // the width counts pairs, and each section starts again at the first frequency
	modeInterleaved = 40
)

func rotationOf(n *node) rotation {
	float := func(i int) float64 { return float64(n.Float(i)) }
	r := rotation{
		width: int64(n.Params[1]), mode: n.Params[2], context: float64(n.Params[4]), offset: int64(n.Params[15]),
		base: float(5), scale: float(6), mix: float(7), magnitude: float(8), fastTurns: float(9), slowTurns: float(10),
	}
	for i := range r.sections {
		r.sections[i] = max(int64(n.Params[11+i]), 0)
	}
	if r.mix != 0 {
		r.magnitude *= 1 - 0.1*math.Log(r.scale)
	}
	return r
}

// section says which of a token's positions turns a pair, and the pair's place in the series of frequencies.
func (r rotation) section(pair int64) (section, term int64) {
	total := r.sections[0] + r.sections[1] + r.sections[2] + r.sections[3]
	if r.mode&modeSections == 0 || total == 0 {
		return 0, pair
	}
	place := pair % total
	if r.mode == modeInterleaved {
		if place < 3*r.sections[place%3] {
			return place % 3, pair
		}
		return 3, pair
	}
	for ; place >= r.sections[section]; section++ {
		place -= r.sections[section]
	}
	if r.mode == modeVision {
		return section, place
	}
	return section, pair
}

func (r rotation) frequency(pair, term int64) float64 {
	width, unscaled := float64(r.width), 0.0
	if r.mix != 0 {
		pairWith := func(turns float64) float64 {
			return width * math.Log(r.context/(2*math.Pi*turns)) / (2 * math.Log(r.base))
		}
		low, high := max(math.Floor(pairWith(r.fastTurns)), 0), min(math.Ceil(pairWith(r.slowTurns)), width-1)
		// The context is 0 if unknown, and the ramp then starts at once.
		unscaled = r.mix * (1 - min(max((float64(pair)-low)/max(high-low, 0.001), 0), 1))
	}
	return math.Pow(r.base, -2*float64(term)/width) * (r.scale*(1-unscaled) + unscaled)
}

func lowerRoPE(t *translator, n *node) *graph.Tensor {
	x, r := t.floats(n.sources[0]), rotationOf(n)
	size, width := x.Shape()[0].Max(), r.width
	if r.mode == modeVision {
		width *= 2
	}
	switch {
	case !slices.Contains([]int32{modePairs, modeHalves, modeSections, modeVision, modeInterleaved}, r.mode):
		return t.fail(unsupported("mode %d", r.mode))
	case t.failed() || width < 2 || width%2 != 0 || r.offset < 0 || r.offset+width > size:
		return t.fail(fmt.Errorf("cannot rotate %d elements from %d in a head of %d", width, r.offset, size))
	}
	turns := t.turns(n, r, width/2)
	rotated := t.stack(3, x.Shape()[3].Max(), func(i int64) *graph.Tensor {
		heads := x.Slice(3, i, 1).Slice(0, r.offset, size-r.offset)
		for _, turn := range turns {
			heads = heads.RoPE(turn.positions, turn.frequencies, r.mode != modePairs)
		}
		return heads
	})
	if r.magnitude != 1 {
		rotated = rotated.Mul(t.vector(size-r.offset, func(i int64) float64 {
			if i < width {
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

// turn rotates one section's pairs. The other pairs have the frequency 0, and so stay as they are.
type turn struct{ positions, frequencies *graph.Tensor }

func (t *translator) turns(n *node, r rotation, pairs int64) (turns []turn) {
	direction, tokens := 1.0, int64(n.Shape[2])
	if n.function == "ROPE_BACK" {
		direction = -1
	}
	for section := range int64(len(r.sections)) {
		if section > 0 && r.mode&modeSections == 0 {
			break
		}
		used := false
		frequencies := t.vector(pairs, func(pair int64) float64 {
			own, term := r.section(pair)
			if own != section {
				return 0
			}
			used = true
			return direction * r.frequency(pair, term)
		})
		if factors := n.sources[2]; factors != nil {
			frequencies = t.divided(frequencies, factors)
		}
		if used {
			turns = append(turns, turn{t.positions(n.sources[1], section*tokens, tokens), frequencies})
		}
	}
	return turns
}

// positions is one view for all layers, so that a device computes their angles once.
func (t *translator) positions(all *tensor, start, count int64) *graph.Tensor {
	x := t.indices(all)
	if start == 0 && x.Shape()[0].Max() == count {
		return x
	}
	r := recipe{op: graph.OpSlice, x: x, offset: start, shape: graph.Shape{graph.Dim(count)}}
	return t.once(r, func() *graph.Tensor { return x.Slice(0, start, count) })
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
