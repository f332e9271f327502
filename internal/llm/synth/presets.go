package synth

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/weft/weft/internal/llm/model"
)

// Decoders lists the names for which Tiny gives a model that predicts text.
func Decoders() []string {
	return []string{"gemma3", "gpt2", "llama", "mixtral", "phi3", "qwen2", "qwen3", "qwen3moe"}
}

// Tiny is an F32 model of two layers, of one of the Decoders or of bert. Its fields
// may be changed freely; the K types need widths that are multiples of 256. Unless
// it is tied, its greedy output is printable ASCII and never reaches an end token.
func Tiny(name string) Spec {
	c := model.Config{
		Arch: name, Layers: 2, Width: 64, FeedForward: 128, Heads: 4, KVHeads: 2, HeadDim: 16,
		Vocab: 512, Context: 1024, NormEpsilon: 1e-5, Rope: model.Rope{Base: 10000},
	}
	switch name {
	case "gpt2":
		c.KVHeads = c.Heads
	case "qwen3":
		c.HeadDim = 32 // as in the real ones, the heads together are wider than the model
	case "qwen3moe":
		c.HeadDim, c.FeedForward, c.Experts, c.ExpertsUsed = 32, 64, 8, 3
	case "mixtral":
		c.Arch, c.Experts, c.ExpertsUsed = "llama", 4, 2
	case "gemma3":
		c.HeadDim, c.Rope.Base, c.WindowRopeBase, c.Windows = 32, 1e6, 10000, []int64{24, 0}
	case "phi3":
		c.Rope = model.Rope{
			Dims: 12, Base: 10000, Gain: 1.2, ShortContext: 256,
			Divisors: []float32{1, 1, 1.1, 1.2, 1.5, 2}, LongDivisors: []float32{1, 1.5, 2, 3, 4, 8},
		}
	case "bert":
		c.KVHeads, c.Context, c.Pooling = c.Heads, 512, model.MeanPooling
	}
	return Spec{Config: c, Mix: "F32"}
}

var presets = map[string]Spec{
	"tiny":           Tiny("llama"),
	"llama-3.2-1b":   llama3(16, 2048, 8192, 32, true),
	"llama-3.1-8b":   llama3(32, 4096, 14336, 32, false),
	"llama-3.1-405b": llama3(126, 16384, 53248, 128, false),
	"qwen3-30b-a3b": {Merges: 151387, Config: model.Config{
		Arch: "qwen3moe", Layers: 48, Width: 2048, FeedForward: 768, Experts: 128, ExpertsUsed: 8, Heads: 32, KVHeads: 4, HeadDim: 128,
		Vocab: 151936, Context: 40960, NormEpsilon: 1e-6, Rope: model.Rope{Base: 1e6},
	}},
}

func llama3(layers, width, feedForward, heads int64, tied bool) Spec {
	return Spec{Tied: tied, Merges: 280147, Config: model.Config{
		Arch: "llama", Layers: layers, Width: width, FeedForward: feedForward, Heads: heads, KVHeads: 8, HeadDim: width / heads,
		Vocab: 128256, Context: 131072, NormEpsilon: 1e-5, Rope: model.Rope{Base: 500000},
	}}
}

// Presets lists the names that Preset takes.
func Presets() []string { return slices.Sorted(maps.Keys(presets)) }

// Preset has the shapes of a published model, in the given mix. Its Layers may be lowered.
func Preset(name, mix string) (Spec, error) {
	s, ok := presets[strings.ToLower(name)]
	if !ok {
		return Spec{}, fmt.Errorf("unknown preset %q: use one of %s", name, strings.Join(Presets(), ", "))
	}
	s.Mix = mix
	_, err := parseMix(mix)
	return s, err
}
