package nn

import "github.com/weft/weft/graph"

// Experts is many feed-forward layers, of which a router chooses a few for each row.
type Experts struct {
	Count, Used int64
	Inner       int64 // the width inside each
	Gate        Gate
	// Activation, if not nil, replaces Gate in experts that have no gate matrix.
	Activation func(up *graph.Tensor) *graph.Tensor
	// Shared, if not 0, is the width inside one more expert, which every row uses.
	Shared int64

	// Score, if not nil, turns the router's logits into the experts' weights. The choice
	// is then by those, plus exp_probs_b.bias if the layer has it, and within Groups.
	// Otherwise the choice is by the logits alone, and the weights are their softmax.
	Score  func(logits *graph.Tensor) *graph.Tensor
	Groups Groups
	// Normalise makes the chosen experts' weights sum to 1.
	Normalise bool
	Scale     float32 // if not 0, multiplies the weights last
}

// Groups limits a row to the experts of the Used best of Count equal groups. A group
// scores the sum of its Best highest scores. The zero value sets no limit.
type Groups struct{ Count, Used, Best int64 }

// Experts routes each row of x, and mixes what its experts make of it.
func (s Scope) Experts(e Experts, x *graph.Tensor) *graph.Tensor {
	chosen, weights := s.Route(e, x)
	y := s.Mixture(e, x, chosen, weights)
	if e.Shared == 0 {
		return y
	}
	return y.Add(s.SharedExpert(e, x))
}

// Route chooses experts for each row of x, and weighs them. Both are [used, rows].
func (s Scope) Route(e Experts, x *graph.Tensor) (chosen, weights *graph.Tensor) {
	logits := s.RouterScores(x, e.Count)
	if e.Score == nil {
		if chosen = s.Name("chosen", logits.TopK(e.Used)); e.Normalise {
			return chosen, e.scale(logits.Gather(chosen).Softmax())
		}
		return chosen, e.scale(logits.Softmax().Gather(chosen))
	}
	scores := e.Score(logits)
	biased := scores
	if bias := s.OptionalWeight("exp_probs_b.bias", Bias, e.Count); bias != nil {
		biased = scores.Add(bias)
	}
	chosen = s.Name("chosen", e.Groups.limit(biased).TopK(e.Used))
	return chosen, e.Weigh(scores, chosen)
}

// Weigh gives the chosen experts' weights, from the result of e.Score.
func (e Experts) Weigh(scores, chosen *graph.Tensor) *graph.Tensor {
	weights := scores.Gather(chosen)
	if e.Normalise {
		weights = weights.Div(weights.Sum().Scale(1, 1e-20)) // scores can all round to 0
	}
	return e.scale(weights)
}

func (e Experts) scale(weights *graph.Tensor) *graph.Tensor {
	if e.Scale == 0 || e.Scale == 1 {
		return weights
	}
	return weights.Scale(e.Scale, 0)
}

// limit sinks the scores of the groups that are worse than the last one to be used.
func (g Groups) limit(scores *graph.Tensor) *graph.Tensor {
	if g.Used >= g.Count {
		return scores
	}
	count, rows := graph.Dim(g.Count), scores.Shape()[1]
	grouped := Heads(scores, g.Count)
	totals := grouped.Gather(grouped.TopK(g.Best)).Sum().Reshape(count, rows)
	last := totals.Gather(totals.TopK(g.Used)).Slice(0, g.Used-1, 1)
	penalties := last.Sub(totals).Step().Scale(-1e30, 0)
	return JoinHeads(grouped.Add(penalties.Reshape(1, count, rows)))
}

// SharedExpert is the modules whose names end in _shexp.
func (s Scope) SharedExpert(e Experts, x *graph.Tensor) *graph.Tensor {
	if e.Activation != nil {
		return s.Linear("ffn_down_shexp", e.Activation(s.Linear("ffn_up_shexp", x, e.Shared)), width(x))
	}
	return s.FeedForward("_shexp", x, e.Shared, e.Gate)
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
	inner := s.activateExperts(e, x.Reshape(graph.Dim(outer), 1, x.Shape()[1]), chosen)
	down := s.Builder.MatMulExperts(s.Weight("ffn_down_exps.weight", Matrix, e.Inner, outer, e.Count), inner, chosen)
	return s.finishExperts("ffn_down_exps", down, chosen, e.Count).Mix(weights)
}

func (s Scope) activateExperts(e Experts, x, chosen *graph.Tensor) *graph.Tensor {
	shape := func(rows int64) []int64 { return []int64{width(x), rows, e.Count} }
	if e.Activation != nil {
		up := s.Builder.MatMulExperts(s.Weight("ffn_up_exps.weight", Matrix, shape(e.Inner)...), x, chosen)
		return e.Activation(s.finishExperts("ffn_up_exps", up, chosen, e.Count))
	}
	h := s.parts("ffn_gate_up_exps", ".weight", Matrix, shape, []Part{{"ffn_gate_exps", e.Inner}, {"ffn_up_exps", e.Inner}})
	gate, up := s.Builder.MatMulExperts(h[0], x, chosen), s.Builder.MatMulExperts(h[1], x, chosen)
	return e.Gate(s.finishExperts("ffn_gate_exps", gate, chosen, e.Count), s.finishExperts("ffn_up_exps", up, chosen, e.Count))
}

// finishExperts applies the factor and the bias that a stack of matrices may have for each.
func (s Scope) finishExperts(module string, y, chosen *graph.Tensor, experts int64) *graph.Tensor {
	if scales := s.OptionalWeight(module+".scale", Exact, experts); scales != nil {
		y = y.Mul(scales.Reshape(1, graph.Dim(experts)).GetRows(chosen))
	}
	if biases := s.OptionalWeight(module+".bias", Bias, width(y), experts); biases != nil {
		y = y.Add(biases.GetRows(chosen))
	}
	return y
}
