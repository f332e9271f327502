package graph

import "math"

// A function of one element is one row of the table here. Its shape rule, the CPU's
// kernel, the devices' test cases, its form in graph files and its sharding follow.

// The functions of one element.
const (
	OpSqrt     Op = "sqrt"
	OpExp      Op = "exp"
	OpErf      Op = "erf"
	OpStep     Op = "step"
	OpReLU     Op = "relu"
	OpGELU     Op = "gelu"
	OpGELUErf  Op = "gelu_erf"
	OpSiLU     Op = "silu"
	OpTanh     Op = "tanh"
	OpSigmoid  Op = "sigmoid"
	OpSoftplus Op = "softplus"
)

func unaryOps() map[Op]opRule {
	return map[Op]opRule{
		OpSqrt:    unary(math.Sqrt, func(g, _, y *Tensor) *Tensor { return g.Div(y).Scale(0.5, 0) }),
		OpExp:     unary(math.Exp, func(g, _, y *Tensor) *Tensor { return g.Mul(y) }),
		OpErf:     unary(math.Erf, backErf),
		OpStep:    unary(step, func(g, _, _ *Tensor) *Tensor { return filled(g, 0) }),
		OpReLU:    unary(func(x float64) float64 { return max(x, 0) }, func(g, _, y *Tensor) *Tensor { return g.Mul(y.Step()) }),
		OpGELU:    unary(gelu, backGELU),
		OpGELUErf: unary(func(x float64) float64 { return x * math.Erfc(-x/math.Sqrt2) / 2 }, backGELUErf),
		OpSiLU:    unary(func(x float64) float64 { return x * sigmoid(x) }, backSiLU),
		OpTanh:    unary(math.Tanh, func(g, _, y *Tensor) *Tensor { return g.Mul(squared(y).Scale(-1, 1)) }),
		OpSigmoid: unary(sigmoid, func(g, _, y *Tensor) *Tensor { return g.Mul(y).Mul(y.Scale(-1, 1)) }),
		OpSoftplus: unary(func(x float64) float64 { return max(x, 0) + math.Log1p(math.Exp(-math.Abs(x))) },
			func(g, x, _ *Tensor) *Tensor { return g.Mul(x.Sigmoid()) }),
	}
}

// unary makes a row from y = formula(x), and from back, which turns the gradient g
// of y into that of x.
func unary(formula func(x float64) float64, back func(g, x, y *Tensor) *Tensor) opRule {
	r := kernel(1, inferSame).back(func(s pullback, _ int) *Tensor { return back(s.g, s.in(0), s.out()) })
	r.formula = formula
	return r
}

// Formula is the definition of an operation that is a function of one element,
// and nil for any other.
func (o Op) Formula() func(x float64) float64 { return opTable[o].formula }

// Sqrt is the square root.
func (x *Tensor) Sqrt() *Tensor { return x.apply(OpSqrt, Attrs{}) }

// Exp is the exponential.
func (x *Tensor) Exp() *Tensor { return x.apply(OpExp, Attrs{}) }

// Erf is the error function.
func (x *Tensor) Erf() *Tensor { return x.apply(OpErf, Attrs{}) }

// Step is 1 where x > 0, and elsewhere 0, even for NaN.
func (x *Tensor) Step() *Tensor { return x.apply(OpStep, Attrs{}) }

// ReLU is max(x, 0).
func (x *Tensor) ReLU() *Tensor { return x.apply(OpReLU, Attrs{}) }

// GELU is x/2 × (1 + tanh(√(2/π) × (x + 0.044715x³))).
func (x *Tensor) GELU() *Tensor { return x.apply(OpGELU, Attrs{}) }

// GELUErf is x/2 × (1 + erf(x/√2)), which GELU approximates.
func (x *Tensor) GELUErf() *Tensor { return x.apply(OpGELUErf, Attrs{}) }

// SiLU is x ÷ (1 + exp(−x)).
func (x *Tensor) SiLU() *Tensor { return x.apply(OpSiLU, Attrs{}) }

// Tanh is the hyperbolic tangent.
func (x *Tensor) Tanh() *Tensor { return x.apply(OpTanh, Attrs{}) }

// Sigmoid is 1 ÷ (1 + exp(−x)).
func (x *Tensor) Sigmoid() *Tensor { return x.apply(OpSigmoid, Attrs{}) }

// Softplus is log(1 + exp(x)).
func (x *Tensor) Softplus() *Tensor { return x.apply(OpSoftplus, Attrs{}) }

func sigmoid(x float64) float64 { return 1 / (1 + math.Exp(-x)) }

func step(x float64) float64 {
	if x > 0 {
		return 1
	}
	return 0
}

// GELU's tangent is of geluLinear × x + geluCubic × x³.
const geluLinear, geluCubic = math.Sqrt2 / math.SqrtPi, 0.044715 * math.Sqrt2 / math.SqrtPi

func gelu(x float64) float64 { return x * (1 + math.Tanh(x*(geluLinear+geluCubic*x*x))) / 2 }

func backErf(g, x, _ *Tensor) *Tensor {
	return g.Mul(squared(x).Scale(-1, 0).Exp().Scale(2/math.SqrtPi, 0))
}

func backGELU(g, x, _ *Tensor) *Tensor {
	square := squared(x)
	t := x.Mul(square.Scale(geluCubic, geluLinear)).Tanh()
	bend := x.Mul(squared(t).Scale(-0.5, 0.5)).Mul(square.Scale(3*geluCubic, geluLinear))
	return g.Mul(t.Scale(0.5, 0.5).Add(bend))
}

func backGELUErf(g, x, _ *Tensor) *Tensor {
	density := squared(x).Scale(-0.5, 0).Exp().Scale(1/(math.Sqrt2*math.SqrtPi), 0)
	return g.Mul(x.Scale(1/math.Sqrt2, 0).Erf().Scale(0.5, 0.5).Add(x.Mul(density)))
}

// backSiLU makes the sigmoid from a tangent, which more devices have.
func backSiLU(g, x, _ *Tensor) *Tensor {
	gate := x.Scale(0.5, 0).Tanh().Scale(0.5, 0.5)
	return g.Mul(gate.Add(x.SwiGLU(gate.Scale(-1, 1))))
}
