//go:build cuda

package cuda

import (
	"math"
	"slices"
	"testing"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
)

// A power of two changes no rounding, unless something on the way is held in f16.
func TestActivationsOfAnyMagnitudeGiveTheSameDigits(t *testing.T) {
	const k, n = 256, 6
	exponents := []int{0, 60, -60, 17, -25}
	for _, typ := range []graph.Type{graph.F16, graph.Q4_1, graph.Q8_0, graph.Q4_K, graph.IQ2_XXS, graph.F8_E4M3} {
		t.Run(typ.String(), func(t *testing.T) {
			b := graph.NewBuilder()
			b.Output("y", b.MatMul(b.Constant("w", noise(typ, 1, k, n)), b.Input("x", graph.F32, k, b.Param("rows", 16))))
			loaded := must(devices.Load(openOrSkip(t), must(b.Build())))
			defer loaded.Free()
			for _, exponents := range [][]int{exponents, slices.Repeat(exponents, 2)} { // few rows, and many
				x := graph.Floats(scaledCopies(noise(graph.F32, 2, k).Floats(), exponents), k, int64(len(exponents)))
				got := must(loaded.Run(t.Context(), map[string]graph.Data{"x": x}))[0].Floats()
				if want := scaledCopies(got[:n], exponents); !slices.Equal(got, want) || got[0] == 0 {
					t.Errorf("got %v, want %v", got, want)
				}
			}
		})
	}
}

func scaledCopies(row []float32, exponents []int) (rows []float32) {
	for _, exponent := range exponents {
		for _, v := range row {
			rows = append(rows, float32(math.Ldexp(float64(v), exponent)))
		}
	}
	return rows
}
