package devicetest

import "github.com/weft/weft/graph"

// fusedScenarios reach what a GPU keeps for the usual head sizes, and for experts.
func fusedScenarios() []*scenario {
	steps := [][]int{{5, 70, 1}, {1}, {9, 0, 3}}
	return []*scenario{
		attending{size: 256, heads: 2, kvHeads: 1, quantized: true, steps: steps}.scenario("attention/q8_0/size_256"),
		attending{size: 64, heads: 3, kvHeads: 1, bidirectional: true, steps: steps}.rotating("attention/rotated/bidirectional", 32, true),
		attending{size: 64, heads: 2, kvHeads: 2, quantized: true, steps: steps}.rotating("attention/rotated/q8_0", 12, false),
		attending{size: 128, heads: 2, kvHeads: 1, quantized: true, bidirectional: true, shuffled: true, steps: steps}.
			rotating("attention/rotated/q8_0_bidirectional", 48, true),
		newScenario("chain/normalised_experts", func(s *scenario) {
			rows := s.param(11, 2, 11)
			x, chosen := s.floats(64, 2, rows).RMSNorm(s.weight(graph.F32, 64), 1e-5), s.indices(3, 4, rows).Slice(0, 1, 2)
			first := s.MatMulExperts(s.weight(graph.MXFP4, 64, 19, 3), x, chosen)
			s.out(first.Add(s.floats(19, 2, rows)), s.MatMulExperts(s.weight(graph.MXFP4, 64, 9, 3).Slice(1, 1, 7), x, chosen),
				s.MatMulExperts(s.weight(graph.MXFP4, 64, 8, 5), x, s.indices(5, 2, rows)))
		}),
	}
}

// rotating applies RoPE to so many pairs of the queries and the keys.
func (a attending) rotating(name string, pairs graph.Dim, halves bool) *scenario {
	return newScenario(name, func(s *scenario) {
		op, rows := a.declare(s)
		frequencies := s.frequencies(pairs)
		op.Queries = s.floats(a.size, a.heads, rows).RoPE(op.Positions, frequencies, halves)
		op.Keys, op.Values = s.floats(a.size, a.kvHeads, rows).RoPE(op.Positions, frequencies, halves), s.floats(a.size, a.kvHeads, rows)
		s.out(s.Attention(op))
	})
}
