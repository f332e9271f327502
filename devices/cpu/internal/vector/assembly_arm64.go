package vector

import "github.com/weft/weft/devices/cpu/internal/tier"

var assembly = map[tier.Tier]*Kernels{
	tier.ARMv8: {
		Add: addARMv8, Sub: subARMv8, Mul: mulARMv8, Div: divARMv8, SwiGLU: swiGLUARMv8,
		ReLU: reLUARMv8, GELU: geLUARMv8, GELUErf: geLUErfARMv8, SiLU: siLUARMv8, Tanh: tanhARMv8,
		Sigmoid: sigmoid, Softplus: softplus, Clamp: clamp,
		Scale: scaleARMv8, Normalize: normalizeARMv8, Blend: blendARMv8, Allow: byWords(allowARMv8),
		Sum: sumARMv8, SumSquares: sumSquaresARMv8, Max: greatestARMv8,
		ExpSum: expSumARMv8, FirstAbove: firstAboveARMv8,
		Rotate: rotateARMv8, RotatePairs: rotatePairsARMv8, Prefetch: prefetchARMv8,
		FromF16: withTail(fromF16ARMv8, fromF16), ToF16: withTail(toF16ARMv8, toF16),
		FromBF16: withTail(fromBF16ARMv8, fromBF16), ToBF16: withTail(toBF16ARMv8, toBF16),
		products: [formats][productRows]func(*Product){
			Halves:       {halves1ARMv8, halves2ARMv8, halves3ARMv8, halves4ARMv8, halves5ARMv8, halves6ARMv8},
			ColumnScaled: {columnScaled1ARMv8, columnScaled2ARMv8, columnScaled3ARMv8, columnScaled4ARMv8, columnScaled5ARMv8, columnScaled6ARMv8},
			RowScaled:    {rowScaled1ARMv8, rowScaled2ARMv8, rowScaled3ARMv8, rowScaled4ARMv8, rowScaled5ARMv8, rowScaled6ARMv8},
		},
	},
}
