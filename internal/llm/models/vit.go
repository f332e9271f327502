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
	"github.com/weft/weft/internal/llm/picture"
)

// vit is the settings and the layers that image encoders, all vision transformers, start from.
type vit struct {
	Layers      int64   `gguf:"vision.block_count" hf:"vision_config.num_hidden_layers,vision_config.depth" range:"0,256"`
	Width       int64   `gguf:"vision.embedding_length" hf:"vision_config.embed_dim,vision_config.hidden_size" range:"1,65536"`
	FeedForward int64   `gguf:"vision.feed_forward_length" hf:"vision_config.intermediate_size" range:"0,1048576"`
	Heads       int64   `gguf:"vision.attention.head_count" hf:"vision_config.num_attention_heads,vision_config.num_heads" range:"0,1024"`
	Epsilon     float32 `gguf:"vision.attention.layer_norm_epsilon" hf:"vision_config.layer_norm_eps,vision_config.rms_norm_eps" range:"1e-30,1"`
	Size        int64   `gguf:"vision.image_size" hf:"vision_config.image_size" range:"0,4096"`
	Patch       int64   `gguf:"vision.patch_size" hf:"vision_config.patch_size" range:"1,128"`
	Activation  string  `hf:"vision_config.hidden_act,vision_config.hidden_activation"`

	Mean      []float32      `gguf:"vision.image_mean" hf:"processor.image_mean" range:"0,1"`
	Deviation []float32      `gguf:"vision.image_std" hf:"processor.image_std" range:"1e-3,1e3"`
	Normalise bool           `hf:"processor.do_normalize"`
	Filter    picture.Filter `hf:"processor.resample" range:"1,3"`
	_         modelfile.Only `hf:"processor.do_resize" only:"true"`
	_         modelfile.Only `hf:"processor.do_rescale" only:"true"`
	_         modelfile.Only `hf:"processor.rescale_factor" only:"0.003921569"`

	mostRows  int   // of an image, if the user has set that
	textWidth int64 // of the rows

	patching     nn.Patching
	images       nn.Images
	token        string // if it is not the marker
	channelsLast bool   // a patch's values come pixel by pixel, and not colour by colour
	noLayers     bool   // patches are only projected
}

func (v *vit) shared() *vit { return v }

func halves() []float32 { return []float32{0.5, 0.5, 0.5} }

// newSigLIP has the defaults of transformers.
func newSigLIP() vit {
	return vit{
		Layers: 12, Width: 768, FeedForward: 3072, Heads: 12, Epsilon: 1e-6, Size: 224, Patch: 16, Activation: "gelu_pytorch_tanh",
		Mean: halves(), Deviation: halves(), Normalise: true, Filter: picture.Bicubic,
	}
}

// newCLIP is the same for CLIP.
func newCLIP() vit {
	v := newSigLIP()
	v.Epsilon, v.Patch, v.Activation = 1e-5, 32, "quick_gelu"
	v.Mean, v.Deviation = []float32{0.48145466, 0.4578275, 0.40821073}, []float32{0.26862954, 0.26130258, 0.27577711}
	return v
}

// vitNames gives the names of a SigLIP or CLIP tower that lies in any of the modules.
func vitNames(modules ...string) modelfile.Names {
	names := modelfile.Names{}
	for _, module := range modules {
		for stored, name := range map[string]string{
			"embeddings.patch_embedding": "patch_embd", "embeddings.position_embedding": "position_embd", "embeddings.class_embedding": "class_embd!",
			"pre_layrnorm": "pre_ln", "post_layernorm": "post_ln",
			"encoder.layers.#.layer_norm1": "blk.#.ln1", "encoder.layers.#.layer_norm2": "blk.#.ln2",
			"encoder.layers.#.self_attn.q_proj": "blk.#.attn_q", "encoder.layers.#.self_attn.k_proj": "blk.#.attn_k",
			"encoder.layers.#.self_attn.v_proj": "blk.#.attn_v", "encoder.layers.#.self_attn.out_proj": "blk.#.attn_out",
			"encoder.layers.#.mlp.fc1": "blk.#.ffn_up", "encoder.layers.#.mlp.fc2": "blk.#.ffn_down",
		} {
			names[module+"."+stored] = "v." + name
		}
	}
	return names
}

type activation = func(*graph.Tensor) *graph.Tensor

var towerActivations = map[string]activation{
	"gelu_pytorch_tanh": (*graph.Tensor).GELU, "gelu_new": (*graph.Tensor).GELU, "gelu": (*graph.Tensor).GELUErf, "silu": (*graph.Tensor).SiLU,
	"quick_gelu": func(x *graph.Tensor) *graph.Tensor { return x.Mul(x.Scale(1.702, 0).Sigmoid()) },
}

func (v *vit) check(f *modelfile.File) error {
	// The sizes in mmproj files are not all true, so the tensors decide.
	v.unswap(f)
	if up := f.Tensors["v.blk.0.ffn_up.weight"].Shape; len(up) == 2 {
		v.FeedForward = up[1]
	}
	switch {
	case towerActivations[v.Activation] == nil:
		return fmt.Errorf("its image encoder has the activation %.40q, which is not supported: use a standard model", v.Activation)
	case len(v.Mean) != 3 || len(v.Deviation) != 3:
		return errors.New("image_mean and image_std must have three values each: correct them, or download the model again")
	case !v.noLayers && (v.Layers == 0 || v.Heads == 0 || v.Width%v.Heads != 0):
		return fmt.Errorf("its image encoder cannot have %d layers of width %d with %d heads: download the model again", v.Layers, v.Width, v.Heads)
	}
	return nil
}

