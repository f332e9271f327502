package models

import (
	"errors"
	"math"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/nn"
)

// Gemma 3 has a norm after each sublayer as well as before. Five layers in six see
// only a window, and have a rope of their own, which is never scaled.
func init() {
	register(family{
		arch: "gemma3", modelTypes: []string{"gemma3", "gemma3_text"},
		settings: newGemma3,
		// Gemma 3's code reads no cap on the scores, though its files may have the setting.
		harmless: `cache_implementation|attn_logit_softcapping|hidden_act`,
		names:    gemmaNames,
		tiny: map[string]Shape{"gemma3": tinyWith(func(s *Shape) {
			s.HeadDim, s.Ranges = 32, map[string][2]float32{embedding: {-0.2, 0.2}}
			s.Keys = func(_ Shape, k Keys) {
				k.Float("rope.freq_base", 1e6)
				k.Int("attention.sliding_window", 24)
				k.Int("attention.sliding_window_pattern", 2)
			}
		})},
	})
}

var gemmaNames = llamaNames.With(modelfile.Names{
	"layers.#.post_attention_layernorm":   "blk.#.post_attention_norm",
	"layers.#.pre_feedforward_layernorm":  "blk.#.ffn_norm",
	"layers.#.post_feedforward_layernorm": "blk.#.post_ffw_norm",
})

type gemma3 struct {
	common
	headSettings
	ropeSettings
	windowSettings
	FeedForward    int64          `gguf:"feed_forward_length" hf:"intermediate_size" range:"1,4194304"`
	GlobalRopeBase float32        `gguf:"rope.global.freq_base"` // ollama's name
	WindowRopeBase float32        `gguf:"rope.freq_base_swa,rope.local.freq_base" hf:"rope_parameters.sliding_attention.rope_theta,rope_local_base_freq" range:"1,1e12"`
	QueryDivisor   float64        `hf:"query_pre_attn_scalar" range:"1e-3,1e6"`
	BothWays       bool           `hf:"use_bidirectional_attention"` // see gemma_embedding.go
	LogitCap       float32        `gguf:"final_logit_softcapping" hf:"final_logit_softcapping"`
	_              modelfile.Only `hf:"rope_parameters.sliding_attention.rope_type" only:"default"`
	_              modelfile.Only `hf:"hidden_activation" only:"gelu_pytorch_tanh,gelu_new,gelu_fast"`

	full, sliding nn.Attention
}

func newGemma3(f *modelfile.File) architecture {
	m := &gemma3{WindowRopeBase: defaultRopeBase}
	m.Epsilon, m.RopeBase, m.Pattern.All = 1e-6, 1e6, 6
	if f.IsFolder { // the published files leave out what equals these defaults of transformers
		m.Layers, m.Width, m.FeedForward, m.Vocab, m.Context = 26, 2304, 9216, 262208, 131072
		m.Heads, m.KVHeads, m.HeadDim, m.QueryDivisor, m.Window = 8, 4, 256, 256, 4096
	}
	return m
}

// The depths by which models are known where no key tells them apart.
const gemma1BLayers, gemma27BLayers = 26, 62

// mendOllama is for the files that ollama converted, which name the rope's base
// otherwise or not at all. They lack the scaling that all but the smallest models
// have, and hold Gemma 2's cap on the logits, which Gemma 3 does not have.
func (m *gemma3) mendOllama() {
	if m.GlobalRopeBase != 0 {
		m.RopeBase = m.GlobalRopeBase
	}
	if m.LogitCap = 0; m.Factor == 0 && m.Layers > gemma1BLayers {
		m.Factor = 8
	}
}

func (m *gemma3) prepare(f *modelfile.File) (err error) {
	if !f.IsFolder && !m.BothWays && !f.Settings.Has("rope.freq_base") {
		m.mendOllama()
	}
	if m.BothWays {
		if err := m.attendBothWays(); err != nil {
			return err
		}
	}
	if m.full, err = m.heads(m.Width); err != nil {
		return err
	}
	switch m.full.NormHeads = true; {
	case f.IsFolder:
		m.full.Scale = float32(1 / math.Sqrt(m.QueryDivisor))
		err = f.Tensors.Change(`norm\.weight$`, modelfile.PlusOne)
	case m.Layers == gemma27BLayers:
		m.full.Scale = float32(math.Sqrt(float64(m.Heads) / float64(m.Width)))
	}
	if err != nil {
		return err
	}
	m.full.Rope, err = m.rope(f, &m.Config, m.full.HeadDim)
	m.sliding = m.full
	m.sliding.Window, m.sliding.Rope = m.Window, nn.Rope{Dims: m.full.Rope.Dims, Base: m.WindowRopeBase}
	return errors.Join(err, m.checkLayerTypes())
}

func (m *gemma3) forward(s nn.Scope) *graph.Tensor {
	x := s.Embed().Scale(float32(math.Sqrt(float64(m.Width))), 0)
	for l := range s.Blocks() {
		attention := m.full
		if m.window(l.Index) != 0 {
			attention = m.sliding
		}
		h := l.SelfAttention(attention, l.RMSNorm("attn_norm", x))
		x = l.Residual("attn_out", x, l.RMSNorm("post_attention_norm", h))
		h = l.FeedForward("", l.RMSNorm("ffn_norm", x), m.FeedForward, nn.GeGLU)
		x = l.Residual("out", x, l.RMSNorm("post_ffw_norm", h))
	}
	if x = s.Output(s.RMSNorm("output_norm", x)); m.Embeds() {
		return x
	}
	return nn.SoftCap(x, m.LogitCap)
}
