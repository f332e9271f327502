package models

import (
	"math"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/nn"
)

// Gemma 4 12B, the unified model, has no layers for images. One large patch is
// projected to each row, and the text model does the rest.
func init() {
	names := modelfile.Names{
		"embed_vision.embedding_projection": "mm.input_projection", "embed_vision.multimodal_embedder.embedding_projection": "mm.input_projection",
	}
	for stored, name := range map[string]string{
		"patch_ln1": "patch_norm.1", "patch_dense": "patch_embd", "patch_ln2": "patch_norm.2", "pos_embedding": "position_embd", "pos_norm": "patch_norm.3",
	} {
		names["vision_embedder."+stored], names["embed_vision."+stored] = "v."+name, "v."+name
	}
	registerEncoder(encoderFamily{
		title: "Gemma 4", projector: "gemma4uv", modelTypes: []string{"gemma4_unified"},
		settings: newGemma4Unified, names: names, marker: gemma4Marker, tinyText: "gemma4",
	})
}

type gemma4Unified struct {
	gemma4Images
	RowWidth int64 `gguf:"vision.embedding_length" hf:"vision_config.mm_embed_dim" range:"1,65536"`

	positions   int64
	interleaved bool // a folder's tables of positions are
	rmsEpsilon  float32
}

func newGemma4Unified(f *modelfile.File) tower {
	m := &gemma4Unified{gemma4Images: newGemma4Images(f), RowWidth: 3840, positions: 1120, interleaved: f.IsFolder}
	m.noLayers = true
	return m
}

func (m *gemma4Unified) prepare(f *modelfile.File, text *Model) error {
	// patch_size is only a part of a patch's side, and an mmproj file does not say what part.
	if gains, ok := f.Tensors["v.patch_norm.1.weight"]; ok {
		m.Patch = min(max(int64(math.Sqrt(float64(gains.Len()/3))), 1), 128)
	}
	if table, ok := f.Tensors["v.position_embd.weight"]; ok {
		m.positions = table.Len() / m.RowWidth / 2
	}
	m.Width, m.rmsEpsilon, m.Epsilon = m.RowWidth, m.Epsilon, 1e-5 // its layer norms have PyTorch's default
	return m.setBudget(f, text, 1, m.positions)
}

func (m *gemma4Unified) forward(e nn.Encoder) []*graph.Tensor {
	x := e.LayerNorm("patch_norm.2", e.Linear("patch_embd", e.LayerNorm("patch_norm.1", e.Pixels), m.Width))
	x = e.LayerNorm("patch_norm.3", m.addPlaces(e, x, m.positions, m.interleaved))
	return m.unscaled(e.Within("mm.").Linear("input_projection", x.RMSNorm(nil, m.rmsEpsilon), m.textWidth))
}
