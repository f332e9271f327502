package models

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/nn"
)

// Gemma 4 has Gemma 3's norms and windows. Its global layers have larger heads, of which
// a quarter rotates, and may use their keys as values. 26B-A4B has experts beside each
// feed-forward layer. E2B and E4B give each layer an embedding of its own, and their
// last layers read the caches of earlier ones.
func init() {
	register(family{
		arch: "gemma4", modelTypes: []string{"gemma4", "gemma4_text", "gemma4_unified", "gemma4_unified_text"},
		settings: newGemma4,
		aliases:  map[string]string{"top_k_experts": "num_experts_per_tok", "expert_intermediate_size": "moe_intermediate_size"},
		// The tensors show the size of each vocabulary.
		harmless: `per_layer_config\..*|vocab_size_per_layer_input|vision_soft_tokens_per_image|cache_implementation`,
		names:    gemma4Names,
		skipped:  `(model\.)?(embed_vision|embed_audio|vision_embedder)\..*`,
		tiny: map[string]Shape{
			"gemma4": gemma4Shape(tinyWith(func(s *Shape) { s.Experts, s.ExpertsUsed = 4, 2 }), gemma4Sizes{period: 2, window: 24, globalKVHeads: 1, expertWidth: 32}),
			"gemma4-shared": gemma4Shape(tinyWith(func(s *Shape) { s.Layers, s.FeedForward = 4, 64 }),
				gemma4Sizes{period: 2, window: 24, sharedLayers: 2, layerEmbedding: 32}),
		},
		presets: map[string]Shape{
			"gemma-4-26b-a4b": gemma4Shape(Shape{
				Layers: 30, Width: 2816, FeedForward: 2112, Experts: 128, ExpertsUsed: 8, Heads: 16, KVHeads: 8, HeadDim: 256,
				Vocab: 262144, Merges: 514906, Context: 262144, Tied: true,
			}, gemma4Sizes{period: 6, window: 1024, globalKVHeads: 2, expertWidth: 704}),
		},
	})
}

var gemma4Names = gemmaNames.With(modelfile.Names{
	"layers.#.layer_scalar": "blk.#.layer_output_scale",

	"layers.#.router.proj":                  "blk.#.ffn_gate_inp",
	"layers.#.router.scale":                 "blk.#.ffn_gate_inp.scale!",
	"layers.#.router.per_expert_scale":      "blk.#.ffn_down_exps.scale!",
	"layers.#.experts.gate_up_proj":         "blk.#.ffn_gate_up_exps",
	"layers.#.experts.down_proj":            "blk.#.ffn_down_exps",
	"layers.#.experts.#.gate_proj":          "blk.#.ffn_gate.#",
	"layers.#.experts.#.up_proj":            "blk.#.ffn_up.#",
	"layers.#.experts.#.down_proj":          "blk.#.ffn_down.#",
	"layers.#.pre_feedforward_layernorm_2":  "blk.#.pre_ffw_norm_2",
	"layers.#.post_feedforward_layernorm_1": "blk.#.post_ffw_norm_1",
	"layers.#.post_feedforward_layernorm_2": "blk.#.post_ffw_norm_2",

	"embed_tokens_per_layer":             "per_layer_token_embd",
	"per_layer_model_projection":         "per_layer_model_proj",
	"per_layer_projection_norm":          "per_layer_proj_norm",
	"layers.#.per_layer_input_gate":      "blk.#.inp_gate",
	"layers.#.per_layer_projection":      "blk.#.proj",
	"layers.#.post_per_layer_input_norm": "blk.#.post_norm",
})

