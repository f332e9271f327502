// Package vector holds the CPU's kernels over runs of numbers: all but matmul's.
//
// Each exists in plain Go, and in assembly that ../gen/vector writes. A kernel
// touches nothing beyond the length of its first slice, which the others must
// reach. A destination may be one of the sources, but not overlap it otherwise.
package vector

import "github.com/weft/weft/devices/cpu/internal/tier"

// Kernels is one tier's implementation.
type Kernels struct {
	Add, Sub, Mul, Div, SwiGLU func(dst, x, y []float32)
	ReLU, GELU, SiLU, Tanh     func(dst, x []float32)
	GELUErf, Sigmoid, Softplus func(dst, x []float32)
	// Scale sets dst to x × scale + bias.
	Scale func(dst, x []float32, scale, bias float32)
	// Normalize sets dst to (x − centre) × scale.
	Normalize func(dst, x []float32, centre, scale float32)
	// Clamp sets dst to max(min(x, high), low), and keeps a NaN of x.
	Clamp func(dst, x []float32, low, high float32)
	// Blend sets dst to x × a + y × b.
	Blend func(dst, x, y []float32, a, b float32)
	// Allow sets dst to x where mask has a bit set, and elsewhere to −∞.
	Allow func(dst, x []float32, mask []int32)

	Sum func(x []float32) float32
	// SumSquares adds up (x − centre)².
	SumSquares func(x []float32, centre float32) float32
	// Max skips NaN, and is −∞ if nothing is left.
	Max func(x []float32) float32
	// ExpSum sets dst to exp(x − shift), where x ≤ shift, and returns its sum.
	ExpSum func(dst, x []float32, shift float32) float32
	// FirstAbove is the index of the first element above bar, or else len(x).
	FirstAbove func(x []float32, bar float32) int

	FromF16, FromBF16 func(dst []float32, x []uint16)
	ToF16, ToBF16     func(dst []uint16, x []float32)

	// Rotate sets dst to x × cos + y × sin.
	Rotate func(dst, x, y, cos, sin []float32)
	// RotatePairs is Rotate where y is x with each pair of neighbours swapped.
	RotatePairs func(dst, x, cos, sin []float32)

	// Transpose sets dst[c × dstStride + r] to src[r × srcStride + c] for ProductStep rows r,
	// and cols columns c, a positive multiple of 8. It is nil on a tier where it would be slow.
	Transpose func(dst, src []uint16, dstStride, srcStride, cols int)

	// Prefetch starts to bring x into the cache.
	Prefetch func(x []byte)

	// products[format][i] computes a Product of i+1 rows and a multiple of ProductStep columns.
	products [formats][productRows]func(*Product)
	// delta, if not nil, computes the columns of a Delta up to the last multiple of ProductStep.
	delta func(*Delta)
}

// For returns the kernels of a tier that this CPU supports.
func For(t tier.Tier) *Kernels {
	if k := assembly[t.Base()]; k != nil {
		return k
	}
	return &generic
}
