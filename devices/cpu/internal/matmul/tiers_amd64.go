package matmul

import (
	"github.com/weft/weft/devices/cpu/internal/tier"
	"github.com/weft/weft/graph"
)

func routinesFor(level tier.Tier, t graph.Type) *routines {
	switch level {
	case tier.AVX2:
		return routinesAVX2[t]
	case tier.AVX512:
		return routinesAVX512[t]
	}
	return nil
}

func prepareFast(format Format, dst *byte, x *float32, blocks int) {
	if format == narrow {
		prepareNarrowAVX2(dst, x, blocks)
	} else {
		prepareWideAVX2(dst, x, blocks)
	}
}