type gemma4 struct {
	common
	ropeSettings // of the global layers
	windowSettings
	expertSettings
	Heads          int64                     `gguf:"attention.head_count" hf:"num_attention_heads" range:"1,4096"`
	KVHeads        modelfile.PerLayer[int64] `gguf:"attention.head_count_kv" hf:"num_key_value_heads" range:"0,4096"`
	GlobalKVHeads  int64                     `hf:"num_global_key_value_heads" range:"0,4096"`
	GlobalHeadDim  int64                     `gguf:"attention.key_length" hf:"global_head_dim" range:"2,4096"`
	GlobalValueDim int64                     `gguf:"attention.value_length"`
	WindowHeadDim  int64                     `gguf:"attention.key_length_swa" hf:"head_dim" range:"2,4096"`
	WindowValueDim int64                     `gguf:"attention.value_length_swa"`
	WindowRopeDims int64                     `gguf:"rope.dimension_count_swa" range:"0,4096"`
	WindowRopeBase float32                   `gguf:"rope.freq_base_swa" hf:"rope_parameters.sliding_attention.rope_theta" range:"1,1e12"`
	// Overrides is how newer folders give the global layers' heads.
	Overrides    map[int]map[string]uint16 `hf:"per_layer_config"`
	KeysAsValues bool                      `hf:"attention_k_eq_v"`
	SharedLayers int64                     `gguf:"attention.shared_kv_layers" hf:"num_kv_shared_layers"`

	FeedForward    modelfile.PerLayer[int64] `gguf:"feed_forward_length" hf:"intermediate_size" range:"1,4194304"`
	DoubleWide     bool                      `hf:"use_double_wide_mlp"` // in the layers that share a cache
	UseExperts     bool                      `hf:"enable_moe_block"`
	LayerEmbedding int64                     `gguf:"embedding_length_per_layer_input" hf:"hidden_size_per_layer_input" range:"0,65536"`
	LogitCap       float32                   `gguf:"final_logit_softcapping" hf:"final_logit_softcapping"`

	_ modelfile.Only `hf:"rope_parameters.sliding_attention.rope_type" only:"default"`
	_ modelfile.Only `hf:"hidden_activation" only:"gelu_pytorch_tanh,gelu_new,gelu_fast"`
	_ modelfile.Only `hf:"use_bidirectional_attention" only:"vision,false"`

	layers  []gemma4Layer
	mixture nn.Experts // the zero value in a dense model
}

type gemma4Layer struct {
	nn.Attention
	cacheOf     int // the layer whose keys and values it attends to
	feedForward int64
}

func newGemma4(f *modelfile.File) architecture {
	m := &gemma4{WindowRopeBase: defaultRopeBase}
	m.Epsilon, m.RopeBase, m.Pattern.All = 1e-6, 1e6, 6
	if !f.IsFolder {
		m.KeysAsValues = true // wherever a global layer has no matrix for values
		return m
	}
	// These are the defaults of transformers.
	m.Layers, m.Width, m.FeedForward.All, m.Context, m.Window = 30, 2304, 9216, 262144, 1024
	m.Heads, m.KVHeads.All, m.WindowHeadDim, m.GlobalHeadDim = 8, 4, 256, 512
	if !strings.HasPrefix(f.Kind, "gemma4_unified") {
		m.Context, m.Window, m.LayerEmbedding = 131072, 512, 256
	}
	if !f.Settings.Has("rope_parameters") {
		m.Scaling, m.RotatedShare = "proportional", 0.25
	}
	return m
}

func (m *gemma4) prepare(f *modelfile.File) (err error) {
	if f.IsFolder {
		if err := m.resolveFolder(); err != nil {
			return err
		}
	}
	rope, err := m.globalRope(f)
	if err != nil {
		return err
	}
	m.layers = make([]gemma4Layer, m.Layers)
	for i := range m.layers {
		if err := m.prepareLayer(f, i, rope); err != nil {
			return err
		}
	}
	if m.Experts > 0 {
		m.mixture, err = m.experts(f, m.Layers, 0)
		m.mixture.Gate = nn.GeGLU
	}
	return err
}

