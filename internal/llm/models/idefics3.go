package models

import (
	"fmt"
	"image"
	"math"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/picture"
)

// SmolVLM and Idefics3 cut an image into tiles for SigLIP, and add one tile of the
// whole. The patches of each square are joined into a row.
func init() {
	registerEncoder(encoderFamily{
		title: "SmolVLM", projector: "idefics3", modelTypes: []string{"idefics3", "smolvlm"}, wraps: true,
		settings: newIdefics3,
		names:    vitNames("vision_model").With(modelfile.Names{"connector.modality_projection.proj": "mm.model.fc"}),
		marker:   "<image>",
		tinyText: "llama", tiny: func(k Keys) { k.Int("vision.preproc_image_size", 64) },
	})
}

type idefics3 struct {
	vit
	Merge   int            `gguf:"vision.projector.scale_factor" hf:"scale_factor" range:"1,16"`
	Longest int            `gguf:"vision.preproc_image_size" hf:"processor.size.longest_edge" range:"0,4096"`
	Split   bool           `hf:"processor.do_image_splitting"`
	Tile    int64          `hf:"processor.max_image_size.longest_edge"`
	_       modelfile.Only `hf:"text_config.qk_layer_norms,qk_layer_norms" only:"false"`
}

func newIdefics3(*modelfile.File) tower {
	m := &idefics3{vit: newSigLIP(), Merge: 2, Split: true}
	m.Width, m.Heads, m.Patch, m.Filter = 1152, 16, 32, picture.Lanczos
	return m
}

// mostTilesOnASide is as far as the vocabulary has tokens that name tiles.
const mostTilesOnASide = 6

func (m *idefics3) prepare(*modelfile.File, *Model) error {
	if m.Tile != 0 && m.Tile != m.Size {
		return fmt.Errorf("max_image_size is %d, and must be the encoder's own %d: correct it", m.Tile, m.Size)
	}
	if err := m.fixSize(m.Merge); err != nil {
		return err
	}
	side := mostTilesOnASide
	for m.mostRows != 0 && side > 1 && (side*side+1)*m.patching.MaxRows > m.mostRows {
		side--
	}
	m.Longest = min(max(m.Longest, int(m.Size)), side*int(m.Size))
	return nil
}

func (m *idefics3) layout(size image.Point) Layout {
	const fence, global = "<fake_token_around_image>", "<global-img>"
	tile := int(m.Size)
	scaled := withLongest(size, m.Longest, func(short int) int { return max(short+short%2, 1) })
	canvas := image.Pt(tile, tile)
	if roundUp := func(n int) int { return max(int(math.Ceil(float64(n)/float64(tile))), 1) * tile }; m.Split {
		canvas = withLongest(scaled, roundUp(max(scaled.X, scaled.Y)), roundUp)
	}
	l, text := Layout{sizes: []image.Point{scaled, canvas}, After: fence}, ""
	if tiles := canvas.Div(tile); tiles.X*tiles.Y > 1 {
		for y := range tiles.Y {
			for x := range tiles.X {
				text += fmt.Sprintf("%s<row_%d_col_%d>", fence, y+1, x+1)
				l.Tiles, text = append(l.Tiles, m.tile(text, image.Rect(x*tile, y*tile, (x+1)*tile, (y+1)*tile))), ""
			}
			text = "\n"
		}
		text += "\n"
	}
	l.Tiles = append(l.Tiles, m.tile(text+fence+global, image.Rectangle{Max: canvas}))
	return l
}

// withLongest scales a size so that its longer side has a length, and rounds the other.
func withLongest(size image.Point, longest int, round func(int) int) image.Point {
	aspect := float64(size.X) / float64(size.Y)
	if size.X >= size.Y {
		return image.Pt(longest, round(int(float64(longest)/aspect)))
	}
	return image.Pt(round(int(float64(longest)*aspect)), longest)
}

func (m *idefics3) forward(e nn.Encoder) []*graph.Tensor {
	return []*graph.Tensor{e.Within("mm.").Linear("model.fc", e.JoinSquares(m.sigLIP(e)), m.textWidth)}
}
