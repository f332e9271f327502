package models

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/weft/weft/internal/format/gguf"
	"github.com/weft/weft/internal/llm/mmproj"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/nn"
)

// NamesProjector reports whether the model was opened with Options.Projector.
func (m *Model) NamesProjector() bool { return m.options.Projector != "" }

// findProjector opens the mmproj file that lies beside a GGUF file.
func (m *Model) findProjector() (*Encoder, error) {
	dir := filepath.Dir(m.Path)
	name := mmproj.Choose(filepath.Base(m.Path), namesIn(dir))
	// A hub's repository may keep each type in a folder, and the one mmproj file above them.
	if parent := filepath.Dir(dir); name == "" && filepath.Base(filepath.Dir(parent)) == "snapshots" {
		dir, name = parent, mmproj.Choose(filepath.Base(m.Path), namesIn(parent))
	}
	if name == "" {
		return nil, fmt.Errorf("%w: choose a vision model or, if this is one, give its mmproj file with --mmproj", ErrNoEncoder)
	}
	return m.openProjector(filepath.Join(dir, name))
}

func namesIn(dir string) (names []string) {
	entries, _ := os.ReadDir(dir) // a folder that cannot be listed offers nothing
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func (m *Model) openProjector(path string) (*Encoder, error) {
	if _, err := os.Stat(path); err != nil {
		return nil, fmt.Errorf("%w: give the model's mmproj file", err)
	}
	f, err := modelfile.Open(path)
	if err != nil {
		return nil, err
	}
	family, err := projectorFamily(f)
	if err == nil {
		var e *Encoder
		if e, err = m.newEncoder(f, family); err == nil {
			return e, nil
		}
	}
	return nil, errors.Join(fmt.Errorf("%s: %w", path, err), f.Close())
}

func projectorFamily(f *modelfile.File) (encoderFamily, error) {
	var kind struct {
		Projector string `gguf:"vision.projector_type,projector_type"`
	}
	if f.Kind != "clip" {
		return encoderFamily{}, errors.New("this is not an mmproj file: give the one that was published with the model")
	}
	if err := f.Settings.Decode(&kind); err != nil {
		return encoderFamily{}, err
	}
	family, known := encoderFamilies[cmp.Or(kind.Projector, "mlp")] // the first files had one kind
	if !known {
		return family, unknownEncoder(kind.Projector)
	}
	return family, nil
}

// unswap mends the first mmproj files, which have the names of ffn_up and ffn_down the wrong way round.
func (v *vit) unswap(f *modelfile.File) {
	if up := f.Tensors["v.blk.0.ffn_up.weight"].Shape; len(up) == 0 || up[0] == v.Width {
		return
	}
	swapper, tensors := strings.NewReplacer(".ffn_up.", ".ffn_down.", ".ffn_down.", ".ffn_up."), modelfile.Tensors{}
	for _, t := range f.Tensors {
		t.Name = swapper.Replace(t.Name)
		tensors[t.Name] = t
	}
	f.Tensors = tensors
}

// TinyEncoders lists the image encoders that have a shape for tests, by name.
func TinyEncoders() []string { return slices.Sorted(maps.Keys(encoderFamilies)) }

// TinyEncoder returns the header of a tiny mmproj file, and the tiny shape of a text model that it goes with.
func TinyEncoder(name string) (meta *gguf.Metadata, text string) {
	k := Keys{new(gguf.Metadata), "clip."}
	k.meta.SetString("general.architecture", "clip")
	k.String("projector_type", name)
	for _, size := range []struct {
		key   string
		value int64
	}{{"block_count", 2}, {"embedding_length", 32}, {"feed_forward_length", 48}, {"attention.head_count", 2}, {"image_size", 32}, {"patch_size", 4}} {
		k.Int("vision."+size.key, size.value)
	}
	family := encoderFamilies[name]
	if family.tiny != nil {
		family.tiny(k)
	}
	return k.meta, family.tinyText
}

// TraceEncoder is Trace for the header of an mmproj file that goes with m.
func (m *Model) TraceEncoder(f *modelfile.File, w nn.Weights) error {
	family, err := projectorFamily(f)
	if err != nil {
		return err
	}
	e, err := m.configureEncoder(f, family)
	if err != nil {
		return err
	}
	return e.build(w)
}
