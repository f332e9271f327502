package arch

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/model"
)

// bind fills an architecture's fields with m's weights. The `gguf` tags on the
// way to a *graph.Tensor, joined by dots, are its name, and a slice has one
// element per layer. A tensor under a tag marked ",optional" may stay nil.
//
// A tensor that no field takes is an error: it belongs to a variant of the
// architecture, which would compute nonsense without it.
func bind(b *graph.Builder, m *model.Model, network architecture) error {
	w := binder{b, int(m.Config.Layers), maps.Clone(m.Tensors)}
	if err := w.fill(reflect.ValueOf(network).Elem(), "", false); err != nil {
		return err
	}
	if len(w.unused) > 0 {
		return fmt.Errorf("tensor %q has no place in a %s model of %d layers: this variant is not supported",
			slices.Min(slices.Collect(maps.Keys(w.unused))), m.Config.Arch, w.layers)
	}
	return nil
}

type binder struct {
	b      *graph.Builder
	layers int
	unused map[string]model.Tensor
}

func (w binder) fill(v reflect.Value, name string, optional bool) error {
	switch v.Kind() {
	case reflect.Struct:
		for field, value := range v.Fields() {
			tag, mayLack := strings.CutSuffix(field.Tag.Get("gguf"), ",optional")
			if err := w.fill(value, strings.Trim(name+"."+tag, "."), optional || mayLack); err != nil {
				return err
			}
		}
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), w.layers, w.layers))
		for i := range w.layers {
			if err := w.fill(v.Index(i), name+"."+strconv.Itoa(i), optional); err != nil {
				return err
			}
		}
	default:
		if t, ok := w.unused[name]; ok {
			delete(w.unused, name)
			v.Set(reflect.ValueOf(w.declare(t)))
		} else if !optional {
			return fmt.Errorf("tensor %q is missing: download or convert the model again", name)
		}
	}
	return nil
}

func (w binder) declare(t model.Tensor) *graph.Tensor {
	dims := make([]graph.Dim, len(t.Shape))
	for i, length := range t.Shape {
		dims[i] = graph.Dim(length)
	}
	return w.b.Weight(t.Name, t.Source, t.Type, dims...)
}
