package models

import (
	"cmp"
	"errors"
	"fmt"
	"image"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/nn"
)

// Qwen's encoders take an image at its own shape, with a rope over the grid, and in the
// text model its rows have positions on three axes. Qwen2.5-VL's layers are Llama's, and
// most see only a window. Qwen3-VL, whose encoder Qwen3.5 has too, adds learned positions,
// and may give rows from inner layers to the text model's first layers.
func init() {
	names := modelfile.Names{
		"visual.patch_embed.proj": "v.patch_embd", "visual.pos_embed": "v.position_embd",
		"visual.merger.ln_q": "v.post_ln", "visual.merger.mlp.#": "mm.#",
		"visual.merger.norm": "v.post_ln", "visual.merger.linear_fc1": "mm.0", "visual.merger.linear_fc2": "mm.2",
	}
	for stored, name := range map[string]string{"norm": "norm", "linear_fc1": "fc1", "linear_fc2": "fc2"} {
		names["visual.deepstack_merger_list.#."+stored] = "v.deepstack.#." + name
	}
	for stored, name := range map[string]string{
		"norm1": "ln1", "norm2": "ln2", "attn.qkv": "attn_qkv", "attn.proj": "attn_out",
		"mlp.fc1": "ffn_up", "mlp.fc2": "ffn_down", "mlp.linear_fc1": "ffn_up", "mlp.linear_fc2": "ffn_down",
		"mlp.gate_proj": "ffn_gate", "mlp.up_proj": "ffn_up", "mlp.down_proj": "ffn_down",
	} {
		names["visual.blocks.#."+stored] = "v.blk.#." + name
	}
	for version, family := range map[qwenVersion]encoderFamily{
		qwen2VL: {title: "Qwen2-VL", projector: "qwen2vl_merger", modelTypes: []string{"qwen2_vl"}, tinyText: "qwen2vl"},
		qwen25VL: {
			title: "Qwen2.5-VL", projector: "qwen2.5vl_merger", modelTypes: []string{"qwen2_5_vl"}, tinyText: "qwen2vl",
			tiny: func(k Keys) { k.Int("vision.n_wa_pattern", 2); k.Int("vision.window_size", 16) },
		},
		qwen3VL: {
			title: "Qwen3-VL, Qwen3.5", projector: "qwen3vl_merger", modelTypes: []string{"qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe"},
			tinyText: "qwen3vl", tiny: func(k Keys) { k.Bools("vision.is_deepstack_layers", true, false) },
		},
	} {
		family.names, family.marker = names, qwenImageStart+qwenImageRow+qwenImageEnd
		family.settings = func(*modelfile.File) tower { return newQwenVision(version) }
		registerEncoder(family)
	}
}

const qwenImageStart, qwenImageRow, qwenImageEnd = "<|vision_start|>", "<|image_pad|>", "<|vision_end|>"

type qwenVersion int

const (
	qwen2VL qwenVersion = iota
	qwen25VL
	qwen3VL
)

type qwenVision struct {
	vit
	Merge     int     `gguf:"vision.spatial_merge_size" hf:"vision_config.spatial_merge_size" range:"1,8"`
	MinPixels int     `gguf:"vision.image_min_pixels" hf:"processor.min_pixels,processor.size.shortest_edge"`
	MaxPixels int     `gguf:"vision.image_max_pixels" hf:"processor.max_pixels,processor.size.longest_edge"`
	RopeBase  float32 `hf:"vision_config.rope_parameters.rope_theta"`

	Window     int   `gguf:"vision.window_size" hf:"vision_config.window_size"` // in pixels
	FullLayers []int `hf:"vision_config.fullatt_block_indexes"`
	FullPeriod int   `gguf:"vision.n_wa_pattern"`

	Positions  int            `hf:"vision_config.num_position_embeddings" range:"0,1048576"`
	DeepLayers []int          `hf:"vision_config.deepstack_visual_indexes"`
	IsDeep     []bool         `gguf:"vision.is_deepstack_layers"`
	_          modelfile.Only `hf:"vision_config.temporal_patch_size" only:"2"`

	version   qwenVersion
	leastRows int // as published, for the files that lack MinPixels
}

// newQwenVision has the defaults of transformers, and the published settings of each image processor.
func newQwenVision(version qwenVersion) *qwenVision {
	m := &qwenVision{vit: newCLIP(), version: version, Merge: 2, leastRows: 4, MaxPixels: math.MaxInt32}
	m.Layers, m.Width, m.Heads, m.Patch, m.Epsilon, m.token = 32, 1280, 16, 14, 1e-6, qwenImageRow
	switch version {
	case qwen25VL:
		m.Activation, m.Window, m.FullLayers = "silu", 112, []int{7, 15, 23, 31}
	case qwen3VL:
		m.Activation, m.Layers, m.Width, m.Patch, m.leastRows = "gelu_pytorch_tanh", 27, 1152, 16, 64
		m.Mean, m.Deviation = halves(), halves()
	case qwen2VL:
	}
	return m
}

