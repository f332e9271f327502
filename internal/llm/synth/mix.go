package synth

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/weft/weft/graph"
)

// mix gives each kind of matrix a type.
type mix struct {
	most, output, fusedQKV graph.Type
	sensitive              graph.Type // values and down projections, in some layers
	fileType               uint32     // general.file_type, which only labels the file
}

var fileTypes = map[graph.Type]uint32{
	graph.F16: 1, graph.Q4_0: 2, graph.Q4_1: 3, graph.Q8_0: 7, graph.Q5_0: 8, graph.Q5_1: 9,
	graph.Q4_K: 14, graph.Q5_K: 16, graph.Q6_K: 18, graph.BF16: 32,
	graph.Q2_K: 10, graph.Q3_K: 11, graph.IQ4_NL: 25, graph.IQ4_XS: 30, graph.MXFP4: 38,
	graph.IQ2_XXS: 19, graph.IQ2_XS: 20, graph.IQ3_XXS: 23, graph.IQ1_S: 24, graph.IQ3_S: 26, graph.IQ2_S: 28, graph.IQ1_M: 31,
	graph.TQ1_0: 36, graph.TQ2_0: 37, graph.NVFP4: 39, graph.Q1_0: 40, graph.Q2_0: 41,
}

func parseMix(name string) (mix, error) {
	if strings.EqualFold(name, "Q4_K_M") {
		return mix{most: graph.Q4_K, output: graph.Q6_K, fusedQKV: graph.Q5_K, sensitive: graph.Q6_K, fileType: 15}, nil
	}
	t, err := graph.ParseType(name)
	if err != nil || t == graph.I32 {
		return mix{}, fmt.Errorf("unknown mix %q: use Q4_K_M, or a type such as F16, Q8_0 or Q4_0", name)
	}
	m := mix{t, t, t, t, fileTypes[t]}
	if t == graph.Q4_0 {
		m.output = graph.Q6_K
	}
	return m, nil
}

// sensitiveIn favours the first and last eighth of the layers, and every third between.
func (m mix) sensitiveIn(layer, layers int64) graph.Type {
	if eighth := layers / 8; layer < eighth || layer >= 7*layers/8 || (layer-eighth)%3 == 2 {
		return m.sensitive
	}
	return m.most
}

// narrowRows is the type that stands in for a K type whose blocks do not divide a row. For others it is IQ4_NL.
var narrowRows = map[graph.Type]graph.Type{graph.Q4_K: graph.Q5_0, graph.Q5_K: graph.Q5_1, graph.Q6_K: graph.Q8_0}

func fitting(t graph.Type, rowLen int64) graph.Type {
	for _, t := range []graph.Type{t, cmp.Or(narrowRows[t], graph.IQ4_NL)} {
		if rowLen%t.BlockLen() == 0 {
			return t
		}
	}
	return graph.F16
}
