package models

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/nn"
)

// DeepSeek V4 has one head of keys, which are also the values. Each layer sees a short
// window of them, and most see earlier text too, compressed: all entries of long blocks, or
// those of short blocks that an indexer selects. Hyper-connections replace the residual
// stream, and the first layers choose their experts by the token alone.
func init() {
	register(family{
		arch: "deepseek4", modelTypes: []string{"deepseek_v4"},
		settings: newDeepSeek4,
		aliases:  deepseek4Aliases(),
		// The sizes that follow from others, and the settings of training, of the DSpark draft head and of images.
		harmless: `embedding_length_out|feed_forward_length|intermediate_size|rope_parameters\.compress\.partial_rotary_factor|` +
			`router_jitter_noise|ep_size|dspark_.*|vision_.*`,
		names:   deepseek4Names(),
		skipped: `(vision|aligner)\..*|image_.*|.*\.(bias_vl|exp_probs_b_vl\.bias)`,
		tiny:    map[string]Shape{"deepseek4": tinyDeepSeek4()},
		presets: map[string]Shape{"deepseek-v4-flash": deepseek4Flash()},
	})
}

// deepseek4Aliases is for transformers, which saves each rope's settings apart.
func deepseek4Aliases() map[string]string {
	aliases := map[string]string{}
	for _, key := range []string{"rope_type", "type", "factor", "original_max_position_embeddings", "beta_fast", "beta_slow", "truncate", "attention_factor"} {
		aliases["rope_parameters.compress."+key] = "rope_parameters." + key
	}
	return aliases
}

// The kinds of layer, as transformers names them.
const (
	windowOnly        = "sliding_attention"
	compressedSparse  = "compressed_sparse_attention"
	heavilyCompressed = "heavily_compressed_attention"
)

type deepseek4 struct {
	common
	ropeSettings
	expertSettings
	routingSettings
	indexerSettings
	Heads        int64   `gguf:"attention.head_count" hf:"num_attention_heads" range:"1,4096"`
	HeadDim      int64   `gguf:"attention.key_length" hf:"head_dim" range:"2,1024"`
	ValueDim     int64   `gguf:"attention.value_length"`
	RotatedDim   int64   `hf:"qk_rope_head_dim"`
	QueryRank    int64   `gguf:"attention.q_lora_rank" hf:"q_lora_rank" range:"1,1048576"`
	OutputGroups int64   `gguf:"attention.output_group_count" hf:"o_groups" range:"1,4096"`
	OutputRank   int64   `gguf:"attention.output_lora_rank" hf:"o_lora_rank" range:"1,1048576"`
	Window       int64   `gguf:"attention.sliding_window" hf:"sliding_window" range:"1,2147483647"`
	WindowBase   float32 `gguf:"rope.freq_base" hf:"rope_parameters.main.rope_theta,rope_theta" range:"1,1e12"`
	WindowShare  float64 `hf:"rope_parameters.main.partial_rotary_factor" range:"0,1"`
	CompressBase float32 `gguf:"attention.compress_rope_freq_base" hf:"rope_parameters.compress.rope_theta,compress_rope_theta" range:"1,1e12"`

	Ratios      modelfile.PerLayer[int64]  `gguf:"attention.compress_ratios" hf:"compress_ratios"`
	LayerTypes  modelfile.PerLayer[string] `hf:"layer_types"`
	SparseRatio int64                      `hf:"compress_rate_csa,compress_rates.compressed_sparse_attention" range:"1,1024"`
	HeavyRatio  int64                      `hf:"compress_rate_hca,compress_rates.heavily_compressed_attention" range:"1,1024"`

	Streams      int64   `gguf:"hyper_connection.count" hf:"hc_mult" range:"1,16"`
	Iterations   int64   `gguf:"hyper_connection.sinkhorn_iterations" hf:"hc_sinkhorn_iters" range:"1,256"`
	HyperEpsilon float32 `gguf:"hyper_connection.epsilon" hf:"hc_eps" range:"0,1"`

	HashLayers  int64                       `gguf:"hash_layer_count" hf:"num_hash_layers"`
	RouterTypes modelfile.PerLayer[string]  `hf:"mlp_layer_types"`
	Limit       modelfile.PerLayer[float32] `gguf:"swiglu_clamp_exp" hf:"swiglu_limit"`
	SharedLimit modelfile.PerLayer[float32] `gguf:"swiglu_clamp_shexp,swiglu_clamp_exp" hf:"swiglu_limit"`

	_ modelfile.Only `gguf:"attention.head_count_kv" hf:"num_key_value_heads" only:"1"`
	_ modelfile.Only `hf:"hidden_act" only:"silu"`
	_ modelfile.Only `hf:"rope_parameters.main.rope_type" only:"default"`
	_ modelfile.Only `hf:"rope_parameters.attention_factor" only:"1"`
	_ modelfile.Only `gguf:"rope.scaling.attn_factor" only:"1"`

	windowRope, compressRope, indexerRope nn.Rope
	routed                                nn.Experts
}

