package models

import (
	"cmp"
	"errors"
	"fmt"
	"image"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/picture"
)

// encoderFamily is what an image encoder's file registers.
type encoderFamily struct {
	title      string   // as users know the models that have it
	projector  string   // an mmproj file's name for it
	modelTypes []string // in config.json
	// wraps is set if text_config may be of any family.
	wraps    bool
	settings func(f *modelfile.File) tower
	// names has a folder's tensors, and skipped is a pattern for those that do not bear on the rows.
	names   modelfile.Names
	skipped string
	// marker is what a chat template writes for an image.
	marker string
	// tiny has the keys of an mmproj file for tests, which goes with the tiny shape tinyText.
	tiny     func(k Keys)
	tinyText string
}

// tower is a pointer to a struct of settings that embeds vit.
type tower interface {
	shared() *vit
	// prepare is as a family's, and sets the vit's patching and images.
	prepare(f *modelfile.File, text *Model) error
	layout(size image.Point) Layout
	forward(e nn.Encoder) []*graph.Tensor
}

var encoderFamilies = map[string]encoderFamily{}

func registerEncoder(f encoderFamily) { encoderFamilies[f.projector] = f }

func encoderFamilyOf(modelType string) (encoderFamily, bool) {
	for _, family := range encoderFamilies {
		if slices.Contains(family.modelTypes, modelType) {
			return family, true
		}
	}
	return encoderFamily{}, false
}

// unwrap finds the text model of a folder that may pair its encoder with any. Such a
// config.json leaves out the sizes that equal Llama 7B's.
func unwrap(f *modelfile.File) {
	if family, _ := encoderFamilyOf(f.Kind); !f.IsFolder || !family.wraps {
		return
	}
	f.Unwrap("llama")
	for key, value := range map[string]int64{
		"num_hidden_layers": 32, "hidden_size": 4096, "intermediate_size": 11008, "num_attention_heads": 32, "max_position_embeddings": 2048,
	} {
		f.Settings.Default(key, value)
	}
}

// Layout is how an image becomes a part of a prompt.
type Layout struct {
	sizes []image.Point // that the image is scaled to in turn, which gives the canvas
	Tiles []Tile
	After string // the text after the last tile
}

// Tile is a part of the canvas, which one run of the encoder turns into rows.
type Tile struct {
	Before string      // the text before its rows
	Grid   image.Point // of its rows
	crop   image.Rectangle
}

// Encoder is a model's image encoder. Its tensors can be read until it or the model is closed.
type Encoder struct {
	Network *nn.EncoderNetwork
	// Images is what the text model's limits must have, for it to take the rows.
	Images *nn.Images
	// Marker is what a chat template writes for an image, and Token spells the token that stands for each row.
	Marker, Token string

	file  *modelfile.File
	tower tower
}

// ErrNoEncoder is matched by the error for a model that came without an image encoder.
var ErrNoEncoder = errors.New("it has no image encoder")

// OpenEncoder opens the encoder in m's folder, or in its mmproj file. It reads only headers.
func (m *Model) OpenEncoder() (*Encoder, error) {
	if m.options.Projector != "" {
		return m.openProjector(m.options.Projector)
	}
	if !m.IsFolder {
		return m.findProjector()
	}
	f, err := m.Vision()
	if err != nil {
		return nil, err
	}
	if !f.HasStored(towerTensors.MatchString) {
		return nil, fmt.Errorf("%w: choose a vision model", ErrNoEncoder)
	}
	family, known := encoderFamilyOf(f.Kind)
	if !known {
		return nil, unknownEncoder(f.Kind)
	}
	return m.newEncoder(f, family)
}

func unknownEncoder(kind string) error {
	titles := map[string]bool{}
	for _, family := range encoderFamilies {
		titles[family.title] = true
	}
	return fmt.Errorf("the image encoder %.80q is not supported: for images, use one of %s", kind, strings.Join(slices.Sorted(maps.Keys(titles)), ", "))
}

// towerPattern matches the tensors of an image encoder and its projector, in either format.
const towerPattern = `(model\.)?(vision_tower|vision_model|visual|multi_modal_projector|connector|embed_vision|vision_embedder)\..*|(v|mm)\..*`

