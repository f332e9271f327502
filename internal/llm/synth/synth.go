// Package synth writes GGUF models with seeded random weights and a working
// tokenizer: tiny ones for tests, and ones of real shapes for benchmarks.
package synth

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"

	"github.com/weft/weft/internal/gguf"
	"github.com/weft/weft/internal/llm/model"
)

// Spec describes a model. Equal specs give equal files.
type Spec struct {
	model.Config
	// Mix is the weights' types: "Q4_0" and "Q4_K_M" vary by tensor as in
	// llama.cpp, and any other name of a graph.Type is used throughout.
	Mix    string
	Tied   bool // the embedding is also the output matrix
	Merges int  // how many BPE merges to aim for; each word has at least one
	Seed   uint64
}

// Tiny is an F32 model of two layers. Its fields may be changed freely; the K
// types need widths that are multiples of 256. Unless it is tied, its greedy
// output is printable ASCII and never reaches an end token.
func Tiny(arch string) Spec {
	c := model.Config{
		Arch: arch, Layers: 2, Width: 64, FeedForward: 128, Heads: 4, KVHeads: 2, HeadDim: 16,
		Vocab: 512, Context: 1024, NormEpsilon: 1e-5, Rope: model.Rope{Base: 10000},
	}
	switch arch {
	case "gpt2":
		c.KVHeads = c.Heads
	case "qwen3":
		c.HeadDim = 32 // as in the real ones, the heads together are wider than the model
	}
	return Spec{Config: c, Mix: "F32"}
}

var presets = map[string]Spec{
	"tiny":         Tiny("llama"),
	"llama-3.2-1b": llama3(16, 2048, 8192, 64, true),
	"llama-3.1-8b": llama3(32, 4096, 14336, 128, false),
}

func llama3(layers, width, feedForward, headDim int64, tied bool) Spec {
	return Spec{Tied: tied, Merges: 280147, Config: model.Config{
		Arch: "llama", Layers: layers, Width: width, FeedForward: feedForward, Heads: 32, KVHeads: 8, HeadDim: headDim,
		Vocab: 128256, Context: 131072, NormEpsilon: 1e-5, Rope: model.Rope{Base: 500000},
	}}
}

// Presets lists the names that Preset takes.
func Presets() []string { return slices.Sorted(maps.Keys(presets)) }

// Preset has the shapes of a published model, in the given mix.
func Preset(name, mix string) (Spec, error) {
	s, ok := presets[strings.ToLower(name)]
	if !ok {
		return Spec{}, fmt.Errorf("unknown preset %q: use one of %s", name, strings.Join(Presets(), ", "))
	}
	s.Mix = mix
	_, err := parseMix(mix)
	return s, err
}

// WriteFile writes the model to path, where it appears only once it is whole.
func (s Spec) WriteFile(path string) error {
	f, err := os.Create(path + ".partial")
	if err != nil {
		return err
	}
	w := bufio.NewWriterSize(f, 1<<20)
	if err := errors.Join(s.Write(w), w.Flush(), f.Close()); err != nil {
		return errors.Join(err, os.Remove(f.Name()))
	}
	return os.Rename(f.Name(), path)
}

// Write streams the model to w.
func (s Spec) Write(w io.Writer) error {
	mix, err := parseMix(s.Mix)
	if err != nil {
		return err
	}
	if !slices.Contains(model.Architectures(), s.Arch) {
		return fmt.Errorf("unknown architecture %q: use one of %s", s.Arch, strings.Join(model.Architectures(), ", "))
	}
	if s.Vocab < minVocab {
		return fmt.Errorf("the vocabulary has %d tokens, and needs at least %d", s.Vocab, minVocab)
	}
	meta := s.metadata(mix)
	addVocabulary(meta, int(s.Vocab), s.Merges)
	l := s.layout(mix)
	rng := rand.New(rand.NewPCG(s.Seed, 0))
	return gguf.Write(w, meta, l.tensors, func(w io.Writer, t gguf.Tensor) error { return l.fills[t.Name](w, t, rng) })
}

func (s Spec) metadata(mix mix) *gguf.Metadata {
	meta := &gguf.Metadata{}
	meta.SetString("general.architecture", s.Arch)
	meta.SetString("general.name", "Random weights")
	meta.SetUint32("general.file_type", mix.fileType)
	meta.SetUint32("general.quantization_version", 2)
	size := func(key string, n int64) { meta.SetUint32(s.Arch+"."+key, uint32(n)) }
	size("block_count", s.Layers)
	size("context_length", s.Context)
	size("embedding_length", s.Width)
	size("feed_forward_length", s.FeedForward)
	size("attention.head_count", s.Heads)
	size("attention.head_count_kv", s.KVHeads)
	size("attention.key_length", s.HeadDim)
	size("attention.value_length", s.HeadDim)
	if s.Window(0) > 0 {
		size("attention.sliding_window", s.Window(0))
	}
	if s.Arch == "gpt2" {
		meta.SetFloat32("gpt2.attention.layer_norm_epsilon", s.NormEpsilon)
		return meta
	}
	meta.SetFloat32(s.Arch+".attention.layer_norm_rms_epsilon", s.NormEpsilon)
	meta.SetFloat32(s.Arch+".rope.freq_base", s.Rope.Base)
	return meta
}
