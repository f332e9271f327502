package matmul

import (
	"golang.org/x/sys/cpu"

	"github.com/weft/weft/devices/cpu/internal/tier"
	"github.com/weft/weft/graph"
)

func routinesFor(level tier.Tier, t graph.Type) *routines {
	switch level {
	case tier.AVX2:
		return routinesAVX2[t]
	case tier.AVXVNNI:
		return routinesAVXVNNI[t]
	case tier.AVX512:
		return routinesAVX512[t]
	case tier.AMX:
		return routinesAMX[t]
	}
	return nil
}

// decoderFor needs VBMI for the wide decoders, which the first processors of that tier lack.
func decoderFor(level tier.Tier, t graph.Type) *tileDecoder {
	switch {
	case level == tier.Generic:
		return nil
	case level.Base() == tier.AVX512 && cpu.X86.HasAVX512VBMI:
		return decodersVBMI[t]
	}
	return decodersAVX2[t]
}

func prepareFast(format Format, dst *byte, x *float32, blocks int) {
	if format == narrow {
		prepareNarrowAVX2(dst, x, blocks)
	} else {
		prepareWideAVX2(dst, x, blocks)
	}
}

var multiplyLimits = map[tier.Tier]func(rounds int){
	tier.AVX2:    multiplyLimitAVX2,
	tier.AVXVNNI: multiplyLimitAVXVNNI,
	tier.AVX512:  multiplyLimitAVX512,
	tier.AMX:     multiplyLimitAVX512, // the vector units' limit, which the tiles may pass
}

var hasVectors = tier.Best() != tier.Generic

func readFast(data []byte) bool {
	if hasVectors {
		readLimit(&data[0], len(data))
	}
	return hasVectors
}
