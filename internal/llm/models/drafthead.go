package models

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/weft/weft/internal/llm/modelfile"
)

// draftHeadNames is what a draft head has beside the modules of a layer.
var draftHeadNames = modelfile.Names{
	"layers.#.eh_proj":          "blk.#.nextn.eh_proj",
	"layers.#.enorm":            "blk.#.nextn.enorm",
	"layers.#.hnorm":            "blk.#.nextn.hnorm",
	"layers.#.shared_head.norm": "blk.#.nextn.shared_head_norm",
}

// qwenHeadModules gives DeepSeek's names for those that Qwen keeps under "mtp".
var qwenHeadModules = strings.NewReplacer("layers.0.", "", "fc.", "eh_proj.", "pre_fc_norm_embedding.", "enorm.", "pre_fc_norm_hidden.", "hnorm.")

var (
	layerIndex = regexp.MustCompile(`\b(?:layers|blk)\.(\d+)\.`)
	qwenHead   = regexp.MustCompile(`^(?:model\.)?mtp\.((?:layers\.0|fc|pre_fc_norm_\w+|norm)\..*)`)
	// A head's embedding and output matrix are copies of the model's.
	headCopies = regexp.MustCompile(`\.(embed_tokens|shared_head[._]head)\.`)
)

// allLayers counts the draft head too, if it is in use.
func (c *common) allLayers() int64 {
	if c.DraftHead {
		return c.Layers + 1
	}
	return c.Layers
}

// adopter returns the name under which a stored tensor is read, or "" if it is left out.
// Of the draft layers, only the first can be used.
func (f family) adopter(c *common) func(stored string) string {
	skipped := whole(alwaysSkipped, f.skipped)
	return func(stored string) string {
		if match := qwenHead.FindStringSubmatch(stored); match != nil && c.DraftHead {
			module := match[1]
			if strings.HasPrefix(module, "norm.") {
				module = "shared_head." + module
			}
			stored = fmt.Sprintf("model.layers.%d.%s", c.Layers, qwenHeadModules.Replace(module))
		}
		if match := layerIndex.FindStringSubmatch(stored); match != nil {
			i, err := strconv.ParseInt(match[1], 10, 64)
			if err == nil && c.Layers <= i && i < c.Layers+c.DraftLayers && (i >= c.allLayers() || headCopies.MatchString(stored)) {
				return ""
			}
		}
		if skipped.MatchString(stored) {
			return ""
		}
		return stored
	}
}
