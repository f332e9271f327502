package models

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/nn"
)

// Qwen3-Next, and Qwen3.5 and 3.6 after it, have the gated delta rule in three layers of
// four, and attention with a gate in the fourth. Those with experts have a shared one too.
func init() {
	const valueHeads = `\.(attn_qkv|attn_gate|ssm_alpha|ssm_beta|ssm_out)\.`
	for _, f := range []family{{
		arch: "qwen35", modelTypes: []string{"qwen3_5", "qwen3_5_text"}, reordered: valueHeads,
		tiny: map[string]Shape{"qwen35": tinyQwen35(func(*Shape) {})},
	}, {
		arch: "qwen35moe", modelTypes: []string{"qwen3_5_moe", "qwen3_5_moe_text"}, reordered: valueHeads,
		tiny: map[string]Shape{"qwen35moe": tinyQwen35(func(s *Shape) { s.FeedForward, s.Experts, s.ExpertsUsed = 32, 8, 3 })},
		presets: map[string]Shape{"qwen3.5-35b-a3b": {
			Layers: 40, Width: 2048, FeedForward: 512, Experts: 256, ExpertsUsed: 8, Heads: 16, KVHeads: 2, HeadDim: 256,
			Vocab: 248320, Merges: 247587, Context: 262144, Ranges: slowDecays, Keys: qwen35Keys(4, 32, 16, 128, 11, 11, 10, 0),
		}},
	}, {
		arch: "qwen3next", modelTypes: []string{"qwen3_next"},
		tiny: map[string]Shape{"qwen3next": tinyQwen35(func(s *Shape) {
			s.Layers, s.FeedForward, s.Experts, s.ExpertsUsed, s.Optional = 3, 32, 4, 2, `ssm_ba\.weight`
		})},
	}} {
		f.settings, f.names, f.drafts = newQwen35, qwen35Names, true
		// Both references always interleave the rope's axes.
		f.harmless = `mtp_use_dedicated_embeddings|language_model_only|(rope_parameters\.|rope\.)?mrope_interleaved`
		register(f)
	}
}

var qwen35Names = llamaNames.With(expertNames).With(modelfile.Names{
	"layers.#.post_attention_layernorm":    "blk.#.post_attention_norm",
	"layers.#.linear_attn.in_proj_qkv":     "blk.#.attn_qkv",
	"layers.#.linear_attn.in_proj_z":       "blk.#.attn_gate",
	"layers.#.linear_attn.in_proj_b":       "blk.#.ssm_beta",
	"layers.#.linear_attn.in_proj_a":       "blk.#.ssm_alpha",
	"layers.#.linear_attn.in_proj_qkvz":    "blk.#.ssm_in",
	"layers.#.linear_attn.in_proj_ba":      "blk.#.ssm_ba",
	"layers.#.linear_attn.conv1d":          "blk.#.ssm_conv1d",
	"layers.#.linear_attn.dt_bias":         "blk.#.ssm_dt.bias",
	"layers.#.linear_attn.A_log":           "blk.#.ssm_a!",
	"layers.#.linear_attn.norm":            "blk.#.ssm_norm",
	"layers.#.linear_attn.out_proj":        "blk.#.ssm_out",
	"layers.#.mlp.shared_expert_gate":      "blk.#.ffn_gate_inp_shexp",
	"layers.#.mlp.shared_expert.gate_proj": "blk.#.ffn_gate_shexp",
	"layers.#.mlp.shared_expert.up_proj":   "blk.#.ffn_up_shexp",
	"layers.#.mlp.shared_expert.down_proj": "blk.#.ffn_down_shexp",
})

