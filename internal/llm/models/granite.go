package models

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/nn"
)

// IBM's Granite is Llama with a factor on the embeddings, the attention scores, each
// sublayer's output and the logits. Some have experts. In most of Granite 4, nine
// layers in ten are Mamba-2, and the rest attend with no rope.
func init() {
	withExperts := func(s *Shape) { s.FeedForward, s.Experts, s.ExpertsUsed, s.Keys = 32, 8, 3, graniteKeys }
	for _, f := range []family{{
		arch: "granite", modelTypes: []string{"granite"},
		tiny: map[string]Shape{"granite": tiny.With(graniteKeys)},
	}, {
		arch: "granitemoe", modelTypes: []string{"granitemoe", "granitemoeshared"},
		tiny: map[string]Shape{"granitemoe": tinyWith(withExperts)},
	}, {
		arch: "granitehybrid", modelTypes: []string{"granitemoehybrid"},
		tiny: map[string]Shape{"granitehybrid": tinyWith(func(s *Shape) {
			withExperts(s)
			s.Optional, s.Ranges = `ssm_conv1d\.bias`, slowDecays
		}).With(func(s Shape, k Keys) {
			k.Ints("attention.head_count_kv", slices.Repeat([]int32{0, int32(s.KVHeads)}, int(s.Layers))[:s.Layers]...)
			k.Int("expert_shared_feed_forward_length", 64)
			k.Bool("rope.scaling.finetuned", false)
			stateKeys(k, 4, 1, 16, 32)
		})},
	}} {
		f.settings, f.names = newGranite, graniteNames
		f.aliases = map[string]string{"mamba_n_heads": "mamba_num_heads", "mamba_d_state": "ssm_state_size"}
		// The tensors show the biases, and the size of a Mamba head follows from mamba_expand.
		f.harmless = `mamba_(chunk_size|conv_bias|proj_bias|d_head)|time_step_(min|max)|init_method`
		register(f)
	}
}

func graniteKeys(_ Shape, k Keys) {
	k.Float("embedding_scale", 1.25)
	k.Float("attention.scale", 0.3)
	k.Float("residual_scale", 0.9)
	k.Float("logit_scale", 1.5)
}

var graniteNames = llamaNames.With(expertNames).With(modelfile.Names{
	"layers.#.mlp.router.layer":         "blk.#.ffn_gate_inp",
	"layers.#.mlp.router":               "blk.#.ffn_gate_inp",
	"layers.#.mlp.input_linear":         "blk.#.ffn_gate_up_exps",
	"layers.#.mlp.output_linear":        "blk.#.ffn_down_exps",
	"layers.#.shared_mlp.input_linear":  "blk.#.ffn_up_shexp",
	"layers.#.shared_mlp.output_linear": "blk.#.ffn_down_shexp",
	"layers.#.mamba.in_proj":            "blk.#.ssm_in",
	"layers.#.mamba.conv1d":             "blk.#.ssm_conv1d",
	"layers.#.mamba.dt_bias":            "blk.#.ssm_dt.bias",
	"layers.#.mamba.A_log":              "blk.#.ssm_a!",
	"layers.#.mamba.D":                  "blk.#.ssm_d!",
	"layers.#.mamba.norm":               "blk.#.ssm_norm",
	"layers.#.mamba.out_proj":           "blk.#.ssm_out",
})

type granite struct {
	common
	hybridSettings
	ropeSettings
	expertSettings
	FeedForward int64 `gguf:"feed_forward_length" hf:"intermediate_size" range:"0,4194304"`
	SharedWidth int64 `gguf:"expert_shared_feed_forward_length" hf:"shared_intermediate_size" range:"0,4194304"`

	EmbeddingScale float32 `gguf:"embedding_scale" hf:"embedding_multiplier"`
	AttentionScale float32 `gguf:"attention.scale" hf:"attention_multiplier"`
	ResidualScale  float32 `gguf:"residual_scale" hf:"residual_multiplier"`
	LogitDivisor   float32 `gguf:"logit_scale" hf:"logits_scaling"`

	LayerTypes modelfile.PerLayer[string] `hf:"layer_types,layers_block_type"`
	Expand     int64                      `hf:"mamba_expand" range:"1,64"`
	StepLimits []json.RawMessage          `hf:"time_step_limit"`
	Positions  string                     `hf:"position_embedding_type"`
	Rotates    bool                       `gguf:"rope.scaling.finetuned"` // llama.cpp's switch for the rope

	_ modelfile.Only `hf:"hidden_act" only:"silu,swish"`
	_ modelfile.Only `hf:"normalization_function" only:"rmsnorm"`
	_ modelfile.Only `gguf:"deepstack_mapping"`

	attention nn.Attention
	mixture   nn.Experts
	recurrent nemotron // whose Mamba-2 layer is the same
}

