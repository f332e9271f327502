package models

import (
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/nn"
)

// GLM-4.5, 4.6, 4.7 and Air: Llama's attention, with half of each head rotated, and DeepSeek's experts.
func init() {
	register(family{
		arch: "glm4moe", modelTypes: []string{"glm4_moe", "glm4v_moe"},
		settings: newGLM4MoE, drafts: true,
		aliases: map[string]string{"num_mtp_layers": "num_nextn_predict_layers"},
		// The tensors show which norms there are. The sections of a rope differ only within images.
		harmless: routedHarmless + `|use_qk_norm|rope\.dimension_sections|rope_parameters\.mrope_section`,
		names:    llamaNames.With(routingNames).With(modelfile.Names{"layers.#.post_attention_layernorm": "blk.#.post_attention_norm"}),
		tiny: map[string]Shape{"glm4moe": tinyWith(func(s *Shape) {
			s.HeadDim, s.Experts, s.ExpertsUsed, s.Optional = 32, 8, 3, glmAirOptional+`|attn_[qk]_norm\.weight`
			s.Keys = glmKeys(32)
		})},
		presets: map[string]Shape{"glm-4.5-air": {
			Layers: 46, Width: 4096, FeedForward: 10944, Heads: 96, KVHeads: 8, HeadDim: 128, Experts: 128, ExpertsUsed: 8,
			Vocab: 151552, Merges: 318088, Context: 131072, Optional: glmAirOptional, Keys: glmKeys(1408),
		}},
	})
}

const glmAirOptional = routerBias + `|attn_[qkv]\.bias`

func glmKeys(expertWidth int64) func(Shape, Keys) {
	return func(s Shape, k Keys) {
		routedKeys(k, 1, expertWidth, 1)
		k.Int("rope.dimension_count", s.HeadDim/2)
		k.Float("rope.freq_base", 1e6)
	}
}

type glm4moe struct {
	common
	headSettings
	ropeSettings
	routedLayers

	attention nn.Attention
}

func newGLM4MoE(f *modelfile.File) architecture {
	m := &glm4moe{}
	if m.Epsilon, m.Scoring = 1e-5, "sigmoid"; f.IsFolder {
		m.KVHeads, m.RotatedShare, m.DenseLayers, m.Experts, m.ExpertsUsed, m.SharedExperts, m.Normalise = 8, 0.5, 1, 128, 8, 1, true
	}
	return m
}

func (m *glm4moe) prepare(f *modelfile.File) (err error) {
	if m.attention, err = m.heads(m.Width); err != nil {
		return err
	}
	if m.attention.Rope, err = m.rope(f, &m.Config, m.attention.HeadDim); err != nil {
		return err
	}
	return m.prepareExperts(f, m.allLayers())
}

func (m *glm4moe) forward(s nn.Scope) *graph.Tensor { return s.Stack(m.block) }

func (m *glm4moe) block(l nn.Scope, x *graph.Tensor) *graph.Tensor {
	attention := m.attention
	attention.NormHeads = l.Has("attn_q_norm.weight")
	x = l.Residual("attn_out", x, l.SelfAttention(attention, l.RMSNorm("attn_norm", x)))
	return l.Residual("out", x, m.feedForward(l, l.RMSNorm("post_attention_norm", x)))
}
