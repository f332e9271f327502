package vector

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"

	"github.com/weft/weft/devices/cpu/internal/tier"
	"github.com/weft/weft/internal/format/quant"
)

var (
	inf, nan = float32(math.Inf(1)), float32(math.NaN())
	extremes = []float32{0, 1e-30, -1e-6, 1e-3, 20, -20, 87, -87, 100, -100, 1e10, -1e10, inf, -inf, nan}
)

func eachAssembly(t *testing.T, test func(*testing.T, *Kernels)) {
	if tier.Best() == tier.Generic {
		t.Skip("this CPU has no assembly tier")
	}
	for _, kernels := range tier.Supported()[1:] {
		t.Run(kernels.String(), func(t *testing.T) { test(t, For(kernels)) })
	}
}

func normal(rng *rand.Rand, n int) []float32 {
	x := make([]float32, n)
	for i := range x {
		x[i] = float32(3 * rng.NormFloat64())
	}
	return x
}

func near(got, want, floor float32) bool {
	a, b := float64(got), float64(want)
	return a == b || math.IsNaN(a) && math.IsNaN(b) || math.Abs(a-b) <= 4e-6*math.Abs(b)+float64(floor)
}

type call func(k *Kernels, dst, x, y []float32)

var mappings = map[string]call{
	"add":       func(k *Kernels, dst, x, y []float32) { k.Add(dst, x, y) },
	"sub":       func(k *Kernels, dst, x, y []float32) { k.Sub(dst, x, y) },
	"mul":       func(k *Kernels, dst, x, y []float32) { k.Mul(dst, x, y) },
	"div":       func(k *Kernels, dst, x, y []float32) { k.Div(dst, x, y) },
	"swiglu":    func(k *Kernels, dst, x, y []float32) { k.SwiGLU(dst, x, y) },
	"relu":      func(k *Kernels, dst, x, _ []float32) { k.ReLU(dst, x) },
	"gelu":      func(k *Kernels, dst, x, _ []float32) { k.GELU(dst, x) },
	"silu":      func(k *Kernels, dst, x, _ []float32) { k.SiLU(dst, x) },
	"tanh":      func(k *Kernels, dst, x, _ []float32) { k.Tanh(dst, x) },
	"sigmoid":   func(k *Kernels, dst, x, _ []float32) { k.Sigmoid(dst, x) },
	"softplus":  func(k *Kernels, dst, x, _ []float32) { k.Softplus(dst, x) },
	"clamp":     func(k *Kernels, dst, x, _ []float32) { k.Clamp(dst, x, -1, 2) },
	"scale":     func(k *Kernels, dst, x, _ []float32) { k.Scale(dst, x, 2, 3) },
	"normalize": func(k *Kernels, dst, x, _ []float32) { k.Normalize(dst, x, 2, 3) },
	"blend":     func(k *Kernels, dst, x, y []float32) { k.Blend(dst, x, y, 2, -4) },
	"rotate":    func(k *Kernels, dst, x, y []float32) { k.Rotate(dst, x, y, x, y) },
}

var reductions = map[string]call{
	"pairs":    func(k *Kernels, dst, x, y []float32) { k.RotatePairs(dst[:len(dst)&^1], x, y, y) },
	"gelu_erf": func(k *Kernels, dst, x, _ []float32) { k.GELUErf(dst, x) }, // only its absolute error is small
	"allow": func(k *Kernels, dst, x, _ []float32) {
		k.Allow(dst, x, []int32{0x12345678, -1, -0x7edcba99, 0, 0x5a5a5a5a})
	},
	"delta": func(k *Kernels, dst, x, y []float32) {
		state := slices.Concat(x, y)
		k.Update(&Delta{
			From: &state[0], To: &state[0], FromStride: len(x), ToStride: len(x), Key: &[]float32{0.6, -0.8}[0], Query: &[]float32{1, 0.5}[0],
			Value: &y[0], Out: &dst[0], Depth: 2, Cols: len(x), Decay: 0.9, Beta: 0.7, Corrects: len(x)%2 == 0,
		})
		add(dst, dst, state[len(x):])
	},
	"exp":   func(k *Kernels, dst, x, _ []float32) { dst[0] = k.ExpSum(dst, x, slices.Max(x)) },
	"sum":   func(k *Kernels, dst, x, _ []float32) { dst[0] = k.Sum(x) },
	"norm":  func(k *Kernels, dst, x, _ []float32) { dst[0] = k.SumSquares(x, 1) },
	"max":   func(k *Kernels, dst, x, _ []float32) { x[len(x)/2] = nan; dst[0] = k.Max(x) },
	"above": func(k *Kernels, dst, x, _ []float32) { x[len(x)/3] = nan; dst[0] = float32(k.FirstAbove(x, 6)) },
}

