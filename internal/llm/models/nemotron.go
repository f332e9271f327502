package models

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/nn"
)

// In Nemotron-H, Nano 2 and Nemotron 3 a layer is one thing only: Mamba-2, attention
// with no rope, a feed-forward layer or experts. A GGUF with experts has another name.
func init() {
	for _, f := range []family{{
		arch: "nemotron_h", modelTypes: []string{"nemotron_h"},
		tiny: map[string]Shape{"nemotron_h": tinyNemotron("M*-")},
	}, {
		arch: "nemotron_h_moe",
		tiny: map[string]Shape{"nemotron_h_moe": tinyNemotron("ME*M").With(func(_ Shape, k Keys) { k.Int("moe_latent_size", 32) })},
		presets: map[string]Shape{"nemotron-3-nano-30b-a3b": {
			Layers: 52, Width: 2688, FeedForward: 1856, Experts: 128, ExpertsUsed: 6, Heads: 32, KVHeads: 2, HeadDim: 128,
			Vocab: 131072, Merges: 269443, Context: 262144, Optional: nemotronBiases, Ranges: slowDecays,
			Keys: nemotronKeys("MEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEMEM*EMEMEMEME", 64, 8, 128, 64),
		}},
	}} {
		f.settings, f.names = newNemotron, nemotronNames
		f.reordered = `\.attn_[qk]\.` // by llama.cpp's converter, and not by ollama's
		// Besides settings for initialising and for other programs' kernels, there are some that
		// no code reads: those of a rope, and repeats of the epsilon and of Mamba's width.
		f.harmless = `time_step_(min|max|floor|rank)|rescale_prenorm_residual|residual_in_fp32|chunk_size|use_mamba_kernels|num_logits_to_keep|` +
			`moe_shared_expert_overlap|mtp_.*|(use|use_conv|mamba_proj)_bias|rope[._].*|partial_rotary_factor|norm_eps|expand|mamba_state_dim|mamba_num_groups|num_query_groups`
		register(f)
	}
}

var nemotronNames = modelfile.Names{
	"embeddings":                                  "token_embd",
	"embedding":                                   "token_embd",
	"layers.#.norm":                               "blk.#.attn_norm",
	"layers.#.mixer.in_proj":                      "blk.#.ssm_in",
	"layers.#.mixer.conv1d":                       "blk.#.ssm_conv1d",
	"layers.#.mixer.dt_bias":                      "blk.#.ssm_dt.bias",
	"layers.#.mixer.A_log":                        "blk.#.ssm_a!",
	"layers.#.mixer.D":                            "blk.#.ssm_d!",
	"layers.#.mixer.norm":                         "blk.#.ssm_norm",
	"layers.#.mixer.out_proj":                     "blk.#.ssm_out",
	"layers.#.mixer.q_proj":                       "blk.#.attn_q",
	"layers.#.mixer.k_proj":                       "blk.#.attn_k",
	"layers.#.mixer.v_proj":                       "blk.#.attn_v",
	"layers.#.mixer.o_proj":                       "blk.#.attn_output",
	"layers.#.mixer.up_proj":                      "blk.#.ffn_up",
	"layers.#.mixer.down_proj":                    "blk.#.ffn_down",
	"layers.#.mixer.gate":                         "blk.#.ffn_gate_inp",
	"layers.#.mixer.gate.e_score_correction_bias": "blk.#.exp_probs_b.bias",
	"layers.#.mixer.experts.#.up_proj":            "blk.#.ffn_up.#",
	"layers.#.mixer.experts.#.down_proj":          "blk.#.ffn_down.#",
	"layers.#.mixer.experts.up_proj":              "blk.#.ffn_up_exps",
	"layers.#.mixer.experts.down_proj":            "blk.#.ffn_down_exps",
	"layers.#.mixer.shared_experts.up_proj":       "blk.#.ffn_up_shexp",
	"layers.#.mixer.shared_experts.down_proj":     "blk.#.ffn_down_shexp",
	"layers.#.mixer.fc1_latent_proj":              "blk.#.ffn_latent_down",
	"layers.#.mixer.fc2_latent_proj":              "blk.#.ffn_latent_up",
	"norm_f":                                      "output_norm",
	"lm_head":                                     "output",
}

// The kinds of layer, as hybrid_override_pattern spells them.
const (
	mambaLayer     = 'M'
	attentionLayer = '*'
	denseLayer     = '-'
	expertLayer    = 'E'
)

var nemotronLayerTypes = map[string]byte{
	"mamba": mambaLayer, "linear_attention": mambaLayer, "attention": attentionLayer, "full_attention": attentionLayer, "mlp": denseLayer, "moe": expertLayer,
}

// nemotronLayers is a folder's two ways to give the kind of each layer.
type nemotronLayers struct {
	Pattern    string   `hf:"hybrid_override_pattern"`
	LayerTypes []string `hf:"layers_block_type,layer_types"`
}

