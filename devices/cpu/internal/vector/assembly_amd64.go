package vector

import "github.com/weft/weft/devices/cpu/internal/tier"

var assembly = map[tier.Tier]*Kernels{
	tier.AVX2: {
		Add: addAVX2, Sub: subAVX2, Mul: mulAVX2, Div: divAVX2, SwiGLU: swiGLUAVX2,
		ReLU: reLUAVX2, GELU: geLUAVX2, SiLU: siLUAVX2, Tanh: tanhAVX2,
		Scale: scaleAVX2, Normalize: normalizeAVX2, Blend: blendAVX2,
		Sum: sumAVX2, SumSquares: sumSquaresAVX2, Max: greatestAVX2,
		ExpSum: expSumAVX2, FirstAbove: firstAboveAVX2,
		Rotate: rotateAVX2, RotatePairs: rotatePairsAVX2, Prefetch: prefetchAVX2,
		FromF16: withTail(fromF16AVX2, fromF16), ToF16: withTail(toF16AVX2, toF16),
		FromBF16: withTail(fromBF16AVX2, fromBF16), ToBF16: withTail(toBF16AVX2, toBF16),
		products: [...]func(*Product){product1AVX2, product2AVX2, product3AVX2, product4AVX2, product5AVX2, product6AVX2},
	},
	tier.AVX512: {
		Add: addAVX512, Sub: subAVX512, Mul: mulAVX512, Div: divAVX512, SwiGLU: swiGLUAVX512,
		ReLU: reLUAVX512, GELU: geLUAVX512, SiLU: siLUAVX512, Tanh: tanhAVX512,
		Scale: scaleAVX512, Normalize: normalizeAVX512, Blend: blendAVX512,
		Sum: sumAVX512, SumSquares: sumSquaresAVX512, Max: greatestAVX512,
		ExpSum: expSumAVX512, FirstAbove: firstAboveAVX512,
		Rotate: rotateAVX512, RotatePairs: rotatePairsAVX512, Prefetch: prefetchAVX512,
		FromF16: withTail(fromF16AVX512, fromF16), ToF16: withTail(toF16AVX512, toF16),
		FromBF16: withTail(fromBF16AVX512, fromBF16), ToBF16: withTail(toBF16AVX512, toBF16),
		products: [...]func(*Product){product1AVX512, product2AVX512, product3AVX512, product4AVX512, product5AVX512, product6AVX512},
	},
}

// withTail completes a conversion that takes only whole vectors.
func withTail[To, From any](vectors, tail func([]To, []From)) func([]To, []From) {
	return func(dst []To, x []From) {
		whole := len(dst) &^ 15
		vectors(dst[:whole], x)
		tail(dst[whole:], x[whole:])
	}
}
