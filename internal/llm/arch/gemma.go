package arch

import (
	"math"

	"github.com/weft/weft/graph"
)

// gemma3 has qwen3's attention, and a norm after each sublayer as well as before.
// Its windows and their rope are in the configuration.
type gemma3 struct {
	Decoder decoder[gemmaAttention, gemmaFeedForward]
}

func (m *gemma3) forward(p *pass) *graph.Tensor {
	x := m.Decoder.Vocabulary.embed(p).Scale(float32(math.Sqrt(float64(p.Width))), 0)
	return m.Decoder.decode(p, x)
}

type gemmaAttention struct {
	Attention qwen3Attention
	Norm      rmsNorm `gguf:"post_attention_norm"`
}

func (a gemmaAttention) forward(p *pass, x *graph.Tensor) *graph.Tensor {
	return a.Norm.forward(p, a.Attention.forward(p, x))
}

type gemmaFeedForward struct {
	Gate linear  `gguf:"ffn_gate"`
	Up   linear  `gguf:"ffn_up"`
	Down linear  `gguf:"ffn_down"`
	Norm rmsNorm `gguf:"post_ffw_norm"`
}

func (f gemmaFeedForward) forward(p *pass, x *graph.Tensor) *graph.Tensor {
	gateUp := project(p, x, f.Gate, f.Up)
	return f.Norm.forward(p, f.Down.forward(p, gateUp[0].GELU().Mul(gateUp[1])))
}
