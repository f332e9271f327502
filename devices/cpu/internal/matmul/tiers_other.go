//go:build !amd64 && !arm64

package matmul

import (
	"github.com/weft/weft/devices/cpu/internal/tier"
	"github.com/weft/weft/graph"
)

func routinesFor(tier.Tier, graph.Type) *routines { return nil }

func decoderFor(tier.Tier, graph.Type) *tileDecoder { return nil }

// Without routines, nothing calls this.
func prepareFast(Format, *byte, *float32, int) {}

var multiplyLimits map[tier.Tier]func(rounds int)

func readFast([]byte) bool { return false }