type nemotron struct {
	common
	hybridSettings
	nemotronLayers
	routingSettings
	// In a GGUF these are 0 for the layers of other kinds. Pruned models vary them by layer.
	FeedForward modelfile.PerLayer[int64] `gguf:"feed_forward_length" hf:"intermediate_size" range:"0,4194304"`
	ExpertWidth modelfile.PerLayer[int64] `gguf:"expert_feed_forward_length" hf:"moe_intermediate_size" range:"0,4194304"`
	ExpertsUsed modelfile.PerLayer[int64] `gguf:"expert_used_count" hf:"num_experts_per_tok" range:"0,1024"`
	Experts     int64                     `gguf:"expert_count" hf:"n_routed_experts,num_local_experts" range:"0,1024"`
	// LatentWidth, if not 0, is that of the routed experts' inputs and outputs.
	LatentWidth int64             `gguf:"moe_latent_size" hf:"moe_latent_size" range:"0,1048576"`
	StepLimits  []json.RawMessage `hf:"mamba_dt_limit,time_step_limit"`

	_ modelfile.Only `hf:"mlp_hidden_act" only:"relu2"`
	_ modelfile.Only `hf:"mamba_hidden_act" only:"silu,swish"`
	_ modelfile.Only `hf:"sliding_window"`
	_ modelfile.Only `hf:"block_configs"`

	kinds     []byte
	attention nn.Attention
	mixtures  map[int]nn.Experts
}

func newNemotron(f *modelfile.File) architecture {
	m := &nemotron{mixtures: map[int]nn.Experts{}}
	if m.Epsilon = 1e-5; f.IsFolder {
		m.HeadDim, m.Normalise = 128, true
		// Newer folders do not count their layers. An error here comes again with the other settings.
		if f.Settings.Decode(&m.nemotronLayers) == nil {
			m.Layers = int64(cmp.Or(len(m.LayerTypes), len(m.Pattern)))
		}
	}
	return m
}

func (m *nemotron) prepare(f *modelfile.File) (err error) {
	if m.attention, err = m.hybrid(f, m.Width); err != nil {
		return err
	}
	if err := cmp.Or(m.readKinds(f), m.checkStepLimits()); err != nil {
		return err
	}
	if err := m.prepareExperts(f); err != nil {
		return err
	}
	return f.Tensors.Change(`\.ssm_norm\.weight$`, func(t modelfile.Tensor) (modelfile.Tensor, error) {
		if t.Len() == m.StateWidth {
			t.Shape = []int64{m.StateWidth / m.StateGroups, m.StateGroups}
		}
		return t, nil
	})
}

func (m *nemotron) prepareExperts(f *modelfile.File) error {
	// These are ollama's names, and its files have no key for the latent width.
	rename(f.Tensors, `\.ffn_latent_in\.`, ".ffn_latent_down.")
	rename(f.Tensors, `\.ffn_latent_out\.`, ".ffn_latent_up.")
	m.Scoring, m.ScoringCode = "sigmoid", 0
	unstacked := m.Layers
	for layer, kind := range m.kinds {
		if kind != expertLayer {
			continue
		}
		if down := f.Tensors[fmt.Sprintf("blk.%d.ffn_latent_down.weight", layer)]; len(down.Shape) == 2 {
			m.LatentWidth = cmp.Or(m.LatentWidth, down.Shape[1])
		}
		settings := expertSettings{Experts: m.Experts, ExpertsUsed: m.ExpertsUsed.At(layer), ExpertWidth: m.ExpertWidth.At(layer)}
		e, err := settings.experts(f, unstacked, m.FeedForward.At(layer))
		if err != nil {
			return err
		}
		e.Activation, unstacked = squaredReLU, 0
		if m.mixtures[layer], err = m.route(e); err != nil {
			return err
		}
	}
	return nil
}

func (m *nemotron) readKinds(f *modelfile.File) error {
	switch {
	case !f.IsFolder:
		for layer := range int(m.Layers) {
			m.kinds = append(m.kinds, m.kindInGGUF(layer))
		}
	case m.LayerTypes != nil:
		for _, name := range m.LayerTypes {
			if m.kinds = append(m.kinds, nemotronLayerTypes[name]); nemotronLayerTypes[name] == 0 {
				return fmt.Errorf("layers_block_type has %.40q, which is not supported: use a model with mamba, attention, mlp and moe", name)
			}
		}
	default:
		if m.kinds = []byte(m.Pattern); strings.Trim(m.Pattern, "M*-E") != "" {
			return fmt.Errorf("hybrid_override_pattern is %.120q, and only M, *, - and E are supported in it: use a standard model", m.Pattern)
		}
	}
	if len(m.kinds) != int(m.Layers) {
		return fmt.Errorf("hybrid_override_pattern or layers_block_type gives %d layers, and num_hidden_layers %d: correct it, or download the model again", len(m.kinds), m.Layers)
	}
	return nil
}

func (m *nemotron) kindInGGUF(layer int) byte {
	switch feeds := m.FeedForward.At(layer) > 0; {
	case feeds && m.Experts > 0:
		return expertLayer
	case feeds:
		return denseLayer
	case m.KVHeads.At(layer) > 0:
		return attentionLayer
	}
	return mambaLayer
}

