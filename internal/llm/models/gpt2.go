package models

import (
	"cmp"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/nn"
)

// GPT-2 has a table of positions, layer norms and biases everywhere.
func init() {
	register(family{
		arch: "gpt2", modelTypes: []string{"gpt2"},
		settings: func(*modelfile.File) architecture { return &gpt2{common: common{Config: nn.Config{Epsilon: 1e-5}}} },
		aliases:  map[string]string{"n_layer": "num_hidden_layers", "n_embd": "hidden_size", "n_head": "num_attention_heads", "n_positions": "max_position_embeddings"},
		harmless: `n_ctx|summary_.*|reorder_and_upcast_attn`,
		names: modelfile.Names{
			"wte":             "token_embd",
			"wpe":             "position_embd",
			"h.#.ln_1":        "blk.#.attn_norm",
			"h.#.attn.c_attn": "blk.#.attn_qkv",
			"h.#.attn.c_proj": "blk.#.attn_output",
			"h.#.ln_2":        "blk.#.ffn_norm",
			"h.#.mlp.c_fc":    "blk.#.ffn_up",
			"h.#.mlp.c_proj":  "blk.#.ffn_down",
			"ln_f":            "output_norm",
			"lm_head":         "output",
		},
		skipped: `.*\.attn\.(bias|masked_bias)`, // the causal mask
		tiny: map[string]Shape{"gpt2": tinyWith(func(s *Shape) {
			s.KVHeads, s.Optional, s.Keys = s.Heads, `attn_qkv\.weight|blk\..*\.bias`, layerNormKeys
			s.Ranges = map[string][2]float32{"attn_output.weight": {-0.1, 0.1}} // the fused values are as large as the keys
		})},
	})
}

func layerNormKeys(_ Shape, k Keys) { k.Float("attention.layer_norm_epsilon", 1e-5) }

type gpt2 struct {
	common
	headSettings
	FeedForward int64          `gguf:"feed_forward_length" hf:"n_inner" range:"0,4194304"`
	_           modelfile.Only `hf:"activation_function" only:"gelu_new,gelu_fast,gelu_pytorch_tanh"`
	_           modelfile.Only `hf:"scale_attn_weights" only:"true"`
	_           modelfile.Only `hf:"scale_attn_by_inverse_layer_idx" only:"false"`
	_           modelfile.Only `hf:"add_cross_attention" only:"false"`

	attention nn.Attention
}

func (m *gpt2) prepare(f *modelfile.File) (err error) {
	m.FeedForward = cmp.Or(m.FeedForward, 4*m.Width)
	if m.attention, err = m.heads(m.Width); err != nil || !f.IsFolder {
		return err
	}
	return f.Tensors.Change(`^blk\..*(qkv|output|up|down)\.weight$`, modelfile.Transpose)
}

func (m *gpt2) forward(s nn.Scope) *graph.Tensor {
	x := s.Embed()
	x = s.Name("position_embd", x.Add(s.Weight("position_embd.weight", nn.AsStored, m.Width, m.Context).GetRows(s.Positions)))
	for l := range s.Blocks() {
		x = l.Residual("attn_out", x, l.SelfAttention(m.attention, l.LayerNorm("attn_norm", x)))
		h := l.Linear("ffn_up", l.LayerNorm("ffn_norm", x), m.FeedForward)
		x = l.Residual("out", x, l.Linear("ffn_down", h.GELU(), m.Width))
	}
	return s.Output(s.LayerNorm("output_norm", x))
}
