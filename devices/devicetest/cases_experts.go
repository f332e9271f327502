package devicetest

import (
	"math/rand/v2"

	"github.com/weft/weft/graph"
)

func expertScenarios() []*scenario {
	var all []*scenario
	for _, t := range weightTypes() {
		add := func(name string, build func(s *scenario)) {
			all = append(all, newScenario("matmul_experts/"+t.String()+"/"+name, build))
		}
		odd := rowLength(t, 130)
		add("whole_tiles", func(s *scenario) {
			rows := s.param(12, 1, 2, 12, 0)
			w, chosen := s.weight(t, 256, 32, 6), s.indices(6, 3, rows)
			s.out(s.MatMulExperts(w, s.exact(256, 1, rows), chosen), s.MatMulExperts(w, s.uneven(256, 3, rows), chosen))
		})
		add("ragged", func(s *scenario) {
			rows := s.param(7, 7, 1)
			x, chosen := s.floats(odd+3, 4, rows).Slice(0, 1, int64(odd)).Slice(1, 1, 2), s.indices(3, 5, rows).Slice(0, 2, 2)
			s.out(s.MatMulExperts(s.weight(t, odd, 19, 3), x, chosen),
				s.MatMulExperts(s.weight(t, odd, 24, 4).Slice(1, 3, 17).Slice(2, 1, 3), x, chosen),
				s.MatMulExperts(s.weight(t, odd, 17), s.exact(odd, 1, rows), s.indices(1, 1, rows)))
		})
	}
	for _, t := range []graph.Type{graph.F16, graph.Q4_0, graph.Q4_K} {
		all = append(all, newScenario("matmul_experts/"+t.String()+"/crowded", func(s *scenario) {
			rows := s.param(150, 150, 40)
			chosen := s.input(graph.I32, eachInt(func(rng *rand.Rand, _, _ int) int32 { return min(rng.Int32N(30), 2) }), 2, rows)
			s.out(s.MatMulExperts(s.weight(t, 256, 176, 4), s.exact(256, 1, rows), chosen))
		}), newScenario("chain/"+t.String()+"/experts", func(s *scenario) {
			rows, stack := s.param(9, 1, 9, 0), func(n graph.Dim) *graph.Tensor { return s.Weight(s.leaf(noise(t, 1.0/16)), nil, t, 256, n, 4) }
			x, chosen := s.floats(256, 1, rows), s.indices(4, 2, rows)
			hidden := s.MatMulExperts(stack(256), x, chosen).SwiGLU(s.MatMulExperts(stack(256), x, chosen))
			s.out(s.MatMulExperts(stack(40), hidden, chosen).Mix(s.floats(2, rows)), hidden)
		}), newScenario("chain/"+t.String()+"/paged_experts", func(s *scenario) {
			stack := func(n graph.Dim, kept int64) *graph.Tensor {
				return s.PagedWeight(s.leaf(noise(t, 1.0/16)), nil, t, kept, 256, n, 40)
			}
			rows := s.param(30, 1, 30, 0, 2, 1)
			x, chosen := s.floats(256, 1, rows), s.indices(40, 3, rows)
			hidden := s.MatMulExperts(stack(256, 20), x, chosen).SwiGLU(s.MatMulExperts(stack(256, 7), x, chosen))
			s.out(s.MatMulExperts(stack(40, 1), hidden, chosen), hidden)
		}))
	}
	return append(all, newScenario("mix", func(s *scenario) {
		rows := s.param(5, 5, 0, 1)
		s.out(s.floats(128, 8, rows).Mix(s.floats(8, rows)), s.floats(1, 1).Mix(s.floats(1)), s.floats(2101, 2, 3).Mix(s.floats(2, 3)),
			s.floats(40, rows, 3).Slice(0, 1, 37).Permute(0, 2, 1).Mix(s.floats(5, rows).Slice(0, 2, 3)))
	}))
}
