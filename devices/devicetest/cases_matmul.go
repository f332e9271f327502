package devicetest

import (
	"math/rand/v2"
	"slices"

	"github.com/weft/weft/graph"
)

func weightTypes() []graph.Type {
	return slices.DeleteFunc(graph.Types(), func(t graph.Type) bool { return t == graph.I32 })
}

// exact makes activations that 8 bits hold without loss, so that the tolerance
// shrinks until one wrong bit of one weight shows.
func (s *scenario) exact(dims ...graph.Dim) *graph.Tensor {
	return s.input(graph.F32, eachFloat(func(rng *rand.Rand, row, column int) float32 {
		steps := rng.IntN(253) - 126
		if column%32 == (row+column/32)%32 {
			steps = 127 - 254*rng.IntN(2)
		}
		return float32(steps) / float32(int(64)<<((row+column/256)%2))
	}), dims...)
}

// uneven makes activations whose blocks differ in size, and some are all zero.
func (s *scenario) uneven(dims ...graph.Dim) *graph.Tensor {
	return s.input(graph.F32, eachFloat(func(rng *rand.Rand, row, column int) float32 {
		if row%5 == 4 && column < 256 {
			return 0
		}
		return (rng.Float32() - 0.4) * float32(1+(row+column/32)%3)
	}), dims...)
}

func matMulScenarios() []*scenario {
	var all []*scenario
	for _, t := range weightTypes() {
		add := func(name string, build func(s *scenario)) {
			all = append(all, newScenario("matmul/"+t.String()+"/"+name, build))
		}
		block, odd := graph.Dim(t.BlockLen()), rowLength(t, 130)
		add("few_rows", func(s *scenario) {
			rows := s.param(9, 1, 2, 3, 4, 5, 6, 7, 8, 9, 0)
			s.out(s.MatMul(s.weight(t, rowLength(t, 600), 19), s.exact(rowLength(t, 600), rows)),
				s.MatMul(s.weight(t, 512, 32), s.uneven(512, rows)))
		})
		add("many_rows", func(s *scenario) {
			s.out(s.MatMul(s.weight(t, odd, 70), s.exact(odd, s.param(150, 147, 16, 33, 1))))
		})
		add("whole_tiles", func(s *scenario) {
			s.out(s.MatMul(s.weight(t, 512, 144), s.uneven(512, s.param(64, 64, 1, 13))))
		})
		add("short_and_long", func(s *scenario) {
			rows, long := s.param(18, 1, 18), rowLength(t, 4400)
			s.out(s.MatMul(s.weight(t, block, 1), s.floats(block, rows)), s.MatMul(s.weight(t, long, 5), s.exact(long, rows)))
		})
		add("batched", func(s *scenario) {
			x := s.uneven(odd, s.param(12, 12, 1, 3), 4, 2)
			s.out(s.MatMul(s.weight(t, odd, 9), x), s.MatMul(s.weight(t, odd, 8, 2), x), s.MatMul(s.weight(t, odd, 3, 4, 2), x))
		})
		add("views", func(s *scenario) {
			w, rows := s.weight(t, odd+block, 24), s.param(20, 20, 1)
			x, wide := s.floats(odd+3, rows).Slice(0, 1, int64(odd)), s.floats(odd+block, rows)
			s.out(s.MatMul(w.Slice(0, int64(block), int64(odd)), x), s.MatMul(w.Slice(1, 3, 17), wide), s.MatMul(w, wide))
		})
		add("shared_with_get_rows", func(s *scenario) {
			w, rows := s.weight(t, 256, 48), s.param(11, 11, 1)
			s.out(w.GetRows(s.indices(48, rows)), s.MatMul(w, s.floats(256, rows)))
		})
		add("input_as_weight", func(s *scenario) {
			w := s.input(t, noise(t, 1), odd, s.param(21, 21, 6, 0))
			s.out(s.MatMul(w, s.floats(odd, s.param(17, 2, 17, 1))))
		})
		add("state_as_weight", func(s *scenario) {
			w, x := s.state(t, 256, 16), s.floats(256, 3)
			s.out(s.MatMul(w, x))
			if !t.Quantized() {
				s.out(s.MatMul(w.SetRows(s.floats(256, 4), s.indices(16, 4)), x))
			}
		})
	}
	return append(all, newScenario("matmul/f32/varying_length", func(s *scenario) {
		k := s.param(70, 70, 33, 1)
		s.out(s.MatMul(s.floats(k, 5, 2), s.floats(k, 20, 2)), s.MatMul(s.floats(9, k).Transpose(), s.floats(k, 2)))
	}))
}

