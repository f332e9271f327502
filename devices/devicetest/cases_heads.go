package devicetest

import "github.com/weft/weft/graph"

// headScenarios has operations on tensors of [size, heads or experts, rows].
func headScenarios() []*scenario {
	all := []*scenario{
		newScenario("get_rows/index_matrix", func(s *scenario) {
			chosen := s.indices(7, 4, s.param(6, 5, 1, 0))
			s.out(s.weight(graph.F32, 37, 7).GetRows(chosen), s.weight(graph.Q8_0, 64, 7).GetRows(chosen.Slice(0, 1, 2)))
		}),
		newScenario("concat/within_heads", func(s *scenario) {
			rows := s.param(6, 5, 1, 0)
			s.out(s.floats(64, 3, rows).Concat(s.floats(48, 3, rows).Slice(0, 32, 16), 0))
		}),
	}
	for _, t := range []graph.Type{graph.F16, graph.Q5_0, graph.Q8_0, graph.Q2_0} {
		all = append(all, newScenario("matmul/matrix_for_each_head/"+t.String(), func(s *scenario) {
			rows := s.param(40, 37, 1, 3, 0)
			x := s.floats(96, 4, rows).Slice(0, 0, 64).Permute(0, 2, 1)
			s.out(s.MatMul(s.weight(t, 64, 32, 4), x), s.MatMul(s.weight(t, 64, 5, 2), x).Add(s.floats(5, rows, 4)))
		}))
	}
	return all
}
