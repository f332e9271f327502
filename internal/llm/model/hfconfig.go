package model

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/weft/weft/internal/gguf/tensorfile"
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

	RopeBase        float32 `json:"rope_theta"`
	RotatedShare    float64 `json:"partial_rotary_factor"`
	OriginalContext float64 `json:"original_max_position_embeddings"`
	RopeScaling     *hfRope `json:"rope_scaling"`
	RopeParameters  *hfRope `json:"rope_parameters"` // replaces those in transformers 5

	Window           int64    `json:"sliding_window"`
	UseWindow        bool     `json:"use_sliding_window"`
	FirstWindowLayer int64    `json:"max_window_layers"`
	LayerTypes       []string `json:"layer_types"`

	gpt2Config
	expertsConfig
	gemmaConfig
	bertConfig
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

type expertsConfig struct {
	Experts      int64   `json:"num_experts"`
	LocalExperts int64   `json:"num_local_experts"`
	ExpertsUsed  int64   `json:"num_experts_per_tok"`
	ExpertWidth  int64   `json:"moe_intermediate_size"`
	Renormalise  bool    `json:"norm_topk_prob"`
	SparseStep   int64   `json:"decoder_sparse_step"`
	DenseLayers  []int64 `json:"mlp_only_layers"`
}

type gemmaConfig struct {
	Text           json.RawMessage `json:"text_config"` // beside a vision model's
	GateActivation string          `json:"hidden_activation"`
	QueryDivisor   float64         `json:"query_pre_attn_scalar"`
	WindowRopeBase float32         `json:"rope_local_base_freq"`
	WindowPeriod   int64           `json:"sliding_window_pattern"`
	LogitCap       float64         `json:"final_logit_softcapping"`
	ScoreCap       float64         `json:"attn_logit_softcapping"`
	Bidirectional  bool            `json:"use_bidirectional_attention"`
}

type bertConfig struct {
	LayerNormEpsilon float32 `json:"layer_norm_eps"`
	PositionType     string  `json:"position_embedding_type"`
	IsDecoder        bool    `json:"is_decoder"`
}

type hfRope struct {
	scaling
	OldKind      string  `json:"type"`
	Base         float32 `json:"rope_theta"`
	RotatedShare float64 `json:"partial_rotary_factor"`
	GainOfAll    float64 `json:"mscale_all_dim"`
	Truncate     *bool   `json:"truncate"`
	// Where the layers differ, these hold all of the above.
	Full    *hfRope `json:"full_attention"`
	Sliding *hfRope `json:"sliding_attention"`
}

func readHFConfig(path string) (h hfConfig, err error) {
	if err := tensorfile.ReadJSON(path, &h); err != nil || h.ModelType != "gemma3" && h.ModelType != "gemma3_text" {
		return h, err
	}
	// The published files leave out what equals these defaults of transformers.
	g := hfConfig{
		Layers: 26, Width: 2304, FeedForward: 9216, Heads: 8, KVHeads: 4, HeadDim: 256, Vocab: 262208,
		Context: 131072, Epsilon: 1e-6, RopeBase: 1e6, Window: 4096,
		gemmaConfig: gemmaConfig{QueryDivisor: 256, WindowPeriod: gemmaWindowPeriod},
	}
	if err := tensorfile.ReadJSON(path, &g); err != nil || h.Text == nil {
		return g, err
	}
	if err := json.Unmarshal(h.Text, &g); err != nil {
		return g, fmt.Errorf("text_config in %s is not valid (%w): correct it or download it again", path, err)
	}
	return g, nil
}

