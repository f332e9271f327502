package vector

import (
	"math"

	"github.com/weft/weft/internal/format/quant"
)

var generic = Kernels{
	Add: add, Sub: sub, Mul: mul, Div: div, SwiGLU: swiGLU,
	ReLU: reLU, GELU: geLU, GELUErf: geLUErf, SiLU: siLU, Tanh: tanh,
	Sigmoid: sigmoid, Softplus: softplus, Clamp: clamp,
	Scale: scale, Normalize: normalize, Blend: blend, Allow: allow,
	Sum: sum, SumSquares: sumSquares, Max: greatest, ExpSum: expSum, FirstAbove: firstAbove,
	FromF16: fromF16, FromBF16: fromBF16, ToF16: toF16, ToBF16: toBF16,
	Rotate: rotate, RotatePairs: rotatePairs, Prefetch: func([]byte) {},
	products: genericProducts(),
}

func exp(x float32) float32 { return float32(math.Exp(float64(x))) }

func add(dst, x, y []float32) {
	for i := range dst {
		dst[i] = x[i] + y[i]
	}
}

func sub(dst, x, y []float32) {
	for i := range dst {
		dst[i] = x[i] - y[i]
	}
}

func mul(dst, x, y []float32) {
	for i := range dst {
		dst[i] = x[i] * y[i]
	}
}

func div(dst, x, y []float32) {
	for i := range dst {
		dst[i] = x[i] / y[i]
	}
}

func swiGLU(dst, x, y []float32) {
	for i := range dst {
		dst[i] = x[i] / (1 + exp(-x[i])) * y[i]
	}
}

func reLU(dst, x []float32) {
	for i := range dst {
		dst[i] = max(x[i], 0)
	}
}

// geLU uses (1 + tanh u) / 2 = 1 / (1 + exp(−2u)).
func geLU(dst, x []float32) {
	for i := range dst {
		dst[i] = x[i] / (1 + exp(-2*0.7978845608028654*x[i]*(1+0.044715*x[i]*x[i])))
	}
}

func geLUErf(dst, x []float32) {
	for i := range dst {
		dst[i] = x[i] * float32(math.Erfc(-float64(x[i])/math.Sqrt2)/2)
	}
}

func siLU(dst, x []float32) {
	for i := range dst {
		dst[i] = x[i] / (1 + exp(-x[i]))
	}
}

func tanh(dst, x []float32) {
	for i := range dst {
		dst[i] = float32(math.Tanh(float64(x[i])))
	}
}

func sigmoid(dst, x []float32) {
	for i := range dst {
		dst[i] = 1 / (1 + exp(-x[i]))
	}
}

func softplus(dst, x []float32) {
	for i := range dst {
		dst[i] = max(x[i], 0) + float32(math.Log1p(math.Exp(-math.Abs(float64(x[i])))))
	}
}

func clamp(dst, x []float32, low, high float32) {
	for i := range dst {
		dst[i] = max(min(x[i], high), low)
	}
}

func scale(dst, x []float32, scale, bias float32) {
	for i := range dst {
		dst[i] = x[i]*scale + bias
	}
}

func normalize(dst, x []float32, centre, scale float32) {
	for i := range dst {
		dst[i] = (x[i] - centre) * scale
	}
}

func blend(dst, x, y []float32, a, b float32) {
	for i := range dst {
		dst[i] = x[i]*a + y[i]*b
	}
}

func allow(dst, x []float32, mask []int32) {
	for i := range dst {
		if mask[i/32]>>(i%32)&1 != 0 {
			dst[i] = x[i]
		} else {
			dst[i] = float32(math.Inf(-1))
		}
	}
}

func sum(x []float32) float32 {
	var total float64
	for _, v := range x {
		total += float64(v)
	}
	return float32(total)
}

func sumSquares(x []float32, centre float32) float32 {
	var total float64
	for _, v := range x {
		total += float64(v-centre) * float64(v-centre)
	}
	return float32(total)
}

func greatest(x []float32) float32 {
	best := float32(math.Inf(-1))
	for _, v := range x {
		if v > best {
			best = v
		}
	}
	return best
}

func expSum(dst, x []float32, shift float32) float32 {
	for i := range dst {
		dst[i] = exp(x[i] - shift)
	}
	return sum(dst)
}

func firstAbove(x []float32, bar float32) int {
	for i, v := range x {
		if v > bar {
			return i
		}
	}
	return len(x)
}

func fromF16(dst []float32, x []uint16) {
	for i := range dst {
		dst[i] = quant.F16ToF32(x[i])
	}
}

func toF16(dst []uint16, x []float32) {
	for i := range dst {
		dst[i] = quant.F32ToF16(x[i])
	}
}

func fromBF16(dst []float32, x []uint16) {
	for i := range dst {
		dst[i] = quant.BF16ToF32(x[i])
	}
}

func toBF16(dst []uint16, x []float32) {
	for i := range dst {
		dst[i] = quant.F32ToBF16(x[i])
	}
}

func rotate(dst, x, y, cos, sin []float32) {
	for i := range dst {
		dst[i] = x[i]*cos[i] + y[i]*sin[i]
	}
}

func rotatePairs(dst, x, cos, sin []float32) {
	for i := 0; i < len(dst); i += 2 {
		dst[i], dst[i+1] = x[i]*cos[i]+x[i+1]*sin[i], x[i+1]*cos[i+1]+x[i]*sin[i+1]
	}
}
