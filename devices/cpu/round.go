package cpu

import (
	"math"

	"github.com/weft/weft/graph"
)

func init() { operations[graph.OpRound] = operation{onlyF32, byRow(roundRow)} }

func roundRow(_ *rowwise, _ *scratch, dst, x []float32) {
	for i, value := range x {
		var nearest int32
		if v := float64(value); !math.IsNaN(v) {
			nearest = int32(min(max(math.RoundToEven(v), math.MinInt32), math.MaxInt32))
		}
		dst[i] = math.Float32frombits(uint32(nearest)) // dst is I32
	}
}
