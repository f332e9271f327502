package models

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/nn"
)

// gpt-oss has a window in every second layer, a sink for each head, and biases
// throughout. Its experts are published in MXFP4.
func init() {
	register(family{
		arch: "gpt-oss", otherArchs: []string{"gptoss"}, modelTypes: []string{"gpt_oss"},
		settings: newGPTOSS,
		harmless: `experts_per_token|initial_context_length`, // these repeat other settings
		names: llamaNames.With(expertNames).With(modelfile.Names{
			"layers.#.self_attn.sinks":               "blk.#.attn_sinks",
			"layers.#.post_attention_layernorm":      "blk.#.post_attention_norm",
			"layers.#.mlp.router":                    "blk.#.ffn_gate_inp",
			"layers.#.mlp.experts.gate_up_proj_bias": "blk.#.ffn_gate_up_exps.bias",
			"layers.#.mlp.experts.down_proj_bias":    "blk.#.ffn_down_exps.bias",
		}),
		reordered: `_exps\.`,
		// llama.cpp rounds the ends of YaRN's blend to whole pairs. With this rope they are whole.
		tiny: map[string]Shape{"gpt-oss": gptOSSShape(tinyWith(func(s *Shape) { s.FeedForward, s.Experts, s.ExpertsUsed = 64, 4, 2 }), 24, 10400, 640, 1.6)},
		presets: map[string]Shape{"gpt-oss-20b": gptOSSShape(Shape{
			Layers: 24, Width: 2880, FeedForward: 2880, Experts: 32, ExpertsUsed: 4, Heads: 64, KVHeads: 8, HeadDim: 64,
			Vocab: 201088, Merges: 446189, Context: 131072,
			Types: map[string]graph.Type{"ffn_gate_exps": graph.MXFP4, "ffn_up_exps": graph.MXFP4, "ffn_down_exps": graph.MXFP4},
		}, 128, 150000, 4096, 32)},
	})
}

type gptOSS struct {
	decoder
	WindowRopeBase float32        `gguf:"rope.freq_base_swa"`
	_              modelfile.Only `hf:"swiglu_limit" only:"7"`
}

func newGPTOSS(f *modelfile.File) architecture {
	m := &gptOSS{decoder: newDecoder()}
	m.Epsilon, m.RopeBase, m.Window, m.Pattern.All = 1e-5, 150000, 128, 2
	if !f.IsFolder {
		m.Scaling, m.Truncate = "yarn", new(false) // a GGUF has no key for the second, and ollama's none for the first
		return m
	}
	// These are the defaults of transformers.
	m.Layers, m.Width, m.FeedForward, m.Context = 36, 2880, 2880, 131072
	m.Heads, m.KVHeads, m.HeadDim, m.Experts, m.ExpertsUsed = 64, 8, 64, 128, 4
	if !f.Settings.Has("rope_parameters") && !f.Settings.Has("rope_scaling") {
		m.Scaling, m.Factor, m.OriginalContext, m.Truncate = "yarn", 32, 4096, new(false)
	}
	return m
}

func (m *gptOSS) prepare(f *modelfile.File) error {
	if m.Experts == 0 {
		return errors.New("it has no experts, and every gpt-oss model has: download or convert the model again")
	}
	if m.Factor == 0 && !f.IsFolder {
		m.Scaling = ""
	}
	if f.IsFolder {
		if err := f.Tensors.Change(`_exps\.weight$`, transposeUnlessMXFP4); err != nil {
			return err
		}
	}
	for layer := range m.Layers {
		if err := standardiseGPTOSS(f, fmt.Sprintf("blk.%d.", layer)); err != nil {
			return err
		}
	}
	if shape := f.Tensors["blk.0.ffn_down_exps.weight"].Shape; m.FeedForward == 0 && len(shape) > 0 {
		m.FeedForward = shape[0] // ollama's files do not say
	}
	return m.decoder.prepare(f)
}

// transposeUnlessMXFP4 is for a folder's experts, whose rows are their inputs if they are not quantised.
func transposeUnlessMXFP4(t modelfile.Tensor) (modelfile.Tensor, error) {
	if t.Type == graph.MXFP4 {
		return t, nil
	}
	return modelfile.Transpose(t)
}

// ollamaGPTOSSNames gives the usual names of those that ollama's files have otherwise.
var ollamaGPTOSSNames = map[string]string{
	"attn_out.weight": "attn_output.weight", "attn_out.bias": "attn_output.bias",
	"attn_sinks": "attn_sinks.weight", "ffn_norm.weight": "post_attention_norm.weight",
}

// standardiseGPTOSS gives a layer the tensors that llama.cpp's converter writes. In
// folders and in ollama's files, the rows of the experts' gates and ups alternate.
func standardiseGPTOSS(f *modelfile.File, layer string) error {
	if f.Kind == "gpt-oss" {
		return nil
	}
	for stored, name := range ollamaGPTOSSNames {
		f.Tensors.Rename(layer+stored, layer+name)
	}
	for axis, ending := range []string{"_exps.bias", "_exps.weight"} {
		if t, ok := f.Tensors[layer+"ffn_gate_up"+ending]; ok {
			halves, err := modelfile.Deinterleave(t, axis)
			if err != nil {
				return err
			}
			for i, module := range []string{"ffn_gate", "ffn_up"} {
				f.Tensors[t.Name] = halves[i]
				f.Tensors.Rename(t.Name, layer+module+ending)
			}
		}
	}
	return nil
}

func (m *gptOSS) forward(s nn.Scope) *graph.Tensor {
	const limit, sharpness = 7, 1.702
	gateBounds, upBounds := s.Constant("gate_bounds", float32(math.Inf(-1)), limit), s.Constant("up_bounds", -limit, limit)
	experts := m.mixture
	// This is gate × sigmoid(sharpness × gate) × (up + 1).
	experts.Gate = func(gate, up *graph.Tensor) *graph.Tensor {
		return gate.Clamp(gateBounds).Scale(sharpness, 0).SwiGLU(up.Clamp(upBounds).Scale(1/sharpness, 1/sharpness))
	}
	x := s.Embed()
	for l := range s.Blocks() {
		attention := m.attention
		if attention.Window = m.window(l.Index); attention.Window != 0 {
			attention.Rope.Base = cmp.Or(m.WindowRopeBase, attention.Rope.Base)
		}
		attention.Sinks = l.Weight("attn_sinks.weight", nn.Bias, attention.Heads)
		x = l.Residual("attn_out", x, l.SelfAttention(attention, l.RMSNorm("attn_norm", x)))
		x = l.Residual("out", x, l.Experts(experts, l.RMSNorm("post_attention_norm", x)))
	}
	return s.Output(s.RMSNorm("output_norm", x))
}

func gptOSSShape(s Shape, window int64, ropeBase float32, originalContext int64, factor float32) Shape {
	s.Optional = `(attn_[qkv]|attn_output|ffn_gate_inp|ffn_(gate|up|down)_exps)\.bias`
	s.Ranges = map[string][2]float32{"attn_sinks.weight": {0, 4}}
	return s.With(func(s Shape, k Keys) {
		k.Int("expert_feed_forward_length", s.FeedForward)
		k.Int("attention.sliding_window", window)
		k.Float("rope.freq_base", ropeBase)
		k.String("rope.scaling.type", "yarn")
		k.Float("rope.scaling.factor", factor)
		k.Int("rope.scaling.original_context_length", originalContext)
	})
}
