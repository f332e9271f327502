package vector

import "github.com/weft/weft/devices/cpu/internal/tier"

var assembly = map[tier.Tier]*Kernels{
	tier.AVX2: {
		Add: addAVX2, Sub: subAVX2, Mul: mulAVX2, Div: divAVX2, SwiGLU: swiGLUAVX2,
		ReLU: reLUAVX2, GELU: geLUAVX2, GELUErf: geLUErfAVX2, SiLU: siLUAVX2, Tanh: tanhAVX2,
		Sigmoid: sigmoidAVX2, Softplus: softplusAVX2, Clamp: clampAVX2, delta: deltaAVX2, Transpose: transposeAVX2,
		Scale: scaleAVX2, Normalize: normalizeAVX2, Blend: blendAVX2, Allow: byWords(allowAVX2),
		Sum: sumAVX2, SumSquares: sumSquaresAVX2, Max: greatestAVX2,
		ExpSum: expSumAVX2, FirstAbove: firstAboveAVX2,
		Rotate: rotateAVX2, RotatePairs: rotatePairsAVX2, Prefetch: prefetchAVX2,
		FromF16: withTail(fromF16AVX2, fromF16), ToF16: withTail(toF16AVX2, toF16),
		FromBF16: withTail(fromBF16AVX2, fromBF16), ToBF16: withTail(toBF16AVX2, toBF16),
		products: [formats][productRows]func(*Product){
			Halves:       {halves1AVX2, halves2AVX2, halves3AVX2, halves4AVX2, halves5AVX2, halves6AVX2},
			ColumnScaled: {columnScaled1AVX2, columnScaled2AVX2, columnScaled3AVX2, columnScaled4AVX2, columnScaled5AVX2, columnScaled6AVX2},
			RowScaled:    {rowScaled1AVX2, rowScaled2AVX2, rowScaled3AVX2, rowScaled4AVX2, rowScaled5AVX2, rowScaled6AVX2},
		},
	},
	tier.AVX512: {
		Add: addAVX512, Sub: subAVX512, Mul: mulAVX512, Div: divAVX512, SwiGLU: swiGLUAVX512,
		ReLU: reLUAVX512, GELU: geLUAVX512, GELUErf: geLUErfAVX512, SiLU: siLUAVX512, Tanh: tanhAVX512,
		Sigmoid: sigmoidAVX512, Softplus: softplusAVX512, Clamp: clampAVX512, delta: deltaAVX512, Transpose: transposeAVX2,
		Scale: scaleAVX512, Normalize: normalizeAVX512, Blend: blendAVX512, Allow: byWords(allowAVX512),
		Sum: sumAVX512, SumSquares: sumSquaresAVX512, Max: greatestAVX512,
		ExpSum: expSumAVX512, FirstAbove: firstAboveAVX512,
		Rotate: rotateAVX512, RotatePairs: rotatePairsAVX512, Prefetch: prefetchAVX512,
		FromF16: withTail(fromF16AVX512, fromF16), ToF16: withTail(toF16AVX512, toF16),
		FromBF16: withTail(fromBF16AVX512, fromBF16), ToBF16: withTail(toBF16AVX512, toBF16),
		products: [formats][productRows]func(*Product){
			Halves:       {halves1AVX512, halves2AVX512, halves3AVX512, halves4AVX512, halves5AVX512, halves6AVX512},
			ColumnScaled: {columnScaled1AVX512, columnScaled2AVX512, columnScaled3AVX512, columnScaled4AVX512, columnScaled5AVX512, columnScaled6AVX512},
			RowScaled:    {rowScaled1AVX512, rowScaled2AVX512, rowScaled3AVX512, rowScaled4AVX512, rowScaled5AVX512, rowScaled6AVX512},
		},
	},
}