var towerTensors = regexp.MustCompile("^(" + towerPattern + ")$")

func (m *Model) newEncoder(f *modelfile.File, family encoderFamily) (*Encoder, error) {
	e, err := m.configureEncoder(f, family)
	if err != nil {
		return nil, err
	}
	c := converter{weights(f.Tensors), graph.F32, maps.Clone(f.Tensors)}
	if err := e.build(c); err != nil {
		return nil, err
	}
	if len(c.unused) > 0 {
		return nil, fmt.Errorf("tensor %.120q has no place in a %s image encoder: this variant is not supported", slices.Min(slices.Collect(maps.Keys(c.unused))), family.projector)
	}
	return e, nil
}

func (m *Model) configureEncoder(f *modelfile.File, family encoderFamily) (*Encoder, error) {
	t := family.settings(f)
	v, skipped := t.shared(), whole(`.*\.(position_ids|inv_freq)|mm\.a\..*`, family.skipped)
	v.mostRows, v.textWidth = m.options.ImageTokens, m.Config.Width
	if err := f.Settings.Decode(t); err != nil {
		return nil, err
	}
	ofTower := func(stored string) string {
		if !towerTensors.MatchString(stored) || skipped.MatchString(stored) {
			return ""
		}
		return stored
	}
	if err := f.Adopt(family.names, ofTower); err != nil {
		return nil, err
	}
	if err := v.check(f); err != nil {
		return nil, err
	}
	if err := t.prepare(f, m); err != nil {
		return nil, err
	}
	if rows := v.patching.MaxRows; rows < minRows || rows > maxRows {
		return nil, fmt.Errorf("its image encoder gives %d tokens at once, which must be from %d to %d: use a standard model", rows, minRows, maxRows)
	}
	return &Encoder{Images: &v.images, Marker: family.marker, Token: cmp.Or(v.token, family.marker), file: f, tower: t}, nil
}

// The bounds on the rows of a tile. With fewer, the prefix cache would compare too little of its hash.
const minRows, maxRows = 4, 1 << 14

// CheckImageTokens reports whether n can be Options.ImageTokens.
func CheckImageTokens(n int) error {
	if n != 0 && (n < minRows || n > maxRows) {
		return fmt.Errorf("--image-tokens is %d, and must be from %d to %d", n, minRows, maxRows)
	}
	return nil
}

func (e *Encoder) build(w nn.Weights) (err error) {
	v := e.tower.shared()
	v.patching.PatchValues = 3 * v.Patch * v.Patch
	e.Network, err = nn.BuildEncoder(nn.Config{Layers: v.Layers, Width: v.Width, Epsilon: v.Epsilon}, w, v.patching, e.tower.forward)
	return err
}

// Close closes an mmproj file.
func (e *Encoder) Close() error { return e.file.Close() }

// Layout says how an image of a size, within the limits of package picture, stands in a prompt.
func (e *Encoder) Layout(size image.Point) Layout { return e.tower.layout(size) }

// Preprocessing spells the settings that turn an image into the encoder's inputs.
func (e *Encoder) Preprocessing() string { return fmt.Sprint(e.tower) }

// Canvas scales an image to the size from which its tiles are cut.
func (e *Encoder) Canvas(l Layout, m *picture.RGB) *picture.RGB {
	for _, size := range l.sizes {
		m = m.Resize(size, e.tower.shared().Filter)
	}
	return m
}

// Inputs returns those of the encoder's run for a tile.
func (e *Encoder) Inputs(t Tile, canvas *picture.RGB) map[string]graph.Data {
	v := e.tower.shared()
	grid := t.Grid.Mul(v.patching.Merge)
	m := canvas.Crop(t.crop)
	if v.patching.Fixed {
		m = m.Resize(image.Pt(int(v.Size), int(v.Size)), v.Filter)
	}
	// Pixels past the last whole patch go unseen, as 6 of SigLIP's 384 do.
	return e.Network.Inputs(grid, v.patches(m.Crop(image.Rectangle{Max: grid.Mul(int(v.Patch))})))
}
