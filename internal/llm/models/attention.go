package models

import (
	"cmp"
	"fmt"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/nn"
)

// headSettings is those of attention that is the same in every layer.
type headSettings struct {
	Heads    int64 `gguf:"attention.head_count" hf:"num_attention_heads" range:"1,4096"`
	KVHeads  int64 `gguf:"attention.head_count_kv" hf:"num_key_value_heads" range:"0,4096"`
	HeadDim  int64 `gguf:"attention.key_length" hf:"head_dim" range:"0,4096"`
	ValueDim int64 `gguf:"attention.value_length"`
}

// heads fills in the defaults, for a model of the given width.
func (h headSettings) heads(width int64) (nn.Attention, error) {
	a := nn.Attention{Heads: h.Heads, KVHeads: cmp.Or(h.KVHeads, h.Heads), HeadDim: cmp.Or(h.HeadDim, width/h.Heads)}
	switch {
	case a.Heads%a.KVHeads != 0:
		return a, fmt.Errorf("%d attention heads cannot share %d key-value heads evenly", a.Heads, a.KVHeads)
	case a.HeadDim < 1 || a.HeadDim > graph.MaxHeadSize:
		return a, fmt.Errorf("the head size is %d, and must be from 1 to %d", a.HeadDim, graph.MaxHeadSize)
	case h.ValueDim != 0 && h.ValueDim != a.HeadDim:
		return a, fmt.Errorf("attention.value_length is %d, and in this family must be the keys' %d", h.ValueDim, a.HeadDim)
	}
	return a, nil
}

// windowSettings says which layers see only the latest positions.
type windowSettings struct {
	Window int64 `gguf:"attention.sliding_window" hf:"sliding_window"`
	// Pattern is 1 for each layer with the window, or a period whose last layer has none.
	Pattern    modelfile.PerLayer[int]    `gguf:"attention.sliding_window_pattern" hf:"sliding_window_pattern,_sliding_window_pattern"`
	LayerTypes modelfile.PerLayer[string] `hf:"layer_types"`
}

// window is how many positions a layer sees, or 0 for all. If the file does not say
// which layers have the window, all do.
func (w windowSettings) window(layer int) int64 {
	var slides bool
	switch {
	case w.LayerTypes.Each != nil:
		slides = w.LayerTypes.At(layer) == "sliding_attention"
	case w.Pattern.Each != nil:
		slides = w.Pattern.At(layer) != 0
	default:
		slides = w.Pattern.All == 0 || (layer+1)%w.Pattern.All != 0
	}
	if !slides {
		return 0
	}
	return w.Window
}

// checkLayerTypes refuses kinds of layer that window does not know.
func (w windowSettings) checkLayerTypes() error {
	for _, kind := range w.LayerTypes.Each {
		if kind != "sliding_attention" && kind != "full_attention" {
			return fmt.Errorf("layer_types has %.40q, which is not supported in this family: use a model with full or sliding attention", kind)
		}
	}
	return nil
}
