package arch

import "github.com/weft/weft/graph"

// bert is an encoder: each row sees its whole text, and the norms follow the sums.
type bert struct {
	Embedding *graph.Tensor `gguf:"token_embd.weight"`
	TokenType *graph.Tensor `gguf:"token_types.weight,optional"`
	Positions *graph.Tensor `gguf:"position_embd.weight"`
	InputNorm layerNorm     `gguf:"token_embd_norm"`
	Layers    []bertLayer   `gguf:"blk"`
}

func (m *bert) forward(p *pass) *graph.Tensor {
	x := m.Embedding.GetRows(p.tokens).Named("token_embd")
	if m.TokenType != nil {
		x = x.Add(m.TokenType)
	}
	x = m.InputNorm.forward(p, x.Add(m.Positions.GetRows(p.positions))).Named("token_embd_norm")
	for i, l := range m.Layers {
		p.layer = i
		x = l.forward(p, x)
	}
	return p.pool(x)
}

type bertLayer struct {
	Attention     llamaAttention
	AttentionNorm layerNorm `gguf:"attn_output_norm"`
	Up            linear    `gguf:"ffn_up"`
	Down          linear    `gguf:"ffn_down"`
	OutputNorm    layerNorm `gguf:"layer_output_norm"`
}

func (l bertLayer) forward(p *pass, x *graph.Tensor) *graph.Tensor {
	h := l.Attention.Output.forward(p, p.attend(l.Attention.project(p, x)))
	x = l.AttentionNorm.forward(p, p.needed(x).Add(h)).Named(p.name("attn_out"))

	h = l.Down.forward(p, l.Up.forward(p, x).GELUErf())
	return l.OutputNorm.forward(p, x.Add(h)).Named(p.name("out"))
}
