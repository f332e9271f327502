package models

import (
	"fmt"
	"image"
	"maps"
	"strconv"
	"strings"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/nn"
)

// LLaVA 1.5 gives the middle square of an image to CLIP, and projects the patches
// as a layer before the last has them.
func init() {
	registerEncoder(encoderFamily{
		title: "LLaVA 1.5", projector: "mlp", modelTypes: []string{"llava"}, wraps: true,
		settings: newLLaVA,
		names: vitNames("vision_tower.vision_model", "vision_tower").With(modelfile.Names{
			"multi_modal_projector.linear_1": "mm.0", "multi_modal_projector.linear_2": "mm.2",
		}),
		skipped:  `.*\.(post_layernorm|post_ln)\..*`,
		marker:   "<image>",
		tinyText: "llama",
	})
}

type llava struct {
	vit
	// FeatureLayer is how many layers run or, if it is negative, counts back from −1 for all.
	FeatureLayer int64          `gguf:"vision.feature_layer" hf:"vision_feature_layer" range:"-256,256"`
	GELU         bool           `gguf:"use_gelu"`
	Shortest     int64          `hf:"processor.size.shortest_edge" range:"0,4096"`
	_            modelfile.Only `hf:"vision_config.model_type" only:"clip_vision_model"`
	_            modelfile.Only `hf:"vision_feature_select_strategy" only:"default"`
	_            modelfile.Only `hf:"projector_hidden_act" only:"gelu"`
	_            modelfile.Only `hf:"processor.do_center_crop" only:"true"`
	_            modelfile.Only `hf:"processor.do_pad" only:"false"`
	_            modelfile.Only `gguf:"vision.image_grid_pinpoints"` // LLaVA 1.6's tiles
}

func newLLaVA(f *modelfile.File) tower {
	if f.IsFolder {
		return &llava{vit: newCLIP(), FeatureLayer: -2}
	}
	return &llava{vit: newCLIP(), FeatureLayer: -1} // conversion has dropped the last layer
}

func (m *llava) prepare(f *modelfile.File, _ *Model) error {
	used := m.FeatureLayer
	if used < 0 {
		used += m.Layers + 1
	}
	if used < 1 || used > m.Layers {
		return fmt.Errorf("vision_feature_layer is %d, and the image encoder has %d layers: correct it", m.FeatureLayer, m.Layers)
	}
	maps.DeleteFunc(f.Tensors, func(name string, _ modelfile.Tensor) bool {
		index, _, _ := strings.Cut(strings.TrimPrefix(name, "v.blk."), ".")
		layer, err := strconv.ParseInt(index, 10, 64)
		return err == nil && layer >= used
	})
	if m.Layers, m.Shortest = used, max(m.Shortest, m.Size); m.GELU {
		m.Activation = "gelu"
	}
	return m.fixSize(1)
}

func (m *llava) layout(size image.Point) Layout {
	scaled := size.Mul(int(m.Shortest)).Div(min(size.X, size.Y))
	square := image.Pt(int(m.Size), int(m.Size))
	corner := scaled.Sub(square).Div(2)
	return Layout{sizes: []image.Point{scaled}, Tiles: []Tile{m.tile("", image.Rectangle{corner, corner.Add(square)})}}
}

func (m *llava) forward(e nn.Encoder) []*graph.Tensor {
	x := e.Weight("class_embd", nn.Bias, m.Width).Concat(m.embedPatches(e), 1)
	x = e.LayerNorm("pre_ln", m.addPositions(e, x))
	for l := range e.Blocks() {
		x = m.block(l, x, nil)
	}
	mm := e.Within("mm.")
	x = mm.Linear("0", x.Slice(1, 1, int64(m.patching.MaxRows)), m.textWidth)
	return []*graph.Tensor{mm.Linear("2", x.GELUErf(), m.textWidth)}
}
