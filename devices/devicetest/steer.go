package devicetest

import (
	"math"
	"math/rand/v2"

	"github.com/weft/weft/graph"
)

func defineSteer(n *graph.Node, out array, in []array) {
	logits, start, tokens := in[graph.SteerLogits], n.Attrs().Start, out.extents[0]
	copy(out.at, logits.at)
	for i := range in[graph.SteerPlaces].extents[1] {
		token, row := in[graph.SteerPlaces].integer(2*i)-start, in[graph.SteerPlaces].integer(2*i+1)
		if token < 0 || token >= tokens || row < 0 || row >= out.extents[1] {
			continue
		}
		logit, change, penalise := logits.row(row)[token], in[graph.SteerChanges].row(i), mul
		if logit.value > 0 {
			penalise = div
		}
		out.row(row)[token] = add(penalise(logit, change[0]), change[1])
	}
	for i := range out.extents.Elements() {
		mask, token := in[graph.SteerMaskOfRow].integer(i/tokens), start+i%tokens
		if mask >= 0 && int64(in[graph.SteerMasks].row(mask)[token/32].value)>>(token%32)&1 == 0 {
			out.at[i] = number{value: math.Inf(-1)}
		}
	}
}

// masks makes words that allow nothing, everything, or tokens at random.
func (s *scenario) masks(dims ...graph.Dim) *graph.Tensor {
	return s.input(graph.I32, eachInt(func(rng *rand.Rand, _, _ int) int32 {
		return []int32{0, -1, int32(rng.Uint32()), int32(rng.Uint32())}[rng.IntN(4)]
	}), dims...)
}

func steerScenarios() []*scenario {
	return []*scenario{steering("steer/whole_words", 256, 0), steering("steer/ragged", 4133, 0), steering("steer/shard", 45, 96)}
}

// steering has runs without masks, without edits and without rows. Some edits
// miss the logits, and one is made twice.
func steering(name string, tokens, start int32) *scenario {
	return newScenario(name, func(s *scenario) {
		masks := []int64{2, 0, 3, 0, 1}
		rows, maskCount, edits := s.param(4, 4, 1, 3, 2, 0), s.param(3, masks...), s.param(41, 41, 20, 0, 0, 5)
		maskOfRow := eachInt(func(_ *rand.Rand, run, row int) int32 { return int32((row+1)%int(masks[run]+1)) - 1 })
		missing := []int32{start - 1, 0, start + tokens, 0, start, -1, start, 4, math.MinInt32, math.MaxInt32, start, 0, start + tokens - 1, 0}
		places := eachInt(func(rng *rand.Rand, _, i int) int32 {
			switch {
			case i < len(missing):
				return missing[i]
			case i < len(missing)+2:
				return missing[i-2]
			case i%2 == 0:
				return start + int32(i/2)*(tokens/42)
			}
			return rng.Int32N(4)
		})
		changes := eachFloat(func(_ *rand.Rand, edit, column int) float32 { return 1.5 + float32(edit/2) - 4*float32(column) })
		s.out(s.floats(graph.Dim(tokens+3), rows).Slice(0, 1, int64(tokens)).Steer(graph.Steering{
			Masks: s.masks(graph.Dim((start+tokens)/32+1), maskCount), MaskOfRow: s.input(graph.I32, maskOfRow, rows),
			Places: s.input(graph.I32, places, 2, edits), Changes: s.input(graph.F32, changes, 2, edits), Start: int64(start),
		}))
	})
}