func compare(t *testing.T, k *Kernels, name string, f call, x, y []float32, floor float32) {
	t.Helper()
	got, want := slices.Repeat([]float32{7}, len(x)+16), slices.Repeat([]float32{7}, len(x)+16)
	f(k, got[:len(x)], x, y)
	f(&generic, want[:len(x)], x, y)
	for i := range got {
		if !near(got[i], want[i], floor) {
			t.Fatalf("%s of %v: element %d is %g, want %g", name, x, i, got[i], want[i])
		}
	}
}

func TestAssemblyMatchesItsTwinAtEveryLength(t *testing.T) {
	eachAssembly(t, func(t *testing.T, k *Kernels) {
		rng := rand.New(rand.NewPCG(1, 2))
		for n := 1; n <= 150; n++ {
			for name, f := range mappings {
				compare(t, k, name, f, normal(rng, n), normal(rng, n), 1e-9)
			}
			for name, f := range reductions {
				compare(t, k, name, f, normal(rng, n), normal(rng, n), 2e-5)
			}
		}
	})
}

func TestAssemblyMatchesItsTwinOnExtremeValues(t *testing.T) {
	eachAssembly(t, func(t *testing.T, k *Kernels) {
		for name, f := range mappings {
			compare(t, k, name, f, extremes, slices.Repeat([]float32{2}, len(extremes)), 1e-34)
		}
	})
}

func checkConversions(t *testing.T, widen func([]float32, []uint16), narrow func([]uint16, []float32), value func(uint16) float32, round func(float32) uint16) {
	const n = 1<<16 + 5
	halves, floats := make([]uint16, n), make([]float32, n)
	for i := range halves {
		halves[i] = uint16(i)
	}
	widen(floats, halves)
	for i, got := range floats {
		if want := value(uint16(i)); cmp.Compare(got, want) != 0 {
			t.Fatalf("%#x widens to %g, want %g", i, got, want)
		}
		floats[i] = got/2 + value(uint16(i+i%3))/2 // exact values and ties
	}
	narrow(halves, floats)
	for i, x := range floats {
		if got, want := value(halves[i]), value(round(x)); cmp.Compare(got, want) != 0 {
			t.Fatalf("%g narrows to %g, want %g", x, got, want)
		}
	}
}

func TestF16ConversionsAreExact(t *testing.T) {
	eachAssembly(t, func(t *testing.T, k *Kernels) {
		checkConversions(t, k.FromF16, k.ToF16, quant.F16ToF32, quant.F32ToF16)
	})
}

func TestBF16ConversionsAreExact(t *testing.T) {
	eachAssembly(t, func(t *testing.T, k *Kernels) {
		checkConversions(t, k.FromBF16, k.ToBF16, quant.BF16ToF32, quant.F32ToBF16)
	})
}

func TestProductsMatchTheirTwinInEveryShape(t *testing.T) {
	eachAssembly(t, func(t *testing.T, k *Kernels) {
		const depth, stride = 5, 150
		rng := rand.New(rand.NewPCG(3, 4))
		b := make([]uint16, depth*stride)
		toF16(b, normal(rng, len(b)))
		scales := normal(rng, stride)
		scale(scales, scales, 1.0/256, 0)
		for rows := 1; rows <= 13; rows++ {
			for cols := 1; cols < stride; cols += 7 {
				a, start := normal(rng, rows*depth), normal(rng, (rows+1)*stride)
				compare(t, k, "product", func(k *Kernels, dst, x, _ []float32) {
					copy(dst, x)
					k.Multiply(&Product{
						Out: &dst[0], A: &a[0], B: (*byte)(unsafe.Pointer(&b[0])), OutStride: stride, AStride: depth, BStride: 2 * stride,
						Format: Format(cols / 16 % 3), Scales: &scales[0],
						Depth: depth, Cols: cols, Fresh: cols%2 == 0,
					}, rows)
				}, start, nil, 2e-5)
			}
		}
	})
}
