package arch

import "github.com/weft/weft/graph"

type gpt2 struct {
	Vocabulary vocabulary
	Positions  *graph.Tensor `gguf:"position_embd.weight"`
	Layers     []gpt2Layer   `gguf:"blk"`
	OutputNorm layerNorm     `gguf:"output_norm"`
}

func (m *gpt2) forward(p *pass) *graph.Tensor {
	x := m.Vocabulary.embed(p).Add(m.Positions.GetRows(p.positions)).Named("position_embd")
	for i, l := range m.Layers {
		p.layer = i
		x = l.forward(p, x)
	}
	return m.Vocabulary.logits(p, m.OutputNorm.forward(p, x))
}

type gpt2Layer struct {
	AttentionNorm   layerNorm `gguf:"attn_norm"`
	QueryKeyValue   linear    `gguf:"attn_qkv"`
	Output          linear    `gguf:"attn_output"`
	FeedForwardNorm layerNorm `gguf:"ffn_norm"`
	Up              linear    `gguf:"ffn_up"`
	Down            linear    `gguf:"ffn_down"`
}

func (l gpt2Layer) forward(p *pass, x *graph.Tensor) *graph.Tensor {
	n := p.Heads
	h := l.AttentionNorm.forward(p, x).Named(p.name("attn_norm"))
	h = p.heads(l.QueryKeyValue.forward(p, h), 3*n)
	h = l.Output.forward(p, p.attend(h.Slice(1, 0, n), h.Slice(1, n, n), h.Slice(1, 2*n, n)))
	x = p.needed(x).Add(h).Named(p.name("attn_out"))

	h = l.FeedForwardNorm.forward(p, x).Named(p.name("ffn_norm"))
	h = l.Down.forward(p, l.Up.forward(p, h).GELU())
	return x.Add(h).Named(p.name("out"))
}
