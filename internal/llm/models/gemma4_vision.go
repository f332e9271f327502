package models

import (
	"cmp"
	"errors"
	"fmt"
	"image"
	"math"
	"slices"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/nn"
)

// Gemma 4 scales an image, at its own shape, to a budget of rows. Its encoder has Gemma's
// layers, and may clamp what goes into and comes out of each product. In the larger text
// models, an image's rows see each other in both directions in the layers with a window.
func init() {
	const layer = "vision_tower.encoder.layers.#."
	names := modelfile.Names{
		"vision_tower.patch_embedder.input_proj": "v.patch_embd", "vision_tower.patch_embedder.position_embedding_table": "v.position_embd",
		"vision_tower.std_bias": "v.std_bias!", "vision_tower.std_scale": "v.std_scale!", "embed_vision.embedding_projection": "mm.input_projection",
		layer + "input_layernorm": "v.blk.#.ln1", layer + "post_attention_layernorm": "v.blk.#.attn_post_norm",
		layer + "pre_feedforward_layernorm": "v.blk.#.ln2", layer + "post_feedforward_layernorm": "v.blk.#.ffn_post_norm",
		layer + "self_attn.q_norm": "v.blk.#.attn_q_norm", layer + "self_attn.k_norm": "v.blk.#.attn_k_norm",
	}
	for stored, name := range map[string]string{
		"self_attn.q_proj": "attn_q", "self_attn.k_proj": "attn_k", "self_attn.v_proj": "attn_v", "self_attn.o_proj": "attn_out",
		"mlp.gate_proj": "ffn_gate", "mlp.up_proj": "ffn_up", "mlp.down_proj": "ffn_down",
	} {
		names[layer+stored+".linear"] = "v.blk.#." + name
		for _, bound := range []string{".input_min", ".input_max", ".output_min", ".output_max"} {
			names[layer+stored+bound] = "v.blk.#." + name + bound + "!"
		}
	}
	registerEncoder(encoderFamily{
		title: "Gemma 4", projector: "gemma4v", modelTypes: []string{"gemma4"},
		settings: newGemma4Vision, names: names, marker: gemma4Marker, tinyText: "gemma4",
	})
}

const gemma4Marker = "<|image|>"

// gemma4Images is what Gemma 4's two encoders share.
type gemma4Images struct {
	vit
	Rows   int    `hf:"processor.max_soft_tokens"`
	Mutual string `hf:"use_bidirectional_attention"`
}

func newGemma4Images(f *modelfile.File) gemma4Images {
	m := gemma4Images{vit: newSigLIP(), Rows: 280}
	m.Normalise, m.channelsLast = false, f.IsFolder
	return m
}

// setBudget is for an encoder that merges so many patches on a side, and has so many positions on each axis.
func (m *gemma4Images) setBudget(f *modelfile.File, text *Model, merge int, positions int64) error {
	m.patching = nn.Patching{Merge: merge, MaxRows: cmp.Or(m.mostRows, m.Rows)}
	if most := int(positions) / merge; m.patching.MaxRows > most {
		return fmt.Errorf("its image encoder has positions for %d tokens, and not %d: lower --image-tokens", most, m.patching.MaxRows)
	}
	// No key of a GGUF says so, but the causal models are those with embeddings for each layer.
	if _, small := text.Tensors["per_layer_token_embd.weight"]; m.Mutual == "vision" || !f.IsFolder && !small {
		m.images = nn.Images{Whole: m.patching.MaxRows, CausalWhenFull: true}
	}
	return nil
}

func (m *gemma4Images) layout(size image.Point) Layout {
	side := float64(m.patching.Merge) * float64(m.Patch)
	factor := math.Sqrt(float64(m.patching.MaxRows) * side * side / float64(size.X*size.Y))
	grid := image.Pt(int(factor*float64(size.X)/side), int(factor*float64(size.Y)/side))
	return m.oneTile("<|image>", m.bounded(grid), "<image|>")
}

// addPlaces adds the learned rows for each patch's column and row. Their two tables lie
// one after the other or, if interleaved, row by row in turn.
func (m *gemma4Images) addPlaces(e nn.Encoder, x *graph.Tensor, positions int64, interleaved bool) *graph.Tensor {
	shape, step, second := []int64{m.Width, positions, 2}, 1, int(positions)
	if interleaved {
		shape, step, second = []int64{m.Width, 2, positions}, 2, 1
	}
	tables := e.Take("position_embd.weight", nn.AsStored, shape...)
	tables.Shape = []int64{m.Width, 2 * positions}
	table := e.Declare(tables)
	across := e.PatchIndices("first_table", func(at, _ image.Point) int32 { return int32(step * at.X) })
	down := e.PatchIndices("second_table", func(at, _ image.Point) int32 { return int32(second + step*at.Y) })
	return x.Add(table.GetRows(across).Add(table.GetRows(down)))
}