type qwen35 struct {
	common
	hybridSettings
	ropeSettings
	expertSettings
	FeedForward int64 `gguf:"feed_forward_length" hf:"intermediate_size" range:"0,4194304"`
	SharedWidth int64 `gguf:"expert_shared_feed_forward_length" hf:"shared_expert_intermediate_size" range:"0,4194304"`
	Normalise   bool  `gguf:"norm_top_k_prob" hf:"norm_topk_prob"` // the key is ollama's

	Interval   int                        `gguf:"full_attention_interval" hf:"full_attention_interval" range:"1,1024"`
	Recurrent  modelfile.PerLayer[bool]   `gguf:"attention.recurrent_layers"`
	LayerTypes modelfile.PerLayer[string] `hf:"layer_types"`
	// Tiled says that value head h reads key head h % StateGroups, as in a GGUF of Qwen3.5.
	Tiled bool `gguf:"ssm.v_head_reordered"`
	// Sections is how many of the rope's pairs follow an image's time, height and width.
	// In text the three positions are equal, so it is an ordinary rope.
	Sections []int64 `gguf:"rope.dimension_sections,rope.mrope_section,mrope_sections" hf:"rope_parameters.mrope_section" range:"0,512"`

	_ modelfile.Only `hf:"hidden_act" only:"silu,swish"`
	_ modelfile.Only `hf:"output_gate_type" only:"silu,swish"`
	_ modelfile.Only `hf:"attn_output_gate" only:"true"`
	_ modelfile.Only `hf:"use_sliding_window" only:"false"`
	_ modelfile.Only `hf:"decoder_sparse_step" only:"1"`
	_ modelfile.Only `hf:"mlp_only_layers" only:",[]"`

	attention nn.Attention
	mixture   nn.Experts
}

func newQwen35(f *modelfile.File) architecture {
	m := &qwen35{Normalise: true, Interval: 4, Tiled: f.Kind == "qwen35" || f.Kind == "qwen35moe", Sections: []int64{11, 11, 10}}
	if m.Epsilon = 1e-6; f.IsFolder {
		m.HeadDim, m.RotatedShare = 256, 0.25
		m.StateHeads, m.StateGroups, m.StateKeyDim, m.StateValueDim, m.Kernel = 32, 16, 128, 128, 4
	}
	return m
}

func (m *qwen35) prepare(f *modelfile.File) (err error) {
	for _, kind := range m.LayerTypes.Each {
		if kind != "linear_attention" && kind != "full_attention" {
			return fmt.Errorf("layer_types has %.40q, which is not supported in this family: use a model with full and linear attention", kind)
		}
		m.Recurrent.Each = append(m.Recurrent.Each, kind == "linear_attention")
	}
	if m.attention, err = m.hybrid(f, m.Width); err != nil {
		return err
	}
	if m.attention.Rope, err = m.rope(f, &m.Config, m.attention.HeadDim); err != nil {
		return err
	}
	if m.Experts > 0 {
		m.mixture, err = m.experts(f, m.allLayers(), m.FeedForward)
		m.mixture.Normalise = m.Normalise || f.IsFolder && f.Kind != "qwen3_next" // only its code reads the setting
	}
	if !f.IsFolder {
		rename(f.Tensors, `\.ssm_dt$`, ".ssm_dt.bias") // ollama's name
		return err
	}
	return cmp.Or(err, f.Tensors.Change(`\b((attn|attn_[qk]|post_attention|output|shared_head)_|[eh])norm\.weight$`, modelfile.PlusOne))
}

func (m *qwen35) isRecurrent(layer int) bool {
	switch {
	case int64(layer) == m.Layers: // the draft head
		return false
	case m.Recurrent.Each != nil:
		return m.Recurrent.At(layer)
	case slices.Contains(m.KVHeads.Each, 0):
		return m.KVHeads.At(layer) == 0
	}
	return (layer+1)%m.Interval != 0
}

func (m *qwen35) forward(s nn.Scope) *graph.Tensor { return s.Stack(m.block) }

func (m *qwen35) block(l nn.Scope, x *graph.Tensor) *graph.Tensor {
	mix := m.gatedAttention
	if m.isRecurrent(l.Index) {
		mix = m.deltaNet
	}
	x = l.Residual("attn_out", x, mix(l, l.RMSNorm("attn_norm", x)))
	return l.Residual("out", x, m.feedForward(l, l.RMSNorm("post_attention_norm", x)))
}

// gatedAttention has a gate for each head, which attn_q gives after the head's query.
func (m *qwen35) gatedAttention(l nn.Scope, x *graph.Tensor) *graph.Tensor {
	a := m.attention
	h := l.Project("attn_qkv", x,
		nn.Part{Name: "attn_q", Size: 2 * a.Heads * a.HeadDim}, nn.Part{Name: "attn_k", Size: a.KVHeads * a.HeadDim}, nn.Part{Name: "attn_v", Size: a.KVHeads * a.HeadDim})
	both := nn.Heads(h[0], a.Heads)
	q := l.Rotate(a.Rope, l.RMSNorm("attn_q_norm", both.Slice(0, 0, a.HeadDim)))
	k := l.Rotate(a.Rope, l.RMSNorm("attn_k_norm", nn.Heads(h[1], a.KVHeads)))
	y := l.Attend(a, q, k, nn.Heads(h[2], a.KVHeads)).Mul(both.Slice(0, a.HeadDim, a.HeadDim).Sigmoid())
	return l.Linear("attn_output", l.Prune(nn.JoinHeads(y)), m.Width)
}