// resolveFolder applies the rules by which transformers reads a config.json.
func (m *gemma4) resolveFolder() error {
	if !m.UseExperts {
		m.Experts = 0
	}
	if !m.KeysAsValues || m.Overrides != nil {
		m.GlobalKVHeads = 0
	}
	if m.Overrides != nil {
		m.GlobalHeadDim = m.WindowHeadDim
	}
	if err := m.checkLayerTypes(); err != nil {
		return err
	}
	m.Pattern.Each = make([]int, m.Layers) // the last layer is global, whatever the file says
	for i := range int(m.Layers) - 1 {
		if m.LayerTypes.At(i) == "sliding_attention" || m.LayerTypes.Each == nil && (i+1)%6 != 0 {
			m.Pattern.Each[i] = 1
		}
	}
	m.LayerTypes.Each = nil
	for _, layer := range slices.Sorted(maps.Keys(m.Overrides)) {
		for key, value := range m.Overrides[layer] {
			into := map[string]*int64{"head_dim": &m.GlobalHeadDim, "num_key_value_heads": &m.GlobalKVHeads}[key]
			if into == nil || layer < 0 || m.window(layer) != 0 {
				return fmt.Errorf("per_layer_config sets %.40q in layer %d, which is not supported: use a model that sets only the heads of its global layers", key, layer)
			}
			*into = int64(value)
		}
	}
	return nil
}

// gemma4Still is the divisor by which a GGUF stops a pair from turning.
const gemma4Still = 1e30

// globalRope is usually proportional: its frequencies are those of a whole head's
// rope, but only the fastest pairs turn.
func (m *gemma4) globalRope(f *modelfile.File) (nn.Rope, error) {
	if _, ok := f.Tensors["rope_freqs.weight"]; !ok && !f.IsFolder {
		return nn.Rope{}, errors.New(`tensor "rope_freqs.weight" is missing: download or convert the model again`)
	}
	settings, turning := m.ropeSettings, int(m.GlobalHeadDim)
	switch m.Scaling {
	case "proportional":
		turning = int(cmp.Or(m.RotatedShare, 1) * float64(m.GlobalHeadDim) / 2)
		settings.Scaling, settings.Factor, settings.RotatedShare = "linear", cmp.Or(m.Factor, 1), 1
	case "", "default":
		settings.RotatedShare = 1
	}
	r, err := settings.rope(f, &m.Config, m.GlobalHeadDim)
	for pair, divisor := range r.Divisors {
		if pair >= turning || divisor >= gemma4Still { // exactly still, since denormal sines are slow
			r.Divisors[pair] = float32(math.Inf(1))
		}
	}
	return r, err
}

func (m *gemma4) prepareLayer(f *modelfile.File, i int, rope nn.Rope) (err error) {
	l, prefix := &m.layers[i], fmt.Sprintf("blk.%d.", i)
	f.Tensors.Rename(prefix+"ffn_gate_inp.per_expert_scale", prefix+"ffn_down_exps.scale") // ollama's name
	heads := headSettings{Heads: m.Heads, KVHeads: cmp.Or(m.GlobalKVHeads, m.KVHeads.At(i)), HeadDim: m.GlobalHeadDim, ValueDim: m.GlobalValueDim}
	if m.window(i) != 0 {
		heads.KVHeads, heads.HeadDim, heads.ValueDim = m.KVHeads.At(i), m.WindowHeadDim, m.WindowValueDim
		rope = nn.Rope{Dims: cmp.Or(m.WindowRopeDims, m.WindowHeadDim), Base: m.WindowRopeBase}
	}
	if l.Attention, err = heads.heads(m.Width); err != nil {
		return err
	}
	l.Rope, l.Window, l.Scale, l.cacheOf, l.feedForward = rope, m.window(i), 1, i, m.FeedForward.At(i)
	firstShared := int(m.Layers - m.SharedLayers)
	if i < firstShared {
		return nil
	}
	if m.DoubleWide {
		l.feedForward *= 2
	}
	for l.cacheOf = firstShared - 1; l.cacheOf >= 0; l.cacheOf-- {
		if m.layers[l.cacheOf].Window == l.Window {
			return keepOnlyQueries(f.Tensors, prefix+"attn_", l.Heads*l.HeadDim)
		}
	}
	return fmt.Errorf("the last %d layers share caches, and none before them is of the kind of layer %d: download or convert the model again", m.SharedLayers, i)
}

