package models

import (
	"cmp"

	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/nn"
)

// Mistral Small 3.1 and 3.2 are Mistral with a vision tower. Ministral 3 and Devstral 2
// also stretch the rope by YaRN, and scale up the queries of late positions.
func init() {
	register(family{
		arch: "mistral3", modelTypes: []string{"mistral3", "ministral3"},
		settings: newMistral3,
		aliases: map[string]string{ // ollama's
			"rope.scaling.beta_fast": "rope.scaling.yarn_beta_fast", "rope.scaling.beta_slow": "rope.scaling.yarn_beta_slow",
			"rope.scaling.mscale_all_dim": "rope.scaling.yarn_log_multiplier", "rope.scaling_beta": "attention.temperature_scale",
		},
		harmless: `rope_parameters\.max_position_embeddings|image_token_index|image_seq_length|multimodal_projector_bias|projector_hidden_act|` +
			`spatial_merge_size|vision_feature_layer`,
		names: llamaNames,
		tiny: map[string]Shape{"mistral3": tiny.With(func(_ Shape, k Keys) {
			k.Float("rope.freq_base", 1e6)
			k.String("rope.scaling.type", "yarn")
			k.Float("rope.scaling.factor", 16)
			k.Int("rope.scaling.original_context_length", 64)
			k.Float("rope.scaling.yarn_log_multiplier", 1)
			k.Float("attention.temperature_scale", 0.1)
		})},
	})
}

type mistral3 struct {
	decoder
	Temperature  float64        `gguf:"attention.temperature_scale" hf:"rope_parameters.llama_4_scaling_beta" range:"0,100"`
	OllamaMScale float64        `gguf:"rope.scaling.mscale"`
	_            modelfile.Only `gguf:"rope.scaling.extrapolation_factor" only:"1"`
	_            modelfile.Only `hf:"model_type" only:"mistral,ministral3,mistral3"` // the text model's
}

func newMistral3(f *modelfile.File) architecture {
	m := &mistral3{decoder: newDecoder()}
	if !f.IsFolder {
		return m
	}
	var text struct {
		Type string `hf:"model_type"`
	}
	// These are the defaults of transformers. A model_type that cannot be read is reported with the other settings.
	m.Layers, m.Width, m.FeedForward, m.Heads, m.KVHeads = 32, 4096, 14336, 32, 8
	if f.Settings.Decode(&text) != nil || text.Type != "ministral3" {
		m.Context, m.Window = 131072, 4096
		return m
	}
	m.Layers, m.HeadDim, m.Context, m.Epsilon = 34, 128, 262144, 1e-5
	if !f.Settings.Has("rope_parameters") && !f.Settings.Has("rope_scaling") {
		m.Scaling, m.RopeBase, m.Factor, m.OriginalContext, m.MScale, m.MScaleOfAll, m.Temperature = "yarn", 1e6, 16, 16384, 1, 1, 0.1
	}
	return m
}

func (m *mistral3) prepare(f *modelfile.File) error {
	if !f.IsFolder {
		m.MScale, m.MScaleOfAll, m.LogMultiplier = cmp.Or(m.OllamaMScale, 1), m.LogMultiplier, 0
	}
	err := m.decoder.prepare(f)
	m.interleave(f)
	m.attention.Temperature = nn.Temperature{Scale: m.Temperature, Length: int(m.OriginalContext)}
	return err
}