// newGranite has the defaults of transformers and, for a GGUF, of llama.cpp.
func newGranite(f *modelfile.File) architecture {
	m := &granite{Expand: 2, Positions: "rope", Rotates: true}
	m.Epsilon, m.LayerTypes.All = 1e-6, "attention"
	m.StateHeads, m.StateGroups, m.StateKeyDim, m.StateValueDim, m.StateWidth, m.Kernel = 1, 1, 256, 1, 1, 4
	if f.IsFolder {
		m.AttentionScale = 1
	}
	if f.IsFolder && f.Kind != "granite" {
		m.Experts, m.ExpertsUsed = 8, 2
	}
	if f.Kind == "granitemoehybrid" {
		m.LayerTypes.All, m.Positions, m.SharedWidth, m.StateHeads = "mamba", "", 1024, 128
	}
	return m
}

func (m *granite) prepare(f *modelfile.File) (err error) {
	if f.IsFolder {
		m.StateValueDim, m.Rotates = m.Expand*m.Width/m.StateHeads, m.Positions == "rope"
	}
	if m.attention, err = m.hybrid(f, m.Width); err != nil {
		return err
	}
	if m.attention.Scale = m.AttentionScale; m.Rotates {
		if m.attention.Rope, err = m.rope(f, &m.Config, m.attention.HeadDim); err != nil {
			return err
		}
	}
	m.attention.Rope.Interleaved, m.interleavedHeads = !f.IsFolder, m.attention.HeadDim
	if m.Experts > 0 {
		if m.mixture, err = m.experts(f, m.Layers, m.FeedForward); err != nil {
			return err
		}
		m.mixture.Shared = m.SharedWidth
	} else if f.IsFolder && m.SharedWidth > 0 { // the shared expert is all that it has
		rename(f.Tensors, `_shexp\.`, ".")
		m.FeedForward = m.SharedWidth
	}
	return m.prepareMamba()
}

func (m *granite) prepareMamba() error {
	r := &m.recurrent
	r.Config, r.hybridSettings, r.StepLimits = m.Config, m.hybridSettings, m.StepLimits
	for layer := range int(m.Layers) {
		kind := nemotronLayerTypes[m.LayerTypes.At(layer)]
		if m.KVHeads.Each != nil && m.KVHeads.At(layer) == 0 {
			kind = mambaLayer
		}
		if r.kinds = append(r.kinds, kind); kind != mambaLayer && kind != attentionLayer {
			return fmt.Errorf("layer_types has %.40q, which is not supported in this family: use a model with mamba and attention", m.LayerTypes.At(layer))
		}
		if kind == mambaLayer && m.StateGroups != 1 { // transformers and llama.cpp then normalise differently
			return fmt.Errorf("mamba_n_groups or ssm.group_count is %d, and only 1 is supported in this family: use a standard model", m.StateGroups)
		}
	}
	return r.checkStepLimits()
}

func (m *granite) forward(s nn.Scope) *graph.Tensor {
	residual := cmp.Or(m.ResidualScale, 1)
	x := s.Embed().Scale(cmp.Or(m.EmbeddingScale, 1), 0)
	for l := range s.Blocks() {
		x = l.Residual("attn_out", x, m.mix(l, l.RMSNorm("attn_norm", x)).Scale(residual, 0))
		x = l.Residual("out", x, m.feedForward(l, l.RMSNorm("ffn_norm", x)).Scale(residual, 0))
	}
	if x = s.Output(s.RMSNorm("output_norm", x)); m.Embeds() {
		return x
	}
	return x.Scale(1/cmp.Or(m.LogitDivisor, 1), 0)
}

func (m *granite) mix(l nn.Scope, x *graph.Tensor) *graph.Tensor {
	if m.recurrent.kinds[l.Index] == mambaLayer {
		return m.recurrent.mamba(l, x)
	}
	return l.SelfAttention(m.attention, x)
}

func (m *granite) feedForward(l nn.Scope, x *graph.Tensor) *graph.Tensor {
	if m.Experts > 0 {
		return l.Experts(m.mixture, x)
	}
	return l.FeedForward("", x, m.FeedForward, nn.SwiGLU)
}
