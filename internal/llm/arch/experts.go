package arch

import "github.com/weft/weft/graph"

// experts is many gated feed-forward layers, of which a router chooses a few for each row.
type experts struct {
	Router *graph.Tensor `gguf:"ffn_gate_inp.weight"`
	Gate   *graph.Tensor `gguf:"ffn_gate_exps.weight"`
	Up     *graph.Tensor `gguf:"ffn_up_exps.weight"`
	Down   *graph.Tensor `gguf:"ffn_down_exps.weight"`
}

func (e experts) forward(p *pass, x *graph.Tensor) *graph.Tensor {
	chosen, weights := e.route(p, x)
	x = x.Reshape(graph.Dim(p.Width), 1, x.Shape()[1])
	gate, up := p.b.MatMulExperts(e.Gate, x, chosen), p.b.MatMulExperts(e.Up, x, chosen)
	return p.b.MatMulExperts(e.Down, gate.SwiGLU(up), chosen).Mix(weights)
}

func (e experts) route(p *pass, x *graph.Tensor) (chosen, weights *graph.Tensor) {
	scores := p.b.MatMul(e.Router, x)
	chosen = scores.TopK(p.ExpertsUsed).Named(p.name("chosen"))
	if p.RawExpertWeights {
		return chosen, scores.Softmax().Gather(chosen)
	}
	return chosen, scores.Gather(chosen).Softmax()
}
