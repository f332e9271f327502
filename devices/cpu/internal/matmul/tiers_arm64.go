package matmul

import (
	"github.com/weft/weft/devices/cpu/internal/tier"
	"github.com/weft/weft/graph"
)

func routinesFor(level tier.Tier, t graph.Type) *routines {
	switch level {
	case tier.ARMv8:
		return routinesARMv8[t]
	case tier.NEON:
		return routinesNEON[t]
	}
	return nil
}

// threeOrFour picks a kernel by the number of rows. Arm's kernels add to out in
// place, so they cannot make up for a missing row by repeating one.
func threeOrFour(three, four panelFunc) panelFunc {
	return func(w, x *byte, out *float32, work *byte, blocks, rows, xStride, outStride int, next uintptr, resume bool) {
		kernel := four
		if rows == 3 {
			kernel = three
		}
		kernel(w, x, out, work, blocks, rows, xStride, outStride, next, resume)
	}
}

func decoderFor(tier.Tier, graph.Type) *tileDecoder { return nil }

func prepareFast(format Format, dst *byte, x *float32, blocks int) {
	if format == narrow {
		prepareNarrow(dst, x, blocks)
	} else {
		prepareWide(dst, x, blocks)
	}
}

var multiplyLimits = map[tier.Tier]func(rounds int){tier.ARMv8: multiplyLimitARMv8, tier.NEON: multiplyLimitNEON}

func readFast(data []byte) bool {
	readLimit(&data[0], len(data))
	return true
}
