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

var multiplyLimits = map[tier.Tier]func(rounds int){tier.AVX2: multiplyLimitAVX2, tier.AVX512: multiplyLimitAVX512}

var hasVectors = tier.Best() != tier.Generic

func readFast(data []byte) bool {
	if hasVectors {
		readLimit(&data[0], len(data))
	}
	return hasVectors
}
