package models

import (
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/nn"
)

// Llama 2 and 3, SmolLM2, Mistral and Mixtral, all of which GGUF files call llama.
func init() {
	register(family{
		arch: "llama", modelTypes: []string{"llama", "mistral", "mixtral"},
		settings: newLlama,
		harmless: `is_llama_config|rope_interleaved|router_jitter_noise`,
		names:    llamaNames.With(expertNames),
		tiny: map[string]Shape{
			"llama":   tiny,
			"mixtral": tinyWith(func(s *Shape) { s.Experts, s.ExpertsUsed = 4, 2 }),
		},
		presets: map[string]Shape{
			"smollm2-135m":   {Layers: 30, Width: 576, FeedForward: 1536, Heads: 9, KVHeads: 3, HeadDim: 64, Vocab: 49152, Merges: 48900, Context: 8192, Tied: true},
			"llama-3.2-1b":   llama3(16, 2048, 8192, 32, true),
			"llama-3.1-8b":   llama3(32, 4096, 14336, 32, false),
			"llama-3.1-405b": llama3(126, 16384, 53248, 128, false),
		},
	})
}

// llamaNames are those that most families share.
var llamaNames = modelfile.Names{
	"embed_tokens":                      "token_embd",
	"layers.#.input_layernorm":          "blk.#.attn_norm",
	"layers.#.self_attn.q_proj":         "blk.#.attn_q",
	"layers.#.self_attn.k_proj":         "blk.#.attn_k",
	"layers.#.self_attn.v_proj":         "blk.#.attn_v",
	"layers.#.self_attn.o_proj":         "blk.#.attn_output",
	"layers.#.self_attn.q_norm":         "blk.#.attn_q_norm",
	"layers.#.self_attn.k_norm":         "blk.#.attn_k_norm",
	"layers.#.post_attention_layernorm": "blk.#.ffn_norm",
	"layers.#.mlp.gate_proj":            "blk.#.ffn_gate",
	"layers.#.mlp.up_proj":              "blk.#.ffn_up",
	"layers.#.mlp.down_proj":            "blk.#.ffn_down",
	"norm":                              "output_norm",
	"lm_head":                           "output",
}

// decoder is the settings and the forward pass that Llama's descendants start from.
type decoder struct {
	common
	headSettings
	ropeSettings
	windowSettings
	expertSettings
	FeedForward int64          `gguf:"feed_forward_length" hf:"intermediate_size" range:"0,4194304"`
	_           modelfile.Only `hf:"hidden_act" only:"silu,swish"`

	attention nn.Attention
	mixture   nn.Experts // the zero value in a dense model
}

// newDecoder has the defaults of transformers.
func newDecoder() decoder { return decoder{common: common{Config: nn.Config{Epsilon: 1e-6}}} }

func (m *decoder) prepare(f *modelfile.File) (err error) {
	if m.attention, err = m.heads(m.Width); err != nil {
		return err
	}
	if m.attention.Rope, err = m.rope(f, &m.Config, m.attention.HeadDim); err != nil {
		return err
	}
	if m.Experts > 0 {
		if m.mixture, err = m.experts(f, m.Layers, m.FeedForward); err != nil {
			return err
		}
	}
	return m.checkLayerTypes()
}

func (m *decoder) forward(s nn.Scope) *graph.Tensor {
	x := s.Embed()
	for l := range s.Blocks() {
		attention := m.attention
		attention.Window = m.window(l.Index)
		x = l.Residual("attn_out", x, l.SelfAttention(attention, l.RMSNorm("attn_norm", x)))
		x = l.AddImageFeatures(l.Residual("out", x, m.feedForward(l, l.RMSNorm("ffn_norm", x))))
	}
	return s.Output(s.RMSNorm("output_norm", x))
}

func (m *decoder) feedForward(l nn.Scope, x *graph.Tensor) *graph.Tensor {
	if m.Experts > 0 {
		return l.Experts(m.mixture, x)
	}
	return l.FeedForward("", x, m.FeedForward, nn.SwiGLU)
}

// interleave is for the families whose conversion to GGUF reorders the rows of the
// queries and keys, so that a rope pairs neighbours.
func (m *decoder) interleave(f *modelfile.File) {
	m.attention.Rope.Interleaved, m.interleavedHeads = !f.IsFolder, m.attention.HeadDim
}

type llama struct{ decoder }

func newLlama(f *modelfile.File) architecture {
	m := &llama{newDecoder()}
	switch f.Kind {
	case "mistral":
		m.Window = 4096
	case "mixtral":
		m.RopeBase, m.Epsilon = 1e6, 1e-5
	}
	return m
}

func (m *llama) prepare(f *modelfile.File) error {
	if f.IsFolder && f.Kind == "llama" {
		m.Window = 0 // only Mistral's code reads the setting
	}
	err := m.decoder.prepare(f)
	m.interleave(f)
	return err
}

func llama3(layers, width, feedForward, heads int64, tied bool) Shape {
	return Shape{
		Layers: layers, Width: width, FeedForward: feedForward, Heads: heads, KVHeads: 8, HeadDim: width / heads,
		Vocab: 128256, Merges: 280147, Context: 131072, Tied: tied,
		Keys: func(_ Shape, k Keys) { k.Float("rope.freq_base", 500000) },
	}
}
