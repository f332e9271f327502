package models

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/nn"
)

// Nomic's BERT has a rope in place of a table of positions, and a gated feed-forward
// layer. Its mixture of experts has no gates, and experts in every other layer.
func init() {
	dense := family{
		arch: "nomic-bert", modelTypes: []string{"nomic_bert"},
		settings: func(f *modelfile.File) architecture {
			m := &nomic{encoder: newEncoder()}
			if f.IsFolder {
				m.RopeBase, m.Context = 1000, 2048
			}
			return m
		},
		aliases: map[string]string{
			"n_embd": "hidden_size", "n_layer": "num_hidden_layers", "n_head": "num_attention_heads", "n_inner": "intermediate_size",
			"max_trained_positions": "max_position_embeddings", "rotary_emb_base": "rope_theta", "moe_top_k": "num_experts_per_tok",
		},
		// A rope's scaling starts only past the trained positions. The tensors show the biases.
		harmless: `n_positions|rotary_scaling_factor|type_vocab_size|pad_vocab_size_multiple|.*_bias|fused_.*|use_(flash_attn|xentropy)|summary_.*|` +
			`dense_seq_output|parallel_block_tied_norm|reorder_and_upcast_attn|add_(pooling_layer|cross_attention)|moe_impl|hidden_act`,
		names: modelfile.Names{
			"embeddings.word_embeddings":          "token_embd",
			"embeddings.token_type_embeddings":    "token_types",
			"emb_ln":                              "token_embd_norm",
			"encoder.layers.#.attn.Wqkv":          "blk.#.attn_qkv",
			"encoder.layers.#.attn.out_proj":      "blk.#.attn_output",
			"encoder.layers.#.norm1":              "blk.#.attn_output_norm",
			"encoder.layers.#.mlp.fc1":            "blk.#.ffn_up",
			"encoder.layers.#.mlp.fc11":           "blk.#.ffn_up",
			"encoder.layers.#.mlp.fc12":           "blk.#.ffn_gate",
			"encoder.layers.#.mlp.fc2":            "blk.#.ffn_down",
			"encoder.layers.#.mlp.router.layer":   "blk.#.ffn_gate_inp",
			"encoder.layers.#.mlp.experts.mlp.w1": "blk.#.ffn_up_exps",
			"encoder.layers.#.mlp.experts.mlp.w2": "blk.#.ffn_down_exps",
			"encoder.layers.#.mlp.experts":        "blk.#.ffn_exps",
			"encoder.layers.#.norm2":              "blk.#.layer_output_norm",
		},
		skipped: pretrainingHeads,
		tiny:    map[string]Shape{"nomic-bert": tinyEncoder(`token_types\.weight|attn_qkv\.weight`)},
	}
	register(dense)

	mixture := tinyEncoder(`token_types\.weight|attn_qkv\.weight|(attn_qkv|attn_output|ffn_up|ffn_down)\.bias`).With(func(_ Shape, k Keys) { k.Int("moe_every_n_layers", 2) })
	mixture.Experts, mixture.ExpertsUsed = 4, 2
	dense.arch, dense.modelTypes, dense.tiny = "nomic-bert-moe", nil, map[string]Shape{"nomic-bert-moe": mixture}
	register(dense)
}

type nomic struct {
	encoder
	ropeSettings
	expertSettings
	Period     int            `gguf:"moe_every_n_layers" hf:"moe_every_n_layers"`
	Activation string         `hf:"activation_function,hidden_act"`
	_          modelfile.Only `hf:"prenorm" only:"false"`
	_          modelfile.Only `hf:"causal" only:"false"`
	_          modelfile.Only `hf:"parallel_block" only:"false"`
	_          modelfile.Only `hf:"use_rms_norm" only:"false"`
	_          modelfile.Only `hf:"scale_attn_weights" only:"true"`
	_          modelfile.Only `hf:"scale_attn_by_inverse_layer_idx" only:"false"`
	_          modelfile.Only `hf:"rotary_emb_fraction" only:"1"`
	_          modelfile.Only `hf:"rotary_emb_interleaved" only:"false"`
	_          modelfile.Only `hf:"rotary_emb_scale_base"`
	_          modelfile.Only `hf:"moe_normalize_expert_weights" only:"false"`
	_          modelfile.Only `hf:"expert_choice_router" only:"false"`
	_          modelfile.Only `hf:"num_shared_experts" only:"0"`
	_          modelfile.Only `hf:"ffn_div" only:"1"`
}

func (m *nomic) prepare(f *modelfile.File) (err error) {
	if err := m.encoder.prepare(f); err != nil {
		return err
	}
	if m.Scaling == "dynamic" {
		m.Scaling = "none"
	}
	if m.attention.Rope, err = m.rope(f, &m.Config, m.attention.HeadDim); err != nil {
		return err
	}
	activation := cmp.Or(m.Activation, "swiglu")
	if gated := activation == "swiglu" || activation == "silu"; f.IsFolder && (m.Period == 0 && !gated || m.Period != 0 && activation != "gelu") {
		return fmt.Errorf("the setting activation_function is %.40q, which is not supported: use a model with swiglu, or with gelu and experts", activation)
	}
	if m.Period == 0 {
		return nil
	}
	if _, err := m.experts(f, 0, m.FeedForward); err != nil || !f.IsFolder {
		return err
	}
	return f.Tensors.Change(`ffn_(up|down)_exps\.weight$`, m.stack)
}

// stack takes a folder's matrix, which has a row for each inner value of each expert.
func (m *nomic) stack(t modelfile.Tensor) (modelfile.Tensor, error) {
	if t.Len() != m.Width*m.FeedForward*m.Experts {
		return t, nil // the forward pass refuses its shape
	}
	if t.Shape = []int64{m.Width, m.FeedForward, m.Experts}; strings.Contains(t.Name, "ffn_down") {
		return modelfile.Transpose(t)
	}
	return t, nil
}

func (m *nomic) forward(s nn.Scope) *graph.Tensor {
	return m.layers(s, m.embed(s), func(l nn.Scope, x *graph.Tensor) *graph.Tensor {
		switch {
		case m.Period == 0:
			return l.FeedForward("", x, m.FeedForward, nn.SwiGLU)
		case l.Index%m.Period == 1:
			return m.mixture(l, x)
		}
		return m.feedForward(l, x)
	})
}

func (m *nomic) mixture(l nn.Scope, x *graph.Tensor) *graph.Tensor {
	scores := l.RouterScores(x, m.Experts)
	chosen := l.Name("chosen", scores.TopK(m.ExpertsUsed))
	h := x.Reshape(graph.Dim(m.Width), 1, x.Shape()[1])
	h = l.Builder.MatMulExperts(l.Weight("ffn_up_exps.weight", nn.Matrix, m.Width, m.FeedForward, m.Experts), h, chosen).GELUErf()
	h = l.Builder.MatMulExperts(l.Weight("ffn_down_exps.weight", nn.Matrix, m.FeedForward, m.Width, m.Experts), h, chosen)
	h = h.Mix(scores.Softmax().Gather(chosen))
	if bias := l.OptionalWeight("ffn_exps.bias", nn.Bias, m.Width); bias != nil { // which conversion to GGUF drops
		return h.Add(bias)
	}
	return h
}