// fixSize is for an encoder that takes squares of one size, and merges so many patches on a side.
func (v *vit) fixSize(merge int) error {
	side := int(v.Size / v.Patch)
	if merge < 1 || side%merge != 0 {
		return fmt.Errorf("an image of %d pixels does not make squares of %d patches of %d: use a standard model", v.Size, merge, v.Patch)
	}
	v.patching = nn.Patching{Merge: merge, MaxRows: side * side / merge / merge, Fixed: true}
	return nil
}

// tile is a part of the canvas that is scaled to the encoder's one size.
func (v *vit) tile(before string, crop image.Rectangle) Tile {
	side := int(v.Size/v.Patch) / v.patching.Merge
	return Tile{Before: before, Grid: image.Pt(side, side), crop: crop}
}

// oneTile is the layout of an image that is scaled to a grid of rows.
func (v *vit) oneTile(before string, grid image.Point, after string) Layout {
	size := grid.Mul(v.patching.Merge * int(v.Patch))
	return Layout{sizes: []image.Point{size}, Tiles: []Tile{{before, grid, image.Rectangle{Max: size}}}, After: after}
}

// bounded brings a grid of rows within what the encoder takes, which rounding may have left, by its longer side.
func (v *vit) bounded(grid image.Point) image.Point {
	long, short := &grid.X, &grid.Y
	if grid.Y > grid.X {
		long, short = short, long
	}
	*short = min(max(*short, 1), int(math.Sqrt(float64(v.patching.MaxRows))))
	*long = min(max(*long, (minRows+*short-1) / *short), v.patching.MaxRows / *short)
	return grid
}

// patches returns an image's values, patch by patch.
func (v *vit) patches(m *picture.RGB) []float32 {
	var levels [3][256]float32
	for c := range levels {
		for i := range levels[c] {
			if levels[c][i] = float32(i) / 255; v.Normalise {
				levels[c][i] = (levels[c][i] - v.Mean[c]) / v.Deviation[c]
			}
		}
	}
	p, values := int(v.Patch), make([]float32, len(m.Pix))
	perColour, perPixel := p*p, 1
	if v.channelsLast {
		perColour, perPixel = 1, 3
	}
	for i, pixel := 0, 0; i < len(m.Pix); i, pixel = i+3, pixel+1 {
		x, y := pixel%m.Size.X, pixel/m.Size.X
		at := (y/p*(m.Size.X/p)+x/p)*3*p*p + (y%p*p+x%p)*perPixel
		for c := range levels {
			values[at+c*perColour] = levels[c][m.Pix[i+c]]
		}
	}
	return values
}

// convolve applies a convolution whose kernel is a patch, which is a product.
func (v *vit) convolve(e nn.Encoder, name string) *graph.Tensor {
	shape := []int64{v.Patch, v.Patch, 3, v.Width}
	flat := []int64{3 * v.Patch * v.Patch, v.Width}
	if v.channelsLast {
		shape = flat
	}
	w := e.Take(name, nn.AsStored, shape...)
	w.Shape = flat
	return e.Builder.MatMul(e.Declare(w), e.Pixels)
}

// embedPatches includes the bias, which not all have.
func (v *vit) embedPatches(e nn.Encoder) *graph.Tensor {
	x := v.convolve(e, "patch_embd.weight")
	if bias := e.OptionalWeight("patch_embd.bias", nn.Bias, v.Width); bias != nil {
		return x.Add(bias)
	}
	return x
}

// addPositions adds a learned row to each of x's, which are a fixed number.
func (v *vit) addPositions(e nn.Encoder, x *graph.Tensor) *graph.Tensor {
	return x.Add(e.Weight("position_embd.weight", nn.Exact, v.Width, x.Shape()[1].Max()))
}

// attend is the sublayer of attention. rotate and mask may be nil.
func (v *vit) attend(l nn.Scope, x *graph.Tensor, rotate activation, mask *graph.Tensor) *graph.Tensor {
	q, k, values := l.QKV(nn.Attention{Heads: v.Heads, KVHeads: v.Heads, HeadDim: v.Width / v.Heads}, x)
	if rotate != nil {
		q, k = rotate(q), rotate(k)
	}
	return l.Linear("attn_out", l.AttendAll(q, k, values, mask, float32(math.Sqrt(float64(v.Heads)/float64(v.Width)))), v.Width)
}

// block is the usual layer, with a layer norm before each sublayer.
func (v *vit) block(l nn.Scope, x *graph.Tensor, rotate activation) *graph.Tensor {
	x = x.Add(v.attend(l, l.LayerNorm("ln1", x), rotate, nil))
	h := towerActivations[v.Activation](l.Linear("ffn_up", l.LayerNorm("ln2", x), v.FeedForward))
	return l.Name("out", x.Add(l.Linear("ffn_down", h, v.Width)))
}

// sigLIP is the whole of that tower.
func (v *vit) sigLIP(e nn.Encoder) *graph.Tensor {
	x := v.addPositions(e, v.embedPatches(e))
	for l := range e.Blocks() {
		x = v.block(l, x, nil)
	}
	return e.LayerNorm("post_ln", x)
}

// gridRope returns the frequencies for one axis of a rope that turns half of each head by each axis of the grid.
func gridRope(headDim int64, base float32) []float32 {
	return slices.Clip(nn.Rope{Dims: headDim / 2, Base: cmp.Or(base, defaultRopeBase)}.Frequencies(0))
}
