package models

import "github.com/weft/weft/internal/llm/modelfile"

// Phi-3 and Phi-4 are Llama with fused projections and, for long contexts, LongRoPE.
func init() {
	register(family{
		arch: "phi3", modelTypes: []string{"phi3"},
		settings: func(*modelfile.File) architecture {
			m := &phi3{newDecoder()}
			m.Epsilon = 1e-5
			return m
		},
		harmless: `full_attn_mod|interpolate_factor|lm_head_bias`,
		names: llamaNames.With(modelfile.Names{
			"layers.#.self_attn.qkv_proj": "blk.#.attn_qkv",
			"layers.#.mlp.gate_up_proj":   "blk.#.ffn_up",
		}),
		tiny: map[string]Shape{"phi3": tinyWith(func(s *Shape) {
			s.Optional = `(attn_qkv|ffn_up)\.weight`
			s.Values = map[string][]float32{"rope_factors_short.weight": {1, 1, 1.1, 1.2, 1.5, 2}, "rope_factors_long.weight": {1, 1.5, 2, 3, 4, 8}}
			s.Keys = func(_ Shape, k Keys) {
				k.Int("rope.dimension_count", 12)
				k.Int("rope.scaling.original_context_length", 256)
				k.Float("rope.scaling.attn_factor", 1.2)
			}
		})},
	})
}

type phi3 struct{ decoder }

func (m *phi3) prepare(f *modelfile.File) error {
	if f.IsFolder && (m.Scaling == "su" || m.Scaling == "yarn") {
		m.Scaling = "longrope" // its earlier names
	}
	return m.decoder.prepare(f)
}