func (h hfConfig) config() (Config, error) {
	arch, err := architectureOf(h.ModelType)
	if err != nil {
		return Config{}, err
	}
	if err := h.checkSupported(families[arch]); err != nil {
		return Config{}, err
	}
	c := Config{
		Arch:             arch,
		Layers:           cmp.Or(h.Layers, h.NLayer),
		Width:            cmp.Or(h.Width, h.NEmbd),
		FeedForward:      cmp.Or(h.ExpertWidth, h.FeedForward, h.NInner, 4*h.NEmbd),
		Heads:            cmp.Or(h.Heads, h.NHead),
		Vocab:            h.Vocab,
		Context:          cmp.Or(h.Context, h.NPositions),
		NormEpsilon:      cmp.Or(h.Epsilon, h.NormEpsilon, h.LayerNormEpsilon),
		Experts:          cmp.Or(h.Experts, h.LocalExperts),
		ExpertsUsed:      h.ExpertsUsed,
		RawExpertWeights: arch == "qwen3moe" && !h.Renormalise,
	}
	c.KVHeads = cmp.Or(h.KVHeads, c.Heads)
	c.HeadDim = cmp.Or(h.HeadDim, c.Width/max(c.Heads, 1))
	rope, sliding := h.ropes()
	c.Rope = Rope{
		Dims: int64(float64(c.HeadDim) * cmp.Or(rope.RotatedShare, h.RotatedShare, 1)),
		Base: cmp.Or(rope.Base, h.RopeBase, defaultRopeBase),
	}
	if arch == "gemma3" {
		c.ScoreScale = float32(1 / math.Sqrt(h.QueryDivisor))
		c.WindowRopeBase = cmp.Or(sliding.Base, h.WindowRopeBase, defaultRopeBase)
	}
	if err := c.check(); err != nil {
		return Config{}, err
	}
	c.Windows = h.windows(c)
	err = c.scale(rope.scaling)
	return c, err
}

// ropes returns the settings of the layers that see everything, and of Gemma's others.
func (h hfConfig) ropes() (full, sliding hfRope) {
	all := cmp.Or(h.RopeScaling, h.RopeParameters, &hfRope{})
	full, sliding = *cmp.Or(all.Full, all), *cmp.Or(all.Sliding, &hfRope{})
	full.Kind = cmp.Or(full.Kind, full.OldKind)
	full.OriginalContext = cmp.Or(h.OriginalContext, full.OriginalContext)
	if h.ModelType == "phi3" && (full.Kind == "su" || full.Kind == "yarn") {
		full.Kind = "longrope" // its earlier names
	}
	return full, sliding
}

// checkSupported refuses the variations that would otherwise compute nonsense in silence.
func (h hfConfig) checkSupported(f family) error {
	activation := cmp.Or(h.GateActivation, h.Function, h.Activation, f.activations[0])
	rope, sliding := h.ropes()
	switch {
	case h.Quantization != nil:
		return fmt.Errorf("weights quantised by %q are not supported: use the unquantised model, or a GGUF file", h.Quantization.Method)
	case !slices.Contains(f.activations, activation):
		return fmt.Errorf("the activation %q is not supported: use a model with %s", activation, f.activations[0])
	case h.ScaleByLayer || h.ScaleScores != nil && !*h.ScaleScores:
		return fmt.Errorf("this %s model scales attention in an unsupported way: use one with the standard scaling", h.ModelType)
	case h.SparseStep > 1 || len(h.DenseLayers) > 0:
		return errors.New("dense layers among the experts' are not supported: use a model with experts in every layer")
	case h.LogitCap != 0 || h.ScoreCap != 0:
		return errSoftCap
	case h.Bidirectional || h.IsDecoder && f.embeds:
		return fmt.Errorf("this %s model attends in an unsupported direction: use a standard one", h.ModelType)
	case h.PositionType != "" && h.PositionType != "absolute":
		return fmt.Errorf("position_embedding_type %q is not supported: use a model with absolute", h.PositionType)
	case rope.GainOfAll != 0 || rope.Truncate != nil && !*rope.Truncate || cmp.Or(sliding.Kind, "default") != "default":
		return errRopeVariant
	}
	return nil
}

func (h hfConfig) windows(c Config) []int64 {
	gemma := c.Arch == "gemma3"
	switch {
	case slices.Contains([]string{"mistral", "mixtral", "phi3"}, h.ModelType) || c.Arch == "qwen3moe" && h.UseWindow:
		return c.windowsFrom(0, h.Window)
	case !h.UseWindow && !gemma:
		return nil
	case int64(len(h.LayerTypes)) != c.Layers && gemma:
		return c.windowsExceptEvery(h.WindowPeriod, h.Window)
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
