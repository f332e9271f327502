package models

import (
	"image"
	"math"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/picture"
)

// Gemma 3 squeezes an image into one square for SigLIP, and averages squares of
// patches. In the text model, an image's rows see each other in both directions.
func init() {
	registerEncoder(encoderFamily{
		title: "Gemma 3", projector: "gemma3", modelTypes: []string{"gemma3"},
		settings: newGemma3Vision,
		names: vitNames("vision_tower.vision_model", "vision_tower").With(modelfile.Names{
			"multi_modal_projector.mm_input_projection_weight": "mm.input_projection",
			"multi_modal_projector.mm_soft_emb_norm":           "mm.soft_emb_norm",
		}),
		skipped:  `.*vision_(tower|model)\.head\..*`,
		marker:   "<start_of_image>",
		tinyText: "gemma3", tiny: func(k Keys) { k.Int("vision.projector.scale_factor", 2) },
	})
}

type gemma3Vision struct {
	vit
	Merge int            `gguf:"vision.projector.scale_factor" range:"1,16"`
	Rows  int            `hf:"mm_tokens_per_image" range:"1,16384"`
	_     modelfile.Only `hf:"processor.do_pan_and_scan" only:"false"`
}

func newGemma3Vision(*modelfile.File) tower {
	m := &gemma3Vision{vit: newSigLIP(), Merge: 4, Rows: 256}
	m.Filter, m.token = picture.Bilinear, "<image_soft_token>"
	return m
}

func (m *gemma3Vision) prepare(f *modelfile.File, _ *Model) error {
	if f.IsFolder {
		m.Merge = int(m.Size/m.Patch) / int(math.Sqrt(float64(m.Rows)))
		if err := f.Tensors.Change(`soft_emb_norm`, modelfile.PlusOne); err != nil {
			return err
		}
	}
	if err := m.fixSize(m.Merge); err != nil {
		return err
	}
	m.images.Whole = m.patching.MaxRows
	return nil
}

func (m *gemma3Vision) layout(image.Point) Layout {
	square := image.Pt(int(m.Size), int(m.Size))
	return Layout{sizes: []image.Point{square}, Tiles: []Tile{m.tile("\n\n<start_of_image>", image.Rectangle{Max: square})}, After: "<end_of_image>\n\n"}
}

func (m *gemma3Vision) forward(e nn.Encoder) []*graph.Tensor {
	mm := e.Within("mm.")
	x := mm.RMSNorm("soft_emb_norm", e.AverageSquares(m.sigLIP(e)))
	w, err := modelfile.Transpose(mm.Take("input_projection.weight", nn.Matrix, m.textWidth, m.Width))
	if err != nil {
		e.Fail(err)
	}
	return m.unscaled(e.Builder.MatMul(e.Declare(w), x))
}

// unscaled is for Gemma, which multiplies its embeddings by the root of their width, and not an image's rows.
func (v *vit) unscaled(x *graph.Tensor) []*graph.Tensor {
	return []*graph.Tensor{x.Scale(float32(1/math.Sqrt(float64(v.textWidth))), 0)}
}
