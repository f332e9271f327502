package arch

import "github.com/weft/weft/graph"

// llama also covers SmolLM2 and Mistral.
type llama = decoder[llamaAttention, gatedFeedForward]

// mixtral is llama with experts. GGUF files call it llama.
type mixtral = decoder[llamaAttention, experts]

// phi3 is llama once its fused weights are cut apart, as package model does.
type phi3 = llama

type sublayer interface {
	forward(p *pass, x *graph.Tensor) *graph.Tensor
}

// decoder is the stack that Llama's descendants share. They differ in its two sublayers.
type decoder[Attention, FeedForward sublayer] struct {
	Vocabulary vocabulary
	Layers     []struct {
		AttentionNorm   rmsNorm `gguf:"attn_norm"`
		Attention       Attention
		FeedForwardNorm rmsNorm `gguf:"ffn_norm"`
		FeedForward     FeedForward
	} `gguf:"blk"`
	OutputNorm rmsNorm `gguf:"output_norm"`
}

func (d *decoder[Attention, FeedForward]) forward(p *pass) *graph.Tensor {
	return d.decode(p, d.Vocabulary.embed(p))
}

func (d *decoder[Attention, FeedForward]) decode(p *pass, x *graph.Tensor) *graph.Tensor {
	for i, l := range d.Layers {
		p.layer = i
		attended := l.Attention.forward(p, l.AttentionNorm.forward(p, x).Named(p.name("attn_norm")))
		x = p.needed(x).Add(attended).Named(p.name("attn_out"))
		fed := l.FeedForward.forward(p, l.FeedForwardNorm.forward(p, x).Named(p.name("ffn_norm")))
		x = x.Add(fed).Named(p.name("out"))
	}
	return d.Vocabulary.logits(p, d.OutputNorm.forward(p, x))
}

type llamaAttention struct {
	Query  linear `gguf:"attn_q"`
	Key    linear `gguf:"attn_k"`
	Value  linear `gguf:"attn_v"`
	Output linear `gguf:"attn_output"`
}

func (a llamaAttention) project(p *pass, x *graph.Tensor) (q, k, v *graph.Tensor) {
	qkv := project(p, x, a.Query, a.Key, a.Value)
	return p.heads(qkv[0], p.Heads), p.heads(qkv[1], p.KVHeads), p.heads(qkv[2], p.KVHeads)
}

func (a llamaAttention) forward(p *pass, x *graph.Tensor) *graph.Tensor {
	q, k, v := a.project(p, x)
	return a.Output.forward(p, p.attend(p.rotate(q), p.rotate(k), v))
}

type gatedFeedForward struct {
	Gate linear `gguf:"ffn_gate"`
	Up   linear `gguf:"ffn_up"`
	Down linear `gguf:"ffn_down"`
}

func (f gatedFeedForward) forward(p *pass, x *graph.Tensor) *graph.Tensor {
	gateUp := project(p, x, f.Gate, f.Up)
	return f.Down.forward(p, gateUp[0].SwiGLU(gateUp[1]))
}
