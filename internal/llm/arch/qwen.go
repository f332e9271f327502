package arch

import "github.com/weft/weft/graph"

// qwen2 is llama with biases on the query, key and value, which linear allows for.
type qwen2 = llama

// qwen3 is llama with a norm on each head of the queries and keys.
type qwen3 = decoder[qwen3Attention, gatedFeedForward]

// qwen3moe is qwen3 with experts.
type qwen3moe = decoder[qwen3Attention, experts]

type qwen3Attention struct {
	Projections llamaAttention
	QueryNorm   rmsNorm `gguf:"attn_q_norm"`
	KeyNorm     rmsNorm `gguf:"attn_k_norm"`
}

func (a qwen3Attention) forward(p *pass, x *graph.Tensor) *graph.Tensor {
	q, k, v := a.Projections.project(p, x)
	q, k = a.QueryNorm.forward(p, q), a.KeyNorm.forward(p, k)
	return a.Projections.Output.forward(p, p.attend(p.rotate(q), p.rotate(k), v))
}
