package arch

import (
	"cmp"

	"github.com/weft/weft/graph"
)

type linear struct {
	Weight *graph.Tensor `gguf:"weight"`
	Bias   *graph.Tensor `gguf:"bias,optional"`
}

func (l linear) forward(p *pass, x *graph.Tensor) *graph.Tensor {
	return project(p, x, l)[0]
}

// project applies each layer to x. The products come before any bias, since a
// device can share its work on x only between products that are adjacent.
func project(p *pass, x *graph.Tensor, layers ...linear) []*graph.Tensor {
	ys := make([]*graph.Tensor, len(layers))
	for i, l := range layers {
		ys[i] = p.b.MatMul(l.Weight, x)
	}
	for i, l := range layers {
		if l.Bias != nil {
			ys[i] = ys[i].Add(l.Bias)
		}
	}
	return ys
}

type rmsNorm struct {
	Gain *graph.Tensor `gguf:"weight"`
}

func (n rmsNorm) forward(p *pass, x *graph.Tensor) *graph.Tensor {
	return x.RMSNorm(n.Gain, p.NormEpsilon)
}

type layerNorm struct {
	Gain *graph.Tensor `gguf:"weight"`
	Bias *graph.Tensor `gguf:"bias"`
}

func (n layerNorm) forward(p *pass, x *graph.Tensor) *graph.Tensor {
	return x.LayerNorm(n.Gain, n.Bias, p.NormEpsilon)
}

// vocabulary maps tokens to vectors and back, with one matrix if Output is absent.
type vocabulary struct {
	Embedding *graph.Tensor `gguf:"token_embd.weight"`
	Output    *graph.Tensor `gguf:"output.weight,optional"`
}

func (v vocabulary) embed(p *pass) *graph.Tensor {
	return v.Embedding.GetRows(p.tokens).Named("token_embd")
}

func (v vocabulary) logits(p *pass, x *graph.Tensor) *graph.Tensor {
	return p.b.MatMul(cmp.Or(v.Output, v.Embedding), x.Named("output_norm"))
}
