package models

import (
	"maps"
	"slices"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/gguf"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/nn"
)

// Shape describes a GGUF file of a family, for package synth to fill with random
// weights. The tensors follow from the family's forward pass.
type Shape struct {
	Arch                       string
	Layers, Width, FeedForward int64
	Heads, KVHeads, HeadDim    int64
	Experts, ExpertsUsed       int64
	Vocab, Context             int64
	Tied                       bool // the embedding is also the output matrix
	DraftHead                  bool // there is one more layer, for a family that can use it
	Pooling                    modelfile.Pooling
	Merges                     int // how many BPE merges to aim for; each word has at least one

	// Keys sets the family's other keys, or replaces those that the fields above gave.
	Keys func(s Shape, k Keys)
	// Optional is a pattern for the tensors to write that not all models of the family have.
	Optional string
	// Values gives some vectors their elements.
	Values map[string][]float32
	// Ranges gives the least and the greatest element of the tensors whose names end so.
	Ranges map[string][2]float32
	// Types gives some modules' matrices a type, whatever the mix.
	Types map[string]graph.Type
}

// Keys sets the keys under an architecture's name.
type Keys struct {
	meta   *gguf.Metadata
	prefix string
}

// Int sets an integer.
func (k Keys) Int(key string, n int64) { k.meta.SetUint32(k.prefix+key, uint32(n)) }

// Float sets a number.
func (k Keys) Float(key string, x float32) { k.meta.SetFloat32(k.prefix+key, x) }

// Bool sets a boolean.
func (k Keys) Bool(key string, set bool) { k.meta.SetBool(k.prefix+key, set) }

// String sets a string.
func (k Keys) String(key, s string) { k.meta.SetString(k.prefix+key, s) }

// Ints sets a list of integers.
func (k Keys) Ints(key string, list ...int32) { k.meta.SetInt32s(k.prefix+key, list) }

// Floats sets a list of numbers.
func (k Keys) Floats(key string, list ...float32) { k.meta.SetFloat32s(k.prefix+key, list) }

// Bools sets a list of booleans.
func (k Keys) Bools(key string, list ...bool) { k.meta.SetBools(k.prefix+key, list) }

// cycle repeats a pattern to give each layer a value, since a test may change a shape's depth.
func cycle[T bool | int32 | float32](layers int64, pattern ...T) []T {
	return slices.Repeat(pattern, int(layers))[:layers]
}

// With returns the shape with more keys, which replace those that it has.
func (s Shape) With(more func(s Shape, k Keys)) Shape {
	first := s.Keys
	s.Keys = func(s Shape, k Keys) {
		if first != nil {
			first(s, k)
		}
		more(s, k)
	}
	return s
}

// Metadata returns the keys of the shape's file, but for its tokenizer's.
func (s Shape) Metadata() *gguf.Metadata {
	k := Keys{new(gguf.Metadata), s.Arch + "."}
	k.meta.SetString("general.architecture", s.Arch)
	sizes := map[string]int64{
		"block_count": s.Layers, "embedding_length": s.Width, "feed_forward_length": s.FeedForward, "vocab_size": s.Vocab, "context_length": s.Context,
		"attention.head_count": s.Heads, "attention.head_count_kv": s.KVHeads, "attention.key_length": s.HeadDim, "attention.value_length": s.HeadDim,
		"expert_count": s.Experts, "expert_used_count": s.ExpertsUsed, "pooling_type": int64(s.Pooling),
	}
	if s.DraftHead {
		sizes["block_count"], sizes["nextn_predict_layers"] = s.Layers+1, 1
	}
	for _, key := range slices.Sorted(maps.Keys(sizes)) {
		if sizes[key] != 0 {
			k.Int(key, sizes[key])
		}
	}
	k.Float("attention.layer_norm_rms_epsilon", 1e-5)
	if s.Keys != nil {
		s.Keys(s, k)
	}
	return k.meta
}

// Trace runs a family's forward pass on a header, so that w learns which tensors it takes.
func Trace(f *modelfile.File, w nn.Weights) error {
	m, err := configure(f, true)
	if err == nil {
		_, err = m.build(w, trialLimits)
	}
	return err
}

// tiny is the shape that the families' test shapes start from.
var tiny = Shape{Layers: 2, Width: 64, FeedForward: 128, Heads: 4, KVHeads: 2, HeadDim: 16, Vocab: 512, Context: 1024}

// tinyWith returns tiny, as changed.
func tinyWith(change func(s *Shape)) Shape {
	s := tiny
	change(&s)
	return s
}

// TinyShapes returns every family's shapes for tests, by name.
func TinyShapes() map[string]Shape { return shapes(func(f family) map[string]Shape { return f.tiny }) }

// PresetShapes returns the shapes of published models, by name.
func PresetShapes() map[string]Shape {
	return shapes(func(f family) map[string]Shape { return f.presets })
}

func shapes(of func(family) map[string]Shape) map[string]Shape {
	all := map[string]Shape{}
	for _, f := range families {
		for name, s := range of(f) {
			s.Arch = f.arch
			all[name] = s
		}
	}
	return all
}