// qwenDefaultRows is the most that Qwen advises. The models take 16,384, and memory for that would be reserved.
const qwenDefaultRows = 1280

func (m *qwenVision) prepare(f *modelfile.File, text *Model) error {
	side := m.Merge * int(m.Patch)
	rows := cmp.Or(m.mostRows, max(min(m.MaxPixels/side/side, qwenDefaultRows), minRows))
	if m.mostRows != 0 || m.MaxPixels > rows*side*side {
		m.MaxPixels = rows * side * side
	}
	m.MinPixels = min(max(cmp.Or(m.MinPixels, m.leastRows*side*side), minRows*side*side), m.MaxPixels)
	m.patching = nn.Patching{Merge: m.Merge, MaxRows: rows}
	if m.Width/m.Heads%4 != 0 || m.version == qwen25VL && m.Window < side {
		return errors.New("its image encoder's head size or window cannot be right: download the model again")
	}
	if m.Positions == 0 {
		m.Positions = int(m.Size / m.Patch * m.Size / m.Patch)
	}
	for layer, deep := range m.IsDeep {
		if deep {
			m.DeepLayers = append(m.DeepLayers, layer)
		}
	}
	if m.images.Deep = len(m.DeepLayers); f.IsFolder {
		if err := m.convert(f.Tensors); err != nil {
			return err
		}
	}
	return m.shareOutRope(text)
}

// convert cuts the kernel into its two frames, and numbers the inner projectors by their layers.
func (m *qwenVision) convert(tensors modelfile.Tensors) (err error) {
	const name = "v.patch_embd.weight"
	kernel := tensors[name]
	if kernel.Len() != 6*m.Patch*m.Patch*m.Width || kernel.Type.Quantized() {
		return fmt.Errorf("tensor %q is missing, or does not fit the configuration: download the model again", name)
	}
	kernel.Shape = []int64{m.Patch * m.Patch, 2, 3 * m.Width}
	for frame, name := range []string{name, name + ".1"} {
		t, err := modelfile.Rows(kernel, name, 1, int64(frame))
		if err != nil {
			return err
		}
		t.Shape = []int64{m.Patch, m.Patch, 3, m.Width}
		tensors[name] = t
	}
	renamed := modelfile.Tensors{}
	for i, layer := range m.DeepLayers {
		for name, t := range tensors {
			if rest, ok := strings.CutPrefix(name, deepPrefix(i)); ok {
				t.Name = deepPrefix(layer) + rest
				renamed[t.Name] = t
				delete(tensors, name)
			}
		}
	}
	maps.Copy(tensors, renamed)
	return nil
}

func deepPrefix(layer int) string { return "v.deepstack." + strconv.Itoa(layer) + "." }

// shareOutRope gives each pair of the text model's rope its axis: in runs, or from Qwen3 on in turn.
func (m *qwenVision) shareOutRope(text *Model) error {
	var rope struct {
		Sections []int `gguf:"rope.dimension_sections" hf:"rope_parameters.mrope_section" range:"0,1024"`
	}
	if text.IsFolder {
		rope.Sections = map[string][]int{"qwen2vl": {16, 24, 24}, "qwen3vl": {24, 20, 20}, "qwen3vlmoe": {24, 20, 20}, "qwen35": {11, 11, 10}, "qwen35moe": {11, 11, 10}}[text.Arch]
	}
	if err := text.Settings.Decode(&rope); err != nil {
		return err
	}
	if len(rope.Sections) < 3 || (text.Arch == "qwen2vl") == (m.version == qwen3VL) || len(m.DeepLayers) > 0 && !strings.HasPrefix(text.Arch, "qwen3vl") {
		return fmt.Errorf("this image encoder does not go with a %s model: give the one that was published with it", text.Arch)
	}
	m.images.Axes = make([]nn.Axis, 3*slices.Max(rope.Sections)+1)
	pair := 0
	for axis, count := range rope.Sections[:3] {
		for i := range count {
			if m.version == qwen3VL {
				pair = 3*i + axis
			}
			m.images.Axes[pair], pair = nn.Axis(axis), pair+1
		}
	}
	return nil
}

