package models

import "github.com/weft/weft/internal/llm/modelfile"

// Qwen2 and 2.5 are Llama with biases on the queries, keys and values. Qwen3 has a
// norm on each head of the queries and keys instead, and may have experts.
func init() {
	register(family{
		arch: "qwen2", modelTypes: []string{"qwen2"},
		settings: func(*modelfile.File) architecture { return newQwen() },
		harmless: `use_mrope`,
		names:    llamaNames,
		tiny:     map[string]Shape{"qwen2": tinyWith(func(s *Shape) { s.Optional = `attn_[qkv]\.bias` })},
	})
	register(family{
		arch: "qwen3", modelTypes: []string{"qwen3"},
		settings: func(f *modelfile.File) architecture {
			m := newQwen()
			if m.normHeads = true; f.IsFolder {
				m.HeadDim = 128
			}
			return m
		},
		names: llamaNames,
		// As in the real ones, the heads together are wider than the model.
		tiny: map[string]Shape{"qwen3": tinyWith(func(s *Shape) { s.HeadDim = 32 })},
	})
	register(family{
		arch: "qwen3moe", modelTypes: []string{"qwen3_moe"},
		settings: func(f *modelfile.File) architecture {
			m := newQwen()
			m.normHeads, m.Experts, m.ExpertsUsed, m.FirstWindowLayer, m.Normalise = true, 128, 8, 0, !f.IsFolder
			return m
		},
		harmless: `shared_expert_intermediate_size|expert_shared_feed_forward_length`, // any such expert's tensors are refused
		names:    llamaNames.With(expertNames),
		tiny: map[string]Shape{"qwen3moe": tinyWith(func(s *Shape) {
			s.HeadDim, s.FeedForward, s.Experts, s.ExpertsUsed, s.Keys = 32, 64, 8, 3, qwenExpertKeys
		})},
		presets: map[string]Shape{"qwen3-30b-a3b": {
			Layers: 48, Width: 2048, FeedForward: 768, Experts: 128, ExpertsUsed: 8, Heads: 32, KVHeads: 4, HeadDim: 128,
			Vocab: 151936, Merges: 151387, Context: 40960, Keys: qwenExpertKeys,
		}},
	})
}

func qwenExpertKeys(s Shape, k Keys) {
	k.Int("expert_feed_forward_length", s.FeedForward)
	k.Float("rope.freq_base", 1e6)
}

type qwen struct {
	decoder
	UseWindow        bool           `hf:"use_sliding_window"`
	FirstWindowLayer int            `hf:"max_window_layers"`
	Normalise        bool           `gguf:"expert_weights_norm" hf:"norm_topk_prob"`
	_                modelfile.Only `hf:"decoder_sparse_step" only:"1"`
	_                modelfile.Only `hf:"mlp_only_layers" only:",[]"`
	_                modelfile.Only `hf:"dual_chunk_attention_config"`

	normHeads bool
}

func newQwen() *qwen {
	m := &qwen{decoder: newDecoder(), FirstWindowLayer: 28}
	m.Window = 4096
	return m
}

func (m *qwen) prepare(f *modelfile.File) error {
	switch {
	case f.IsFolder && !m.UseWindow, !f.IsFolder && !f.Settings.Has("attention.sliding_window"):
		m.Window = 0
	case f.IsFolder && m.Experts == 0:
		m.Pattern.Each = make([]int, m.Layers)
		for layer := m.FirstWindowLayer; layer < int(m.Layers); layer++ {
			m.Pattern.Each[layer] = 1
		}
	}
	err := m.decoder.prepare(f)
	m.attention.NormHeads, m.mixture.Normalise = m.normHeads, m.Normalise
	return err
}
