package nn

import "github.com/weft/weft/graph"

// Linear multiplies x by a module's weight, and adds its bias if it has one.
func (s Scope) Linear(name string, x *graph.Tensor, outputs int64) *graph.Tensor {
	return s.Project("", x, Part{name, outputs})[0]
}

// Project applies several linear modules to x. A file may have them as one, whose name is fused.
func (s Scope) Project(fused string, x *graph.Tensor, parts ...Part) []*graph.Tensor {
	ys := s.parts(fused, ".weight", Matrix, func(rows int64) []int64 { return []int64{width(x), rows} }, parts)
	// The products come before any bias, since a device can share its work on x only
	// between products that are adjacent.
	for i, weight := range ys {
		ys[i] = s.Builder.MatMul(weight, x)
	}
	for i, p := range parts {
		if s.isFused(fused, parts) {
			p.Name = fused
		}
		// NVFP4's blocks cannot hold a matrix's whole range.
		if scale := s.OptionalWeight(p.Name+".scale", Bias, 1); scale != nil {
			ys[i] = ys[i].Mul(scale)
		}
	}
	for i, bias := range s.parts(fused, ".bias", Bias, func(rows int64) []int64 { return []int64{rows} }, parts) {
		if bias != nil {
			ys[i] = ys[i].Add(bias)
		}
	}
	return ys
}

// RMSNorm normalises each row of x, or each head, with a module's gains.
func (s Scope) RMSNorm(name string, x *graph.Tensor) *graph.Tensor {
	return s.Name(name, x.RMSNorm(s.Weight(name+".weight", Gain, width(x)), s.Epsilon))
}

// LayerNorm normalises each row of x with a module's gains and biases.
func (s Scope) LayerNorm(name string, x *graph.Tensor) *graph.Tensor {
	return s.Name(name, x.LayerNorm(s.Weight(name+".weight", Gain, width(x)), s.Weight(name+".bias", Bias, width(x)), s.Epsilon))
}

// Gate is an activation of the gate, multiplied by up.
type Gate func(gate, up *graph.Tensor) *graph.Tensor

// SwiGLU is the Gate of Llama and most that followed.
func SwiGLU(gate, up *graph.Tensor) *graph.Tensor { return gate.SwiGLU(up) }

// GeGLU is the Gate with the tanh form of GELU.
func GeGLU(gate, up *graph.Tensor) *graph.Tensor { return gate.GELU().Mul(up) }

// FeedForward is the modules ffn_gate, ffn_up and ffn_down, with a suffix such as
// "_shexp" for a shared expert. A file may have the first two in ffn_up.
func (s Scope) FeedForward(suffix string, x *graph.Tensor, inner int64, gate Gate) *graph.Tensor {
	h := s.Project("ffn_up"+suffix, x, Part{"ffn_gate" + suffix, inner}, Part{"ffn_up" + suffix, inner})
	return s.Linear("ffn_down"+suffix, gate(h[0], h[1]), width(x))
}

// Embed looks up each row's token, or takes an image's row.
func (s Scope) Embed() *graph.Tensor {
	return s.withImages(s.embedding().GetRows(s.Tokens).Named("token_embd"))
}

func (s Scope) embedding() *graph.Tensor {
	role := Matrix
	if !s.Has("output.weight") {
		role = Logits
	}
	return s.Weight("token_embd.weight", role, s.Width, s.Vocab)
}

// Output turns the last layer's rows into the logits of those that were picked, by the
// embedding if there is no output matrix. In an embedding model it pools them instead.
func (s Scope) Output(x *graph.Tensor) *graph.Tensor {
	if s.Embeds() {
		return s.pool(x)
	}
	head := s.OptionalWeight("output.weight", Logits, s.Width, s.Vocab)
	if head == nil {
		head = s.embedding()
	}
	logits := s.Builder.MatMul(head, s.pick(x))
	if bias := s.OptionalWeight("output.bias", Bias, s.Vocab); bias != nil {
		return logits.Add(bias)
	}
	return logits
}

// SoftCap squeezes x into ±limit, unless that is 0.
func SoftCap(x *graph.Tensor, limit float32) *graph.Tensor {
	if limit == 0 {
		return x
	}
	return x.Scale(1/limit, 0).Tanh().Scale(limit, 0)
}
