package wire

import (
	"fmt"

	"github.com/weft/weft/graph"
)

// Type is an element type. A graph.Type converts to the Type of the same value.
type Type uint32

// I64 is the type of llama.cpp's row indices, which weft lacks.
const I64 Type = 27

type typeTraits struct {
	name                 string
	blockLen, blockBytes int64
}

// Later versions only add types, so one table serves all.
var types = map[Type]typeTraits{
	0: {"f32", 1, 4}, 1: {"f16", 1, 2}, 28: {"f64", 1, 8}, 30: {"bf16", 1, 2},
	24: {"i8", 1, 1}, 25: {"i16", 1, 2}, 26: {"i32", 1, 4}, I64: {"i64", 1, 8},
	2: {"q4_0", 32, 18}, 3: {"q4_1", 32, 20}, 6: {"q5_0", 32, 22}, 7: {"q5_1", 32, 24},
	8: {"q8_0", 32, 34}, 9: {"q8_1", 32, 36}, 41: {"q1_0", 128, 18}, 42: {"q2_0", 64, 18},
	10: {"q2_k", 256, 84}, 11: {"q3_k", 256, 110}, 12: {"q4_k", 256, 144},
	13: {"q5_k", 256, 176}, 14: {"q6_k", 256, 210}, 15: {"q8_k", 256, 292},
	19: {"iq1_s", 256, 50}, 29: {"iq1_m", 256, 56},
	16: {"iq2_xxs", 256, 66}, 17: {"iq2_xs", 256, 74}, 22: {"iq2_s", 256, 82},
	18: {"iq3_xxs", 256, 98}, 21: {"iq3_s", 256, 110}, 20: {"iq4_nl", 32, 18}, 23: {"iq4_xs", 256, 136},
	34: {"tq1_0", 256, 54}, 35: {"tq2_0", 256, 66}, 39: {"mxfp4", 32, 17}, 40: {"nvfp4", 64, 36},
}

func (t Type) String() string {
	if traits, known := types[t]; known {
		return traits.name
	}
	return fmt.Sprintf("type number %d", uint32(t))
}

// Weft is weft's type of the same layout, if it has one.
func (t Type) Weft() (graph.Type, bool) {
	_, known := types[t]
	return graph.Type(t), known && graph.Type(t).Valid()
}
