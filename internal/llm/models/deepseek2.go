package models

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/nn"
)

// DeepSeek V2, V3 and R1, Kimi K2 and GLM-4.7-Flash: latent attention, and experts.
func init() {
	register(family{
		arch: "deepseek2", modelTypes: []string{"deepseek_v2", "deepseek_v3", "kimi_k2", "kimi_k25", "kimi_vl", "glm4_moe_lite"},
		settings: func(f *modelfile.File) architecture { return newDeepSeek2(f) },
		aliases:  map[string]string{"num_mtp_layers": "num_nextn_predict_layers"},
		harmless: deepseek2Harmless + `|ignore_index|projection_.*|use_unified_vision_chunk|video_placeholder`,
		names:    deepseek2Names,
		drafts:   true,
		skipped:  `(model\.)?mm_projector\..*`,
		tiny:     map[string]Shape{"deepseek2": tinyDeepSeekV3(), "deepseek2-lite": tinyDeepSeekV2Lite()},
		presets:  map[string]Shape{"deepseek-v3": deepseekV3(), "deepseek-v2-lite": deepseekV2Lite(), "glm-4.7-flash": glmFlash()},
	})
}

// deepseek2Harmless has the sizes that follow from others.
const deepseek2Harmless = routedHarmless + `|head_dim|qk_head_dim|num_key_value_heads|attention\.head_count_kv`

var deepseek2Names = llamaNames.With(routingNames).With(modelfile.Names{
	"layers.#.self_attn.q_a_proj":           "blk.#.attn_q_a",
	"layers.#.self_attn.q_a_layernorm":      "blk.#.attn_q_a_norm",
	"layers.#.self_attn.q_b_proj":           "blk.#.attn_q_b",
	"layers.#.self_attn.kv_a_proj_with_mqa": "blk.#.attn_kv_a_mqa",
	"layers.#.self_attn.kv_a_layernorm":     "blk.#.attn_kv_a_norm",
	"layers.#.self_attn.kv_b_proj":          "blk.#.attn_kv_b",
})

type deepseek2 struct {
	common
	ropeSettings
	routedLayers
	Heads      int64 `gguf:"attention.head_count" hf:"num_attention_heads" range:"1,4096"`
	QueryRank  int64 `gguf:"attention.q_lora_rank" hf:"q_lora_rank" range:"0,1048576"`
	Rank       int64 `gguf:"attention.kv_lora_rank" hf:"kv_lora_rank" range:"1,1024"`
	RotatedDim int64 `gguf:"rope.dimension_count" hf:"qk_rope_head_dim" range:"2,1024"`
	PlainDim   int64 `hf:"qk_nope_head_dim" range:"1,4096"`
	// A GGUF that has the keys ending in _mla gives the cache's sizes in the others.
	KeyDim      int64 `gguf:"attention.key_length_mla,attention.key_length" range:"0,4096"`
	ValueDim    int64 `gguf:"attention.value_length_mla,attention.value_length" hf:"v_head_dim" range:"1,4096"`
	Interleaved bool  `hf:"rope_interleave"`

	// Only Mistral Large 3 has these, and its folder has no config.json.
	TemperatureScale  float64        `gguf:"attention.temperature_scale"`
	TemperatureLength int            `gguf:"attention.temperature_length"`
	_                 modelfile.Only `hf:"rope_parameters.llama_4_scaling_beta" only:"0"`

	attention nn.LatentAttention
}

// newDeepSeek2 has the defaults of transformers for a folder, which are V3's unless it is of another kind.
func newDeepSeek2(f *modelfile.File) *deepseek2 {
	m := &deepseek2{Rank: 512, RotatedDim: 64, PlainDim: 128, ValueDim: 128, Interleaved: true}
	if m.Epsilon = 1e-6; !f.IsFolder {
		return m
	}
	m.QueryRank = 1536
	switch f.Kind {
	case "deepseek_v2":
		m.Experts, m.routingSettings = 64, routingSettings{Scoring: "softmax", Choice: "greedy", SharedExperts: 2}
	case "glm4_moe_lite":
		m.Epsilon, m.QueryRank, m.PlainDim, m.ValueDim, m.DenseLayers, m.Experts, m.ExpertsUsed = 1e-5, 768, 192, 256, 1, 64, 4
		m.routingSettings = routingSettings{Scoring: "sigmoid", Normalise: true, WeightScale: 1.8, SharedExperts: 1}
	default:
		m.DenseLayers, m.Experts, m.ExpertsUsed = 3, 256, 8
		m.routingSettings = routingSettings{Scoring: "sigmoid", Groups: 8, GroupsUsed: 4, Normalise: true, WeightScale: 2.5, SharedExperts: 1}
	}
	return m
}