// newDeepSeek4 has the defaults of transformers, which are V4-Flash's.
func newDeepSeek4(f *modelfile.File) architecture {
	m := &deepseek4{WindowBase: defaultRopeBase, SparseRatio: 4, HeavyRatio: 128, HyperEpsilon: 1e-6}
	m.Epsilon, m.Scoring, m.Normalise = 1e-6, "sqrtsoftplus", true
	if f.IsFolder {
		m.HeadDim, m.QueryRank, m.OutputGroups, m.OutputRank, m.Window, m.CompressBase = 512, 1024, 8, 1024, 128, 160000
		m.Streams, m.Iterations, m.HashLayers, m.Limit.All, m.SharedLimit.All = 4, 20, 3, 10, 10
		m.RotatedShare, m.WeightScale, m.SharedExperts = 0.125, 1.5, 1
		m.indexerSettings = indexerSettings{IndexHeads: 64, IndexDim: 128, IndexCount: 512}
	} else if !f.Stores(".nextn.") { // early files announce a draft layer, and neither hold nor count it
		f.Settings.Drop("nextn_predict_layers")
	}
	return m
}

// kind is a layer's. It is empty if the file gives an unknown ratio.
func (m *deepseek4) kind(layer int) string {
	switch {
	case m.LayerTypes.Each != nil:
		return m.LayerTypes.At(layer)
	case m.Ratios.Each != nil:
		return map[int64]string{0: windowOnly, 4: compressedSparse, 128: heavilyCompressed}[m.Ratios.At(layer)]
	}
	return ""
}

func (m *deepseek4) hashes(layer int) bool {
	if m.RouterTypes.Each != nil {
		return m.RouterTypes.At(layer) == "hash_moe"
	}
	return int64(layer) < m.HashLayers
}

func (m *deepseek4) prepare(f *modelfile.File) (err error) {
	if m.Heads%m.OutputGroups != 0 || m.ValueDim != 0 && m.ValueDim != m.HeadDim {
		return fmt.Errorf("%d heads must fall into %d equal groups, and have keys and values of one size: download or convert the model again", m.Heads, m.OutputGroups)
	}
	for layer := range int(m.Layers) {
		if err := m.prepareLayer(f.Tensors, layer); err != nil {
			return err
		}
	}
	if err := m.prepareRopes(f); err != nil {
		return err
	}
	if m.routed, err = m.experts(f, m.Layers, 0); err != nil {
		return err
	}
	m.routed, err = m.route(m.routed)
	return err
}

func (m *deepseek4) prepareLayer(tensors modelfile.Tensors, layer int) error {
	if !slices.Contains([]string{windowOnly, compressedSparse, heavilyCompressed}, m.kind(layer)) {
		return fmt.Errorf("compress_ratios or layer_types gives layer %d no known kind: use a model with the ratios 0, 4 and 128", layer)
	}
	if router := m.RouterTypes.At(layer); m.RouterTypes.Each != nil && router != "hash_moe" && router != "moe" {
		return fmt.Errorf("mlp_layer_types has %.40q, which is not supported in this family: use a model with hash_moe and moe", router)
	}
	// DeepSeek's gate.bias changes the choice of experts, and not the router's logits.
	bias, published := fmt.Sprintf("blk.%d.exp_probs_b.bias", layer), fmt.Sprintf("blk.%d.ffn_gate_inp.bias", layer)
	if t, ok := tensors[published]; ok {
		t.Name = bias
		tensors[bias] = t
		delete(tensors, published)
	}
	if m.hashes(layer) { // a model that reads images has a bias for them
		delete(tensors, bias)
	}
	// The files have the groups' matrices as one.
	grouped, inputs := fmt.Sprintf("blk.%d.attn_output_a.weight", layer), m.Heads/m.OutputGroups*m.HeadDim
	if t := tensors[grouped]; slices.Equal(t.Shape, []int64{inputs, m.OutputGroups * m.OutputRank}) {
		t.Shape = []int64{inputs, m.OutputRank, m.OutputGroups}
		tensors[grouped] = t
	}
	return nil
}

// prepareRopes scales only the rope of the layers that compress, and gives it no gain.
func (m *deepseek4) prepareRopes(f *modelfile.File) error {
	m.RopeBase, m.RopeDims, m.RotatedShare = m.CompressBase, cmp.Or(m.RopeDims, m.RotatedDim), cmp.Or(m.WindowShare, m.RotatedShare)
	rope, err := m.rope(f, &m.Config, m.HeadDim)
	if err != nil {
		return err
	}
	if rope.Dims > m.IndexDim || (rope.Dims|m.HeadDim|m.IndexDim)%2 != 0 {
		return fmt.Errorf("cannot rotate pairs in the last %d values of heads of %d and %d: download or convert the model again", rope.Dims, m.HeadDim, m.IndexDim)
	}
	rope.Gain, rope.Interleaved, rope.Skip = 0, true, m.HeadDim-rope.Dims
	m.compressRope, m.indexerRope = rope, rope
	m.indexerRope.Skip = m.IndexDim - rope.Dims
	m.windowRope = nn.Rope{Dims: rope.Dims, Base: m.WindowBase, Interleaved: true, Skip: rope.Skip}
	return nil
}

