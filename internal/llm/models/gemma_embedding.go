package models

import (
	"errors"

	"github.com/weft/weft/internal/llm/modelfile"
)

// EmbeddingGemma is Gemma 3 with attention both ways, a mean, and two linear layers after
// it. Its folders are gemma3_text models that set use_bidirectional_attention.
func init() {
	register(family{
		arch: "gemma-embedding",
		settings: func(*modelfile.File) architecture {
			m := &gemmaEmbedding{gemma3: gemma3{WindowRopeBase: defaultRopeBase, BothWays: true}}
			m.Epsilon, m.RopeBase, m.Pattern.All, m.Pooling, m.Bidirectional = 1e-6, 1e6, 6, modelfile.MeanPooling, true
			return m
		},
		harmless: `dense_[23]_feat_in`, // the layer before each shows it
		names:    gemmaNames,
		tiny: map[string]Shape{"gemma-embedding": tinyWith(func(s *Shape) {
			s.HeadDim, s.Pooling, s.Tied = 32, modelfile.MeanPooling, true
			s.Keys = func(s Shape, k Keys) {
				k.Float("rope.freq_base", 1e6)
				k.Int("attention.sliding_window", 24)
				k.Int("attention.sliding_window_pattern", 2)
				k.Int("dense_2_feat_in", s.Width)
				k.Int("dense_2_feat_out", 2*s.Width)
				k.Int("dense_3_feat_in", 2*s.Width)
				k.Int("dense_3_feat_out", s.Width)
			}
		})},
	})
}

type gemmaEmbedding struct {
	gemma3
	Inner   int64 `gguf:"dense_2_feat_out" range:"0,65536"`
	Outputs int64 `gguf:"dense_3_feat_out" range:"0,65536"`
}

func (m *gemmaEmbedding) prepare(f *modelfile.File) error {
	if m.Inner == 0 || m.Outputs == 0 {
		return errors.New("it was converted without the Dense modules dense_2 and dense_3, so its vectors would not be the model's: " +
			"use the model's folder, or a GGUF converted with --sentence-transformers-dense-modules")
	}
	m.Dense = []modelfile.Dense{{Name: "dense_2", Outputs: m.Inner}, {Name: "dense_3", Outputs: m.Outputs}}
	return m.gemma3.prepare(f)
}

// attendBothWays turns the window, which the files give as its whole span, into its reach to each side.
func (m *gemma3) attendBothWays() error {
	if !m.Embeds() {
		return errors.New("it sets use_bidirectional_attention and does not say how it pools: download its modules.json and the folders that it lists")
	}
	if m.Bidirectional = true; m.Window != 0 {
		m.Window = m.Window/2 + 1
	}
	return nil
}