func (m *deepseek2) prepare(f *modelfile.File) error {
	if !f.IsFolder {
		m.completeGGUF(f)
	}
	if m.PlainDim < 1 {
		return fmt.Errorf("a key has %d values, of which %d rotate: download or convert the model again", m.KeyDim, m.RotatedDim)
	}
	m.RopeDims = m.RotatedDim
	rope, err := m.rope(f, &m.Config, m.RotatedDim)
	if err != nil {
		return err
	}
	rope.Interleaved = m.Interleaved
	scale := 1 / math.Sqrt(float64(m.PlainDim+m.RotatedDim))
	if m.Scaling == "yarn" {
		scale *= math.Pow(m.yarnGain(m.MScaleOfAll), 2)
	}
	m.attention = nn.LatentAttention{
		Heads: m.Heads, Rank: m.Rank, QueryRank: m.QueryRank, PlainDim: m.PlainDim, ValueDim: m.ValueDim,
		Rope: rope, Scale: float32(scale), Temperature: nn.Temperature{Scale: m.TemperatureScale, Length: m.TemperatureLength},
	}
	for layer := range m.allLayers() {
		if err := m.splitKeysAndValues(f.Tensors, fmt.Sprintf("blk.%d.", layer)); err != nil {
			return err
		}
	}
	return m.prepareExperts(f, m.allLayers())
}

// completeGGUF derives the settings that a GGUF has in another form, or lacks.
func (m *deepseek2) completeGGUF(f *modelfile.File) {
	m.PlainDim = m.KeyDim - m.RotatedDim
	// It has a tenth of mscale_all_dim, which equals mscale in all published models.
	m.MScale, m.MScaleOfAll, m.LogMultiplier = 10*m.LogMultiplier, 10*m.LogMultiplier, 0
	// V2's files and GLM's do not name the router. Only the sigmoid one has a bias.
	m.Scoring = "softmax"
	for name := range f.Tensors {
		if strings.HasSuffix(name, ".exp_probs_b.bias") {
			m.Scoring = "sigmoid"
		}
	}
	if m.ScoringCode <= 1 && m.Scoring == "softmax" {
		m.Choice = "group_limited_greedy"
	}
}

// splitKeysAndValues derives attn_k_b and attn_v_b from attn_kv_b, which is all that
// folders and older GGUF files have.
func (m *deepseek2) splitKeysAndValues(tensors modelfile.Tensors, layer string) error {
	both, ok := tensors[layer+"attn_kv_b.weight"]
	if !ok {
		return nil
	}
	if want := []int64{m.Rank, m.Heads * (m.PlainDim + m.ValueDim)}; !slices.Equal(both.Shape, want) {
		return fmt.Errorf("tensor %q is %v, and the configuration makes it %v: download or convert the model again", both.Name, both.Shape, want)
	}
	delete(tensors, both.Name)
	both.Shape = []int64{m.Rank, m.PlainDim + m.ValueDim, m.Heads}
	values, err := modelfile.Rows(both, layer+"attn_v_b.weight", m.ValueDim, m.PlainDim)
	if err != nil {
		return err
	}
	keys, err := modelfile.Rows(both, layer+"attn_k_b.weight", m.PlainDim, 0)
	if err != nil {
		return err
	}
	if keys.Type.Quantized() { // blocks run along the rows, and new ones would round again
		keys = modelfile.Convert(keys, graph.F16)
	}
	tensors[values.Name] = values
	tensors[keys.Name], err = modelfile.Transpose(keys)
	return err
}

func (m *deepseek2) forward(s nn.Scope) *graph.Tensor { return s.Stack(m.block) }

func (m *deepseek2) block(l nn.Scope, x *graph.Tensor) *graph.Tensor {
	x = l.Residual("attn_out", x, l.LatentAttention(m.attention, l.RMSNorm("attn_norm", x)))
	return l.Residual("out", x, m.feedForward(l, l.RMSNorm("ffn_norm", x)))
}