// chainScenarios holds the runs of nodes that a device may fuse, with and
// without another reader of the values between them.
func chainScenarios() []*scenario {
	var all []*scenario
	for _, t := range []graph.Type{graph.F32, graph.F16, graph.Q4_0, graph.Q8_0, graph.Q4_K, graph.Q6_K} {
		for _, name := range []string{"private", "shared"} {
			all = append(all, newScenario("chain/"+t.String()+"/"+name, func(s *scenario) {
				rows := s.param(20, 1, 20, 3, 0)
				x := s.floats(256, rows).Add(s.floats(256, rows))
				h := x.RMSNorm(s.weight(graph.F32, 256), 1e-5)
				gate, up := s.MatMul(s.matrix(t, 48), h), s.MatMul(s.matrix(t, 48), h)
				gated := gate.SwiGLU(up)
				hidden := s.floats(256, rows).SwiGLU(s.floats(256, rows))
				down := s.MatMul(s.matrix(t, 40), hidden)
				residual := s.floats(40, rows).Add(down)
				biased := s.MatMul(s.matrix(t, 24), h).Add(s.weight(graph.F32, 24))
				s.out(gated, residual, biased.GELU())
				if name == "shared" {
					s.out(x, h, gate, up, hidden, down, biased)
				}
			}))
		}
	}
	return append(all, newScenario("chain/attention_layer", attentionLayer))
}

// matrix is a weight with rows of 256, whose products are about as large as its operand.
func (s *scenario) matrix(t graph.Type, n graph.Dim) *graph.Tensor {
	return s.Weight(s.leaf(noise(t, 1.0/16)), nil, t, 256, n)
}

func largeScenarios() []*scenario {
	var all []*scenario
	for _, t := range weightTypes() {
		all = append(all, newScenario("large/matmul/"+t.String()+"/vector", func(s *scenario) {
			rows := s.param(8, 1, 2, 8)
			s.out(s.MatMul(s.weight(t, 4096, 1030), s.exact(4096, rows)), s.MatMul(s.weight(t, 14336, 136), s.exact(14336, rows)),
				s.MatMul(s.weight(t, 256, 20011), s.uneven(256, rows)))
		}), newScenario("large/matmul/"+t.String()+"/matrix", func(s *scenario) {
			rows := s.param(520, 512, 40, 259)
			s.out(s.MatMul(s.weight(t, 2304, 264), s.exact(2304, rows)), s.MatMul(s.weight(t, 256, 2048), s.uneven(256, rows)))
		}))
	}
	return append(all,
		newScenario("large/rows", func(s *scenario) {
			logits, tall := s.floats(151936, 3), s.floats(8, 70001)
			s.out(logits.Argmax(), logits.TopK(64), logits.TopK(graph.MaxTopK), logits.LogSumExp(), logits.Softmax(),
				tall.RMSNorm(nil, 1e-5), tall.Add(tall), tall.Sum(), tall.GetRows(s.indices(70001, 70001)),
				s.MatMul(s.weight(graph.F32, 8, 3), tall))
		}),
		attending{size: 128, heads: 32, kvHeads: 8, steps: [][]int{{512}, {1}, {100, 70}, {1, 1}}}.scenario("large/attention/wide"),
		attending{size: 128, heads: 2, kvHeads: 1, steps: [][]int{{2048}, {1100}, {1}, {1, 1}, {9}}}.scenario("large/attention/long"),
		attending{size: 512, heads: 16, kvHeads: 2, steps: [][]int{{300}, {1}, {1, 1}}}.scenario("large/attention/size_512"),
		attending{size: 576, latent: 512, heads: 128, kvHeads: 1, steps: [][]int{{140}, {1}}}.scenario("large/attention/latent"),
		newScenario("large/indexer", sparse{size: 32, heads: 4, ratio: 1, count: 512, cache: graph.F16, steps: [][]int{{4200}, {1}}}.indexer),
		attending{size: 64, heads: 6, kvHeads: 2, window: 1000, steps: [][]int{{2048}, {1}, {300}}}.scenario("large/attention/window"))
}