// keepOnlyQueries drops the weights for keys and values that published files have even
// in the layers that compute none.
func keepOnlyQueries(tensors modelfile.Tensors, prefix string, queries int64) (err error) {
	if fused, ok := tensors[prefix+"qkv.weight"]; ok {
		tensors[prefix+"q.weight"], err = modelfile.Rows(fused, prefix+"q.weight", queries, 0)
	}
	for _, name := range []string{"qkv.weight", "k.weight", "k.bias", "k.scale", "k_norm.weight", "v.weight", "v.bias", "v.scale"} {
		delete(tensors, prefix+name)
	}
	return err
}

func (m *gemma4) forward(s nn.Scope) *graph.Tensor {
	x := s.Embed().Scale(float32(math.Sqrt(float64(m.Width))), 0)
	var embeddings *graph.Tensor
	if m.LayerEmbedding > 0 {
		embeddings = m.layerEmbeddings(s, x)
	}
	for l := range s.Blocks() {
		h := m.attention(l, l.RMSNorm("attn_norm", x))
		x = l.Residual("attn_out", x, l.RMSNorm("post_attention_norm", h))
		x = x.Add(l.RMSNorm("post_ffw_norm", m.feedForward(l, x)))
		if embeddings != nil {
			own := l.Prune(embeddings.Slice(0, int64(l.Index)*m.LayerEmbedding, m.LayerEmbedding))
			h = l.Linear("proj", nn.GeGLU(l.Linear("inp_gate", x, m.LayerEmbedding), own), m.Width)
			x = x.Add(l.RMSNorm("post_norm", h))
		}
		if scale := l.OptionalWeight("layer_output_scale.weight", nn.Gain, 1); scale != nil {
			x = x.Mul(scale)
		}
		x = l.Name("out", x)
	}
	if x = s.Output(s.RMSNorm("output_norm", x)); m.Embeds() {
		return x
	}
	return nn.SoftCap(x, m.LogitCap)
}

// layerEmbeddings gives each row a vector for every layer, one after the other. Half
// is looked up by its token, and half is projected from its embedding x.
func (m *gemma4) layerEmbeddings(s nn.Scope, x *graph.Tensor) *graph.Tensor {
	size := m.Layers * m.LayerEmbedding
	projected := s.Linear("per_layer_model_proj", x, size).Scale(float32(1/math.Sqrt(float64(m.Width))), 0)
	projected = nn.JoinHeads(s.RMSNorm("per_layer_proj_norm", nn.Heads(projected, m.Layers)))
	looked := s.Weight("per_layer_token_embd.weight", nn.Matrix, size, m.Vocab).GetRows(s.Tokens)
	return looked.Scale(float32(math.Sqrt(float64(m.LayerEmbedding))), 0).Add(projected).Scale(1/math.Sqrt2, 0)
}

func (m *gemma4) attention(l nn.Scope, x *graph.Tensor) *graph.Tensor {
	a, cacheOf := m.layers[l.Index].Attention, m.layers[l.Index].cacheOf
	var q, k, v, y *graph.Tensor
	switch {
	case cacheOf != l.Index:
		q = nn.Heads(l.Linear("attn_q", x, a.Heads*a.HeadDim), a.Heads)
	case a.Window == 0 && m.KeysAsValues && !l.Has("attn_v.weight") && !l.Has("attn_qkv.weight"):
		h := l.Project("", x, nn.Part{Name: "attn_q", Size: a.Heads * a.HeadDim}, nn.Part{Name: "attn_k", Size: a.KVHeads * a.HeadDim})
		q, k = nn.Heads(h[0], a.Heads), nn.Heads(h[1], a.KVHeads)
		v = k
	default:
		q, k, v = l.QKV(a, x)
	}
	if q = l.Rotate(a.Rope, l.RMSNorm("attn_q_norm", q)); k == nil {
		y = l.AttendShared(a, q, cacheOf)
	} else {
		y = l.Attend(a, q, l.Rotate(a.Rope, l.RMSNorm("attn_k_norm", k)), v.RMSNorm(nil, m.Epsilon))
	}
	if m.SharedLayers > 0 && int64(l.Index) == m.Layers-m.SharedLayers-1 {
		l.PruneOnward() // so a prompt passes through less than half of E2B
	}
	return l.Linear("attn_output", l.Prune(nn.JoinHeads(y)), m.Width)
}

