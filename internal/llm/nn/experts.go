package nn

import "github.com/weft/weft/graph"

// Experts is many gated feed-forward layers, of which a router chooses a few for each row.
type Experts struct {
	Count, Used int64
	Inner       int64 // the width inside each
	Gate        Gate
	// Normalise makes the chosen experts' weights sum to 1. Without it they are
	// shares among all the experts.
	Normalise bool
}

// Experts routes each row of x by a softmax, and mixes what its experts make of it.
func (s Scope) Experts(e Experts, x *graph.Tensor) *graph.Tensor {
	scores := s.RouterScores(x, e.Count)
	chosen := s.Name("chosen", scores.TopK(e.Used))
	if e.Normalise {
		return s.Mixture(e, x, chosen, scores.Gather(chosen).Softmax())
	}
	return s.Mixture(e, x, chosen, scores.Softmax().Gather(chosen))
}

// RouterScores is the logits [experts, rows] of the module ffn_gate_inp.
func (s Scope) RouterScores(x *graph.Tensor, experts int64) *graph.Tensor {
	scores := s.Builder.MatMul(s.Weight("ffn_gate_inp.weight", Exact, width(x), experts), x)
	if bias := s.OptionalWeight("ffn_gate_inp.bias", Bias, experts); bias != nil {
		return scores.Add(bias)
	}
	return scores
}

// Mixture passes each row of x through the experts that were chosen for it, and sums
// the results with the weights. Both are [used, rows].
func (s Scope) Mixture(e Experts, x, chosen, weights *graph.Tensor) *graph.Tensor {
	outer := width(x)
	x = x.Reshape(graph.Dim(outer), 1, x.Shape()[1])
	h := s.parts("ffn_gate_up_exps", ".weight", Matrix, func(rows int64) []int64 { return []int64{outer, rows, e.Count} },
		[]Part{{"ffn_gate_exps", e.Inner}, {"ffn_up_exps", e.Inner}})
	gate, up := s.Builder.MatMulExperts(h[0], x, chosen), s.Builder.MatMulExperts(h[1], x, chosen)
	inner := e.Gate(s.scaleExperts("ffn_gate_exps", gate, chosen, e.Count), s.scaleExperts("ffn_up_exps", up, chosen, e.Count))
	down := s.Builder.MatMulExperts(s.Weight("ffn_down_exps.weight", Matrix, e.Inner, outer, e.Count), inner, chosen)
	return s.scaleExperts("ffn_down_exps", down, chosen, e.Count).Mix(weights)
}

// scaleExperts applies the factor that a stack of NVFP4 matrices has for each.
func (s Scope) scaleExperts(module string, y, chosen *graph.Tensor, experts int64) *graph.Tensor {
	if scales := s.OptionalWeight(module+".scale", Exact, 1, experts); scales != nil {
		return y.Mul(scales.GetRows(chosen))
	}
	return y
}
