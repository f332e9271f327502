package model

import (
	"errors"
	"fmt"
	"math"

	"github.com/weft/weft/graph"
)

// Config is a model's hyperparameters, whichever format they came from.
type Config struct {
	Arch        string // as GGUF names it
	Layers      int64
	Width       int64 // of the residual stream
	FeedForward int64
	Heads       int64
	KVHeads     int64
	HeadDim     int64
	Vocab       int64
	Context     int64 // the length that the model was trained for
	NormEpsilon float32
	Rope        Rope
	// Windows gives, by layer, how many of the latest positions attention
	// sees. Zero, or no entry, means all of them.
	Windows []int64
}

// Rope describes the rotary position encoding. Pair i of a head turns by
// position · Base^(−2i/Dims) / Divisors[i].
type Rope struct {
	Dims int64
	Base float32
	// Interleaved pairs neighbours, rather than value i with value i + Dims/2.
	Interleaved bool
	// Divisors stretch the wavelengths for long contexts, and may be nil.
	Divisors []float32
}

// Sampling is what a model's publisher suggests. A nil field has no suggestion.
type Sampling struct {
	Temperature *float64 `json:"temperature"`
	TopK        *int     `json:"top_k"`
	TopP        *float64 `json:"top_p"`
	MinP        *float64 `json:"min_p"`
}

// Window is how many positions the layer's attention sees, or 0 for all.
func (c Config) Window(layer int) int64 {
	if layer < len(c.Windows) {
		return c.Windows[layer]
	}
	return 0
}

const (
	maxLayers  = 1024
	maxHeadDim = graph.MaxHeadSize
)

// check bounds every size, so that later arithmetic on them is safe.
func (c Config) check() error {
	for _, size := range []struct {
		name         string
		value, limit int64
	}{
		{"number of layers", c.Layers, maxLayers},
		{"embedding width", c.Width, 1 << 20},
		{"feed-forward width", c.FeedForward, 1 << 22},
		{"number of attention heads", c.Heads, 1 << 12},
		{"number of key-value heads", c.KVHeads, c.Heads},
		{"head size", c.HeadDim, maxHeadDim},
		{"vocabulary size", c.Vocab, 1 << 22},
		{"context length", c.Context, math.MaxInt32},
		{"number of rotated dimensions", c.Rope.Dims, c.HeadDim},
	} {
		if size.value < 1 || size.value > size.limit {
			return fmt.Errorf("the %s is %d, and must be from 1 to %d", size.name, size.value, size.limit)
		}
	}
	switch {
	case c.Heads%c.KVHeads != 0:
		return fmt.Errorf("%d attention heads cannot share %d key-value heads evenly", c.Heads, c.KVHeads)
	case !positive(c.NormEpsilon) || !positive(c.Rope.Base):
		return fmt.Errorf("the norm epsilon (%g) and the rope base (%g) must be positive", c.NormEpsilon, c.Rope.Base)
	}
	return nil
}

func positive(x float32) bool { return x > 0 && x <= math.MaxFloat32 }

// stretch divides each pair's frequency by what divisor gives for it.
func (r *Rope) stretch(divisor func(pair int) float64) error {
	divisors := make([]float32, r.Dims/2)
	for i := range divisors {
		if divisors[i] = float32(divisor(i)); r.Divisors != nil {
			divisors[i] *= r.Divisors[i]
		}
		if !positive(divisors[i]) {
			return errors.New("the rope scaling factors must be positive")
		}
	}
	r.Divisors = divisors
	return nil
}

func unsupportedScaling(kind string) error {
	return fmt.Errorf("rope scaling %q is not supported (linear and llama3 are): use the model's standard-context version", kind)
}

// windowsFrom gives the window to every layer from the first on.
func (c Config) windowsFrom(first, window int64) []int64 {
	if window <= 0 {
		return nil
	}
	windows := make([]int64, c.Layers)
	for layer := max(first, 0); layer < c.Layers; layer++ {
		windows[layer] = window
	}
	return windows
}
