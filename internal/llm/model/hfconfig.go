package model

import (
	"cmp"
	"fmt"
	"math"
	"slices"
)

// hfConfig is the part of config.json that shapes the computation.
type hfConfig struct {
	ModelType    string  `json:"model_type"`
	Layers       int64   `json:"num_hidden_layers"`
	Width        int64   `json:"hidden_size"`
	FeedForward  int64   `json:"intermediate_size"`
	Heads        int64   `json:"num_attention_heads"`
	KVHeads      int64   `json:"num_key_value_heads"`
	HeadDim      int64   `json:"head_dim"`
	Vocab        int64   `json:"vocab_size"`
	Context      int64   `json:"max_position_embeddings"`
	Epsilon      float32 `json:"rms_norm_eps"`
	Activation   string  `json:"hidden_act"`
	Tied         *bool   `json:"tie_word_embeddings"`
	Quantization *struct {
		Method string `json:"quant_method"`
	} `json:"quantization_config"`

	RopeBase       float32 `json:"rope_theta"`
	RopeScaling    *hfRope `json:"rope_scaling"`
	RopeParameters *hfRope `json:"rope_parameters"` // replaces both in transformers 5

	Window           int64    `json:"sliding_window"`
	UseWindow        bool     `json:"use_sliding_window"`
	FirstWindowLayer int64    `json:"max_window_layers"`
	LayerTypes       []string `json:"layer_types"`

	gpt2Config
}

type gpt2Config struct {
	NLayer       int64   `json:"n_layer"`
	NEmbd        int64   `json:"n_embd"`
	NInner       int64   `json:"n_inner"`
	NHead        int64   `json:"n_head"`
	NPositions   int64   `json:"n_positions"`
	NormEpsilon  float32 `json:"layer_norm_epsilon"`
	Function     string  `json:"activation_function"`
	ScaleScores  *bool   `json:"scale_attn_weights"`
	ScaleByLayer bool    `json:"scale_attn_by_inverse_layer_idx"`
}

type hfRope struct {
	Type            string  `json:"rope_type"`
	OldType         string  `json:"type"`
	Base            float32 `json:"rope_theta"`
	Factor          float64 `json:"factor"`
	LowFrequency    float64 `json:"low_freq_factor"`
	HighFrequency   float64 `json:"high_freq_factor"`
	OriginalContext float64 `json:"original_max_position_embeddings"`
}

func (h hfConfig) config() (Config, error) {
	arch, err := architectureOf(h.ModelType)
	if err != nil {
		return Config{}, err
	}
	if err := h.checkSupported(); err != nil {
		return Config{}, err
	}
	c := Config{
		Arch:        arch,
		Layers:      cmp.Or(h.Layers, h.NLayer),
		Width:       cmp.Or(h.Width, h.NEmbd),
		FeedForward: cmp.Or(h.FeedForward, h.NInner, 4*h.NEmbd),
		Heads:       cmp.Or(h.Heads, h.NHead),
		Vocab:       h.Vocab,
		Context:     cmp.Or(h.Context, h.NPositions),
		NormEpsilon: cmp.Or(h.Epsilon, h.NormEpsilon),
	}
	c.KVHeads = cmp.Or(h.KVHeads, c.Heads)
	c.HeadDim = cmp.Or(h.HeadDim, c.Width/max(c.Heads, 1))
	rope := cmp.Or(h.RopeScaling, h.RopeParameters, &hfRope{})
	c.Rope = Rope{Dims: c.HeadDim, Base: cmp.Or(rope.Base, h.RopeBase, defaultRopeBase)}
	if err := c.check(); err != nil {
		return Config{}, err
	}
	c.Windows = h.windows(c)
	err = rope.scale(&c.Rope)
	return c, err
}

// checkSupported refuses the variations that would otherwise compute nonsense in silence.
func (h hfConfig) checkSupported() error {
	switch {
	case h.Quantization != nil:
		return fmt.Errorf("weights quantised by %q are not supported: use the unquantised model, or a GGUF file", h.Quantization.Method)
	case !slices.Contains([]string{"", "silu", "swish"}, h.Activation):
		return fmt.Errorf("hidden_act %q is not supported: use a model with silu", h.Activation)
	case !slices.Contains([]string{"", "gelu_new", "gelu_fast", "gelu_pytorch_tanh"}, h.Function):
		return fmt.Errorf("activation_function %q is not supported: use a model with gelu_new", h.Function)
	case h.ScaleByLayer || h.ScaleScores != nil && !*h.ScaleScores:
		return fmt.Errorf("this %s model scales attention in an unsupported way: use one with the standard scaling", h.ModelType)
	}
	return nil
}

func (h hfConfig) windows(c Config) []int64 {
	switch {
	case h.ModelType == "mistral":
		return c.windowsFrom(0, h.Window)
	case !h.UseWindow:
		return nil
	case int64(len(h.LayerTypes)) != c.Layers:
		return c.windowsFrom(h.FirstWindowLayer, h.Window)
	}
	windows := make([]int64, c.Layers)
	for layer, kind := range h.LayerTypes {
		if kind == "sliding_attention" {
			windows[layer] = max(h.Window, 0)
		}
	}
	return windows
}

func (h *hfRope) scale(rope *Rope) error {
	switch kind := cmp.Or(h.Type, h.OldType, "default"); kind {
	case "default":
		return nil
	case "linear":
		return rope.stretch(func(int) float64 { return h.Factor })
	case "llama3":
		return rope.stretch(func(pair int) float64 {
			return h.llama3Divisor(math.Pow(float64(rope.Base), -2*float64(pair)/float64(rope.Dims)))
		})
	default:
		return unsupportedScaling(kind)
	}
}

// llama3Divisor leaves alone the pairs that turn many times over the original
// context, slows by the whole factor those that turn little, and blends between.
func (h *hfRope) llama3Divisor(frequency float64) float64 {
	switch turns := h.OriginalContext * frequency / (2 * math.Pi); {
	case turns >= h.HighFrequency:
		return 1
	case turns <= h.LowFrequency:
		return h.Factor
	default:
		kept := (turns - h.LowFrequency) / (h.HighFrequency - h.LowFrequency)
		return 1 / (kept + (1-kept)/h.Factor)
	}
}