// layout keeps an image's size, to the nearest whole rows, unless its area is out of bounds.
func (m *qwenVision) layout(size image.Point) Layout {
	side, area := float64(m.Merge)*float64(m.Patch), float64(size.X*size.Y)
	scaled := func(factor float64, round func(float64) float64) image.Point {
		return image.Pt(int(round(float64(size.X)*factor/side)), int(round(float64(size.Y)*factor/side)))
	}
	grid := scaled(1, math.RoundToEven)
	if pixels := float64(grid.X*grid.Y) * side * side; pixels > float64(m.MaxPixels) {
		grid = scaled(1/math.Sqrt(area/float64(m.MaxPixels)), math.Floor)
	} else if pixels < float64(m.MinPixels) {
		grid = scaled(math.Sqrt(float64(m.MinPixels)/area), math.Ceil)
	}
	return m.oneTile(qwenImageStart, m.bounded(grid), qwenImageEnd)
}

func (m *qwenVision) forward(e nn.Encoder) []*graph.Tensor {
	x := m.embedPatches(e).Add(m.convolve(e, "patch_embd.weight.1")) // an image is a video of two equal frames
	if m.version == qwen3VL {
		x = m.addInterpolated(e, x)
	}
	frequencies := gridRope(m.Width/m.Heads, m.RopeBase)
	axes := slices.Concat(slices.Repeat([]nn.Axis{nn.Down}, len(frequencies)), slices.Repeat([]nn.Axis{nn.Across}, len(frequencies)))
	rotate := func(x *graph.Tensor) *graph.Tensor { return e.RotatePatches(x, slices.Repeat(frequencies, 2), axes) }
	if m.version == qwen25VL {
		return []*graph.Tensor{m.project(e.Within("mm."), "0", "2", e.JoinSquares(e.RMSNorm("post_ln", m.windowedLayers(e, x, rotate))))}
	}
	var deep []*graph.Tensor
	for l := range e.Blocks() {
		if x = m.block(l, x, rotate); slices.Contains(m.DeepLayers, l.Index) {
			s := e.Within(deepPrefix(l.Index))
			deep = append(deep, m.project(s, "fc1", "fc2", s.LayerNorm("norm", e.JoinSquares(x))))
		}
	}
	if len(deep) != m.images.Deep {
		e.Fail(errors.New("deepstack_visual_indexes does not name layers of the image encoder: download the model again"))
	}
	return slices.Insert(deep, 0, m.project(e.Within("mm."), "0", "2", e.JoinSquares(e.LayerNorm("post_ln", x))))
}

func (m *qwenVision) project(s nn.Scope, first, second string, x *graph.Tensor) *graph.Tensor {
	return s.Linear(second, s.Linear(first, x, x.Shape()[0].Max()).GELUErf(), m.textWidth)
}

func (m *qwenVision) windowedLayers(e nn.Encoder, x *graph.Tensor, rotate activation) *graph.Tensor {
	windows := e.WindowMask(m.Window / int(m.Patch) / m.Merge * m.Merge)
	gate := func(gate, up *graph.Tensor) *graph.Tensor { return towerActivations[m.Activation](gate).Mul(up) }
	for l := range e.Blocks() {
		mask := windows
		if m.FullPeriod == 0 && slices.Contains(m.FullLayers, l.Index) || m.FullPeriod != 0 && (l.Index+1)%m.FullPeriod == 0 {
			mask = nil
		}
		x = x.Add(m.attend(l, l.RMSNorm("ln1", x), rotate, mask))
		x = l.Name("out", x.Add(l.FeedForward("", l.RMSNorm("ln2", x), m.FeedForward, gate)))
	}
	return x
}

// addInterpolated stretches the square table of positions over the grid, corner to corner.
func (m *qwenVision) addInterpolated(e nn.Encoder, x *graph.Tensor) *graph.Tensor {
	side := int(math.Sqrt(float64(m.Positions)))
	table := e.Weight("position_embd.weight", nn.Exact, m.Width, int64(side*side))
	// neighbour is the index before a patch's place along one side or, if after is 1, the next, and its share.
	neighbour := func(at, length, after int) (int, float64) {
		whole, fraction := math.Modf(float64(at*(side-1)) / float64(max(length-1, 1)))
		return min(int(whole)+after, side-1), math.Abs(float64(1-after) - fraction)
	}
	for i := range 4 {
		corner := func(at, grid image.Point) (int32, float32) {
			column, across := neighbour(at.X, grid.X, i%2)
			row, down := neighbour(at.Y, grid.Y, i/2)
			return int32(row*side + column), float32(across * down)
		}
		indices := e.PatchIndices(fmt.Sprint("corner.", i), func(at, grid image.Point) int32 { index, _ := corner(at, grid); return index })
		shares := e.PatchFactors(fmt.Sprint("share.", i), func(at, grid image.Point) float32 { _, share := corner(at, grid); return share })
		x = x.Add(table.GetRows(indices).Mul(shares))
	}
	return x
}
