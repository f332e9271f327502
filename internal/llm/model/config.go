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
	FeedForward int64 // of one expert, where there are experts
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
	// WindowRopeBase, if not 0, gives the layers with a window an unscaled rope of their own.
	WindowRopeBase float32
	// ScoreScale multiplies attention's scores. Zero means 1/√HeadDim.
	ScoreScale float32

	Experts, ExpertsUsed int64 // in each layer, and for each token; 0 in a dense model
	// RawExpertWeights leaves the chosen experts' weights as shares among all the
	// experts, so that they sum to less than 1.
	RawExpertWeights bool

	Pooling Pooling
}

// Embeds reports whether the model gives a vector for a text, rather than the next token.
func (c Config) Embeds() bool { return c.Pooling != NoPooling }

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
	maxExperts = 1024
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
	case c.ScoreScale != 0 && !positive(c.ScoreScale) || c.WindowRopeBase != 0 && !positive(c.WindowRopeBase):
		return fmt.Errorf("the attention scale (%g) and the sliding layers' rope base (%g) must be positive", c.ScoreScale, c.WindowRopeBase)
	case (c.Experts != 0 || c.Arch == "qwen3moe") && (c.ExpertsUsed < 1 || c.ExpertsUsed > c.Experts || c.Experts > maxExperts):
		return fmt.Errorf("a token uses %d of %d experts: there must be from 1 to %d, and it must use from 1 to all", c.ExpertsUsed, c.Experts, maxExperts)
	}
	return nil
}

func positive(x float32) bool { return x > 0 && x <= math.MaxFloat32 }

var (
	errSoftCap     = errors.New("soft-capped logits are not supported: use a model without them")
	errRopeVariant = errors.New("this variant of rope scaling is not supported: use the model's standard-context version")
)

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

// gemmaWindowPeriod is how many layers Gemma 3 has for each that sees everything.
const gemmaWindowPeriod = 6

// windowsExceptEvery gives the window to all but the last layer of each period.
func (c Config) windowsExceptEvery(period, window int64) []int64 {
	windows := c.windowsFrom(0, window)
	for layer := range windows {
		if period > 0 && int64(layer+1)%period == 0 {
			windows[layer] = 0
		}
	}
	return windows
}