// checkStepLimits accepts only limits that no step reaches, which all published models have.
func (m *nemotron) checkStepLimits() error {
	number := func(i int) float64 {
		x, _ := strconv.ParseFloat(string(m.StepLimits[i]), 64)
		return x
	}
	if m.StepLimits == nil || len(m.StepLimits) == 2 && number(0) == 0 && (number(1) >= 1e9 || strings.Contains(string(m.StepLimits[1]), `"Infinity"`)) {
		return nil
	}
	return errors.New("the setting time_step_limit bounds the step, which is not supported: use a model with [0, Infinity]")
}

func (m *nemotron) forward(s nn.Scope) *graph.Tensor {
	x := s.Embed()
	for l := range s.Blocks() {
		var y *graph.Tensor
		switch h := l.RMSNorm("attn_norm", x); m.kinds[l.Index] {
		case mambaLayer:
			y = m.mamba(l, h)
		case attentionLayer:
			y = l.SelfAttention(m.attention, h)
		case denseLayer:
			y = l.Linear("ffn_down", squaredReLU(l.Linear("ffn_up", l.Prune(h), m.FeedForward.At(l.Index))), m.Width)
		case expertLayer:
			y = m.mixture(l, l.Prune(h))
		}
		x = l.Residual("out", x, y)
	}
	return s.Output(s.RMSNorm("output_norm", x))
}

func squaredReLU(x *graph.Tensor) *graph.Tensor { return x.ReLU().Mul(x) }

func (m *nemotron) mamba(l nn.Scope, x *graph.Tensor) *graph.Tensor {
	heads, groups := m.StateHeads, m.StateGroups
	xBC := []nn.Part{{Name: "x", Size: m.StateWidth}, {Name: "b", Size: groups * m.StateKeyDim}, {Name: "c", Size: groups * m.StateKeyDim}}
	h := l.ProjectFused("ssm_in", x, 1, slices.Concat([]nn.Part{{Name: "z", Size: m.StateWidth}}, xBC, []nn.Part{{Name: "dt", Size: heads}})...)
	convolved := l.ShortConv(m.Kernel, h[1:], xBC...)
	values, step := nn.Heads(convolved[0], heads), nn.Heads(m.steps(l, h[4]), heads)
	decay := nn.JoinHeads(step.Mul(l.Weight("ssm_a", nn.Bias, 1, heads)))
	y := l.LinearAttention("scan", graph.LinearAttention{
		Queries: nn.Heads(convolved[2], groups), Keys: nn.Heads(convolved[1], groups), Values: values.Mul(step), Decay: decay,
	})
	y = h[0].SwiGLU(nn.JoinHeads(y.Add(values.Mul(l.Weight("ssm_d", nn.Gain, 1, heads)))))
	y = nn.Heads(y, groups).RMSNorm(nil, m.Epsilon).Mul(l.Weight("ssm_norm.weight", nn.Gain, m.StateWidth/groups, groups))
	return l.Linear("ssm_out", l.Prune(nn.JoinHeads(y)), m.Width)
}

func (m *nemotron) mixture(l nn.Scope, x *graph.Tensor) *graph.Tensor {
	e := m.mixtures[l.Index]
	if m.LatentWidth == 0 {
		return l.Experts(e, x)
	}
	chosen, weights := l.Route(e, x)
	y := l.Mixture(e, l.Linear("ffn_latent_down", x, m.LatentWidth), chosen, weights)
	return l.Linear("ffn_latent_up", y, m.Width).Add(l.SharedExpert(e, x))
}

const nemotronBiases = `(ssm_conv1d|exp_probs_b)\.bias`

func tinyNemotron(pattern string) Shape {
	return tinyWith(func(s *Shape) {
		s.Layers, s.Optional, s.Ranges, s.Keys = int64(len(pattern)), nemotronBiases, slowDecays, nemotronKeys(pattern, 6, 3, 16, 32)
		if strings.ContainsRune(pattern, expertLayer) {
			s.FeedForward, s.Experts, s.ExpertsUsed = 32, 8, 3
		}
	})
}

// nemotronKeys cuts or repeats the pattern to the shape's depth.
func nemotronKeys(pattern string, heads, groups, keyDim, valueDim int64) func(Shape, Keys) {
	return func(s Shape, k Keys) {
		kvHeads, widths := make([]int32, s.Layers), make([]int32, s.Layers)
		for layer := range kvHeads {
			switch pattern[layer%len(pattern)] {
			case attentionLayer:
				kvHeads[layer] = int32(s.KVHeads)
			case denseLayer, expertLayer:
				widths[layer] = int32(s.FeedForward)
			}
		}
		k.Ints("attention.head_count_kv", kvHeads...)
		k.Ints("feed_forward_length", widths...)
		k.Float("attention.layer_norm_epsilon", 1e-5)
		if stateKeys(k, heads, groups, keyDim, valueDim); s.Experts > 0 {
			k.Int("expert_feed_forward_length", s.FeedForward)
			k.Int("expert_shared_feed_forward_length", 2*s.FeedForward)
			k.Bool("expert_weights_norm", true)
			k.Float("expert_weights_scale", 2.5)
		}
	}
}