type gemma4Vision struct {
	gemma4Images
	KVHeads   int64   `gguf:"vision.attention.head_count_kv" hf:"vision_config.num_key_value_heads" range:"0,1024"`
	HeadDim   int64   `gguf:"vision.attention.head_dim" hf:"vision_config.head_dim" range:"0,1024"`
	Merge     int     `gguf:"vision.projector.scale_factor" hf:"vision_config.pooling_kernel_size" range:"1,16"`
	Positions int64   `hf:"vision_config.position_embedding_size" range:"1,1048576"`
	RopeBase  float32 `hf:"vision_config.rope_parameters.rope_theta" range:"1,1e12"`
}

func newGemma4Vision(f *modelfile.File) tower {
	m := &gemma4Vision{gemma4Images: newGemma4Images(f), Merge: 3, Positions: 10240, RopeBase: 100}
	m.Layers = 16
	return m
}

func (m *gemma4Vision) prepare(f *modelfile.File, text *Model) error {
	m.KVHeads, m.HeadDim = cmp.Or(m.KVHeads, m.Heads), cmp.Or(m.HeadDim, m.Width/m.Heads)
	if table := f.Tensors["v.position_embd.weight"].Shape; len(table) == 3 {
		m.Positions = table[1]
	}
	if m.HeadDim%4 != 0 || m.Heads%m.KVHeads != 0 {
		return errors.New("its image encoder's heads cannot be right: download the model again")
	}
	return m.setBudget(f, text, m.Merge, m.Positions)
}

func (m *gemma4Vision) forward(e nn.Encoder) []*graph.Tensor {
	e.Pixels = e.Pixels.Scale(2, -1)
	x := m.addPlaces(e, m.embedPatches(e), m.Positions, false)
	for l := range e.Blocks() {
		x = x.Add(l.RMSNorm("attn_post_norm", m.selfAttention(e, l, l.RMSNorm("ln1", x))))
		h := l.RMSNorm("ln2", x)
		h = towerActivations[m.Activation](clampedLinear(l, "ffn_gate", h, m.FeedForward)).Mul(clampedLinear(l, "ffn_up", h, m.FeedForward))
		x = l.Name("out", x.Add(l.RMSNorm("ffn_post_norm", clampedLinear(l, "ffn_down", h, m.Width))))
	}
	if x = e.AverageSquares(x).Scale(float32(math.Sqrt(float64(m.Width))), 0); e.Has("std_bias") {
		x = x.Sub(e.Weight("std_bias", nn.Bias, m.Width)).Mul(e.Weight("std_scale", nn.Gain, m.Width))
	}
	return m.unscaled(e.Within("mm.").Linear("input_projection", x.RMSNorm(nil, m.Epsilon), m.textWidth))
}

func (m *gemma4Vision) selfAttention(e nn.Encoder, l nn.Scope, x *graph.Tensor) *graph.Tensor {
	heads := func(name string, count int64) *graph.Tensor {
		return nn.Heads(clampedLinear(l, name, x, count*m.HeadDim), count)
	}
	frequencies, half := gridRope(m.HeadDim, m.RopeBase), m.HeadDim/2
	by := func(axis nn.Axis, x *graph.Tensor) *graph.Tensor {
		return e.RotatePatches(x, frequencies, slices.Repeat([]nn.Axis{axis}, len(frequencies)))
	}
	rotate := func(x *graph.Tensor) *graph.Tensor {
		return by(nn.Across, x.Slice(0, 0, half)).Concat(by(nn.Down, x.Slice(0, half, half)), 0)
	}
	q, k, v := heads("attn_q", m.Heads), heads("attn_k", m.KVHeads), heads("attn_v", m.KVHeads)
	h := l.AttendAll(rotate(l.RMSNorm("attn_q_norm", q)), rotate(l.RMSNorm("attn_k_norm", k)), v.RMSNorm(nil, m.Epsilon), nil, 1)
	return clampedLinear(l, "attn_out", h, m.Width)
}

func clampedLinear(l nn.Scope, name string, x *graph.Tensor, outputs int64) *graph.Tensor {
	clamp := func(x *graph.Tensor, bounds string) *graph.Tensor {
		if !l.Has(bounds + "_min") {
			return x
		}
		return x.Clamp(l.Weight(bounds+"_min", nn.Bias, 1).Concat(l.Weight(bounds+"_max", nn.Bias, 1), 0))
	}
	return clamp(l.Linear(name, clamp(x, name+".input"), outputs), name+".output")
}
