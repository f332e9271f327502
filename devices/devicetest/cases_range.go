package devicetest

import (
	"math/rand/v2"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/quant"
)

// rangeScenarios multiply by weights that their type holds and f16 does not.
func rangeScenarios() (all []*scenario) {
	for _, c := range []struct {
		t            graph.Type
		small, great float32
	}{
		{graph.MXFP4, 1e-20, 1e20}, {graph.F8_E4M3, 1e-20, 1e20}, {graph.Q8_0, 1e-5, 1e6}, {graph.Q4_K, 1e-4, 1e6}, {graph.IQ2_XXS, 1e-5, 1e6},
	} {
		all = append(all, newScenario("matmul/"+c.t.String()+"/beyond_f16", func(s *scenario) {
			const k = 1280
			rows := s.param(10, 10, 1)
			w := s.Weight(s.leaf(unevenRows(c.t, c.small, c.great)), nil, c.t, k, 20, 2)
			// The first three rows of a matrix are each of one magnitude.
			s.out(s.MatMul(w.Slice(2, 0, 1).Slice(1, 0, 3), s.exact(k, rows)), s.MatMulExperts(w, s.exact(k, 1, rows), s.indices(2, 1, rows)))
		}))
	}
	return all
}

// unevenRows fills rows in turn with small, great and ordinary values, with small
// values around one great block, and with zeros around one small block.
func unevenRows(t graph.Type, small, great float32) fill {
	kinds := [][2]float32{{small, small}, {great, great}, {1, 1}, {small, great}, {0, small}}
	return func(rng *rand.Rand, _ int, e graph.Extents) []byte {
		data, size, blocks := make([]byte, e.Bytes(t)), t.BlockBytes(), e[0]/t.BlockLen()
		for row := range e.Rows() {
			kind, own := kinds[row%int64(len(kinds))], data[row*blocks*size:][:blocks*size]
			if kind[0] != 0 {
				quant.Random(t, own, rng, kind[0])
			}
			quant.Random(t, own[rng.Int64N(blocks)*size:][:size], rng, kind[1])
		}
		return data
	}
}