func (m *qwen35) deltaNet(l nn.Scope, x *graph.Tensor) *graph.Tensor {
	keys := m.StateGroups * m.StateKeyDim
	qkv := []nn.Part{{Name: "q", Size: keys}, {Name: "k", Size: keys}, {Name: "v", Size: m.StateWidth}}
	gate, beta, alpha := nn.Part{Name: "attn_gate", Size: m.StateWidth}, nn.Part{Name: "ssm_beta", Size: m.StateHeads}, nn.Part{Name: "ssm_alpha", Size: m.StateHeads}
	// Qwen3-Next fuses the projections, with those of each key head together.
	var h, rates []*graph.Tensor
	if l.Has("ssm_in.weight") {
		h = l.ProjectFused("ssm_in", x, m.StateGroups, append(qkv, gate)...)
	} else {
		h = append(l.ProjectFused("attn_qkv", x, 1, qkv...), l.Project("", x, gate)...)
	}
	if l.Has("ssm_ba.weight") {
		rates = l.ProjectFused("ssm_ba", x, m.StateGroups, beta, alpha)
	} else {
		rates = l.Project("", x, beta, alpha)
	}
	convolved := l.ShortConv(m.Kernel, h, qkv...)
	decay := m.steps(l, rates[1]).Mul(l.Weight("ssm_a", nn.Bias, m.StateHeads))
	y := l.LinearAttention("delta_rule", graph.LinearAttention{
		Queries: m.keyHeads(l, convolved[0], 1/math.Sqrt(float64(m.StateKeyDim))), Keys: m.keyHeads(l, convolved[1], 1),
		Values: nn.Heads(convolved[2], m.StateHeads), Decay: decay, Beta: rates[0].Sigmoid(),
		Tiled: m.Tiled && !l.Has("ssm_ba.weight"), // ollama imports Qwen3-Next as qwen35moe
	})
	return l.Linear("ssm_out", l.Prune(h[3].SwiGLU(nn.JoinHeads(l.RMSNorm("ssm_norm", y)))), m.Width)
}

// keyHeads cuts queries or keys into heads, and scales each to the given Euclidean length.
func (m *qwen35) keyHeads(l nn.Scope, x *graph.Tensor, length float64) *graph.Tensor {
	const epsilon = 1e-6 // added to the sum of the squares
	size := float64(m.StateKeyDim)
	gains := l.Constant("l2_norm_gains", slices.Repeat([]float32{float32(length / math.Sqrt(size))}, int(size))...)
	return nn.Heads(x, m.StateGroups).RMSNorm(gains, float32(epsilon/size))
}

func (m *qwen35) feedForward(l nn.Scope, x *graph.Tensor) *graph.Tensor {
	if m.Experts == 0 {
		return l.FeedForward("", x, m.FeedForward, nn.SwiGLU)
	}
	share := l.Builder.MatMul(l.Weight("ffn_gate_inp_shexp.weight", nn.Exact, m.Width, 1), x).Sigmoid()
	// The shared expert is weighed before its last matrix, where its rows are narrower.
	weighed := func(gate, up *graph.Tensor) *graph.Tensor { return gate.SwiGLU(up).Mul(share) }
	return l.Experts(m.mixture, x).Add(l.FeedForward("_shexp", x, cmp.Or(m.SharedWidth, m.FeedForward), weighed))
}

func tinyQwen35(change func(s *Shape)) Shape {
	s := tinyWith(change)
	s.HeadDim, s.Ranges, s.Keys = 64, slowDecays, qwen35Keys(2, 6, 3, 16, 3, 3, 2, 0)
	return s
}

func qwen35Keys(interval, heads, keyHeads, headDim int64, sections ...int32) func(Shape, Keys) {
	return func(s Shape, k Keys) {
		stateKeys(k, heads, keyHeads, headDim, headDim)
		k.Int("full_attention_interval", interval)
		k.Float("rope.freq_base", 1e7)
		k.Int("rope.dimension_count", s.HeadDim/4)
		k.Ints("rope.dimension_sections", sections...)
		if s.Experts > 0 {
			k.Int("expert_feed_forward_length", s.FeedForward)
			k.Int("expert_shared_feed_forward_length", s.FeedForward)
		}
	}
}