func (m *gemma4) feedForward(l nn.Scope, x *graph.Tensor) *graph.Tensor {
	dense := l.FeedForward("", l.RMSNorm("ffn_norm", x), m.layers[l.Index].feedForward, nn.GeGLU)
	if m.Experts == 0 {
		return dense
	}
	scores := l.RouterScores(x.RMSNorm(l.Weight("ffn_gate_inp.scale", nn.Gain, m.Width), m.Epsilon), m.Experts)
	chosen := l.Name("chosen", scores.TopK(m.ExpertsUsed))
	weights := scores.Gather(chosen).Scale(float32(1/math.Sqrt(float64(m.Width))), 0).Softmax()
	mixed := l.Mixture(m.mixture, l.RMSNorm("pre_ffw_norm_2", x), chosen, weights)
	return l.RMSNorm("post_ffw_norm_1", dense).Add(l.RMSNorm("post_ffw_norm_2", mixed))
}

// gemma4Sizes is what a Shape has no field for.
type gemma4Sizes struct {
	period, window               int64
	globalKVHeads                int32 // 0 for as many as in other layers, with values of their own
	expertWidth                  int64
	sharedLayers, layerEmbedding int64
}

// gemma4Shape completes a shape whose heads are those of the layers with a window.
func gemma4Shape(s Shape, g gemma4Sizes) Shape {
	divisors := slices.Repeat([]float32{gemma4Still}, int(s.HeadDim))
	copy(divisors, slices.Repeat([]float32{1}, len(divisors)/4))
	s.Values = map[string][]float32{"rope_freqs.weight": divisors}
	if s.Optional = `layer_output_scale\.weight|ffn_down_exps\.scale|ffn_gate_up_exps\.weight`; g.globalKVHeads == 0 {
		s.Optional += `|attn_v\.weight`
	}
	keyGain := float32(1.5 / math.Sqrt(float64(s.HeadDim))) // nothing else scales the scores
	s.Ranges = map[string][2]float32{
		embedding: {-0.2, 0.2}, "per_layer_token_embd.weight": {-0.2, 0.2}, "attn_k_norm.weight": {0.75 * keyGain, 1.25 * keyGain},
		"ffn_down_exps.scale": {0.5, 1.5}, "ffn_gate_inp.scale": {4, 8},
	}
	return s.With(func(s Shape, k Keys) {
		slides, kvHeads := make([]bool, s.Layers), make([]int32, s.Layers)
		for i := range s.Layers {
			slides[i], kvHeads[i] = (i+1)%g.period != 0 && i+1 < s.Layers, int32(s.KVHeads)
			if !slides[i] {
				kvHeads[i] = cmp.Or(g.globalKVHeads, kvHeads[i])
			}
		}
		k.Bools("attention.sliding_window_pattern", slides...)
		k.Ints("attention.head_count_kv", kvHeads...)
		for _, key := range []string{"attention.key_length", "attention.value_length", "rope.dimension_count"} {
			k.Int(key, 2*s.HeadDim)
			k.Int(key+"_swa", s.HeadDim)
		}
		k.Int("attention.sliding_window", g.window)
		k.Int("attention.shared_kv_layers", g.sharedLayers)
		k.Int("embedding_length_per_layer_input", g.layerEmbedding)
		k.Int("expert_feed_forward_length", g.expertWidth)
		k.Float("rope.freq_base", 1e6)
		k.Float("rope.freq_base_swa", defaultRopeBase)
		k.Float("final_logit_softcapping", 30)
	})
}
