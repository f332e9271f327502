package synth

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/models"
)

// Decoders lists the names for which Tiny gives a model that predicts text.
func Decoders() []string {
	shapes := models.TinyShapes()
	maps.DeleteFunc(shapes, func(_ string, s models.Shape) bool { return s.Pooling != modelfile.NoPooling })
	return slices.Sorted(maps.Keys(shapes))
}

// Tiny is an F32 model of a few layers, with one of the families' test shapes. Its
// fields may be changed; the K types need widths that are multiples of 256. Unless
// it is tied, its greedy output is printable ASCII and never reaches an end token.
func Tiny(name string) Spec { return Spec{Shape: models.TinyShapes()[name], Mix: "F32"} }

func presets() map[string]models.Shape {
	shapes := models.PresetShapes()
	shapes["tiny"] = Tiny("llama").Shape
	return shapes
}

// Presets lists the names that Preset takes.
func Presets() []string { return slices.Sorted(maps.Keys(presets())) }

// Preset has the shapes of a published model, in the given mix. Its Layers may be lowered.
func Preset(name, mix string) (Spec, error) {
	shape, ok := presets()[strings.ToLower(name)]
	if !ok {
		return Spec{}, fmt.Errorf("unknown preset %q: use one of %s", name, strings.Join(Presets(), ", "))
	}
	_, err := parseMix(mix)
	return Spec{Shape: shape, Mix: mix}, err
}