func (m *deepseek4) forward(s nn.Scope) *graph.Tensor {
	hyper := nn.HyperConnections{Streams: m.Streams, Iterations: m.Iterations, Epsilon: m.HyperEpsilon}
	x := s.Expand(hyper, s.Embed())
	for l := range s.Blocks() {
		x = l.Name("attn_out", l.HyperConnect("hc_attn", hyper, x, func(x *graph.Tensor) *graph.Tensor { return m.attention(l, l.RMSNorm("attn_norm", x)) }))
		x = l.Name("out", l.HyperConnect("hc_ffn", hyper, x, func(x *graph.Tensor) *graph.Tensor { return m.feedForward(l, l.RMSNorm("ffn_norm", x)) }))
	}
	return s.Output(s.RMSNorm("output_norm", s.Collapse("output_hc", hyper, x)))
}

func (m *deepseek4) attention(l nn.Scope, x *graph.Tensor) *graph.Tensor {
	kind, rope := m.kind(l.Index), m.compressRope
	if kind == windowOnly {
		rope = m.windowRope
	}
	h := l.Project("", x, nn.Part{Name: "attn_q_a", Size: m.QueryRank}, nn.Part{Name: "attn_kv", Size: m.HeadDim})
	queryLatent := l.RMSNorm("attn_q_a_norm", h[0])
	q := l.Rotate(rope, nn.Heads(l.Linear("attn_q_b", queryLatent, m.Heads*m.HeadDim), m.Heads).RMSNorm(nil, m.Epsilon))
	window := graph.SparseAttention{
		Queries: q, Keys: nn.JoinHeads(l.Rotate(rope, nn.Heads(l.RMSNorm("attn_kv_a_norm", h[1]), 1))), Sinks: l.Weight("attn_sinks.weight", nn.Bias, m.Heads),
		Ratio: 1, Window: m.Window, Latent: m.HeadDim, Scale: float32(1 / math.Sqrt(float64(m.HeadDim))),
	}
	if kind != windowOnly {
		window.Prior = m.attendCompressed(l, window, queryLatent, x)
	}
	// The values were rotated with the keys, so turning the result back makes their positions relative.
	heads := nn.JoinHeads(l.Unrotate(rope, l.AttendSparsely("attention", window)))
	groups := l.PerHead("attn_output_a", nn.Heads(l.Prune(heads), m.OutputGroups), m.OutputRank)
	return l.Linear("attn_output_b", nn.JoinHeads(groups.Copy(graph.F32)), m.Width)
}

// attendCompressed gives the part of a layer's attention that is to its compressed entries.
func (m *deepseek4) attendCompressed(l nn.Scope, window graph.SparseAttention, queryLatent, x *graph.Tensor) *graph.Tensor {
	a := graph.SparseAttention{Queries: window.Queries, Ratio: m.HeavyRatio, Latent: window.Latent, Scale: window.Scale, Partial: true}
	sparse := m.kind(l.Index) == compressedSparse
	if sparse {
		a.Ratio = m.SparseRatio
		keys := l.Compress("indexer_compressor", nn.Compressor{Size: m.IndexDim, Ratio: a.Ratio, Overlap: true, Rope: m.indexerRope}, x)
		a.Selected = l.Select(m.indexer(a.Ratio, m.indexerRope), keys, queryLatent, x)
	}
	a.Keys = l.Compress("attn_compressor", nn.Compressor{Size: m.HeadDim, Ratio: a.Ratio, Overlap: sparse, Rope: m.compressRope}, x)
	return l.AttendSparsely("compressed_attention", a)
}

func (m *deepseek4) feedForward(l nn.Scope, x *graph.Tensor) *graph.Tensor {
	e := m.routed
	var chosen, weights *graph.Tensor
	if m.hashes(l.Index) {
		chosen = l.Prune(l.Weight("ffn_gate_tid2eid.weight", nn.Exact, e.Used, m.Vocab).GetRows(l.Tokens)).Round()
		weights = e.Weigh(e.Score(l.RouterScores(x, e.Count)), chosen)
	} else {
		chosen, weights = l.Route(e, x)
	}
	e.Gate = limitedSwiGLU(l, m.Limit.At(l.Index))
	y := l.Mixture(e, x, chosen, weights)
	if e.Shared == 0 {
		return y
	}
	e.Gate = limitedSwiGLU(l, m.SharedLimit.At(l.Index))
	return y.Add(l.SharedExpert(e, x))
}

// limitedSwiGLU bounds the gate from above and up from both sides, unless the limit is 0.
func limitedSwiGLU(l nn.Scope, limit float32) nn.Gate {
	if limit == 0 {
		return nn.SwiGLU
	}
	return func(gate, up *graph.Tensor) *graph.Tensor {
		return gate.Clamp(l.Constant("gate_bounds", -math.MaxFloat32, limit)).SwiGLU(up.Clamp(l.Constant("up_bounds", -limit, limit)))
	}
}
