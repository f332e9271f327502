package devicetest

import (
	"math"

	"github.com/weft/weft/graph"
)

// byFormula applies a function of one element.
func byFormula(op graph.Op, x number) number {
	f := op.Formula()
	y := f(x.value)
	if math.IsNaN(y) || math.Abs(y) > math.MaxFloat32 {
		return number{value: y * math.Inf(1)}
	}
	var inherited float64
	for _, end := range []float64{x.value - x.slack, x.value + x.slack} {
		if change := math.Abs(f(end) - y); change > inherited {
			inherited = change
		}
	}
	return number{y, inherited + allowedError(op, math.Abs(x.value), math.Abs(y))}.rounded(0)
}

// allowedError is relative to the result, but for functions that devices are known
// to compute exactly, or from a difference that loses digits.
func allowedError(op graph.Op, x, y float64) float64 {
	switch op {
	case graph.OpReLU, graph.OpStep:
		return 0
	case graph.OpSqrt:
		return 4 * unitF32 * y
	case graph.OpErf, graph.OpTanh:
		return approximation
	case graph.OpGELU, graph.OpGELUErf, graph.OpSiLU:
		return approximation*x + 2*unitF32*y
	}
	return (approximation + 4*unitF32*min(x, 100)) * y
}

func nearestInteger(x number) number {
	if math.IsNaN(x.value) {
		return number{}
	}
	return number{value: min(max(math.RoundToEven(x.value), math.MinInt32), math.MaxInt32)}
}

func defineClamp(n *graph.Node, out array, in []array) {
	low, high := in[1].at[0].value, in[1].at[1].value
	elementwise(func(x number) number { return number{max(min(x.value, high), low), x.slack} })(n, out, in)
}

// notFinite holds the arguments beyond the finite numbers on which devices must agree.
var notFinite = map[graph.Op][]float32{
	graph.OpSqrt:     {infinity},
	graph.OpExp:      {-infinity},
	graph.OpErf:      {infinity},
	graph.OpStep:     {infinity, -infinity, notANumber},
	graph.OpSigmoid:  {infinity, -infinity, notANumber},
	graph.OpSoftplus: {infinity, -infinity, notANumber},
}

func mathsScenarios() []*scenario {
	each := func(op graph.Op, values fill, extremes ...float32) *scenario {
		return newScenario(string(op), func(s *scenario) {
			for _, x := range append(s.assorted(values), s.input(graph.F32, oneOf(extremes...), 44)) {
				s.out(s.Apply(op, graph.Attrs{}, x))
			}
		})
	}
	var all []*scenario
	for _, op := range graph.Ops() {
		if op.Formula() != nil {
			extremes := []float32{0, 1e-30, 1e-20, -1e-20, -1e-4, 20, -20, 80, -80, 89, -89, 200, -200, 1e10, -1e10}
			all = append(all, each(op, noise(graph.F32, 3), append(extremes, notFinite[op]...)...))
		}
	}
	return append(all,
		each(graph.OpRound, noise(graph.F32, 1000), 0.5, 1.5, -2.5, 1<<24-1, 1e10, -1e10, infinity, notANumber),
		newScenario("clamp/bounds", func(s *scenario) {
			x := s.floats(70, s.param(5, 5, 1, 0))
			s.out(x.Clamp(s.input(graph.F32, oneOf(-0.5, 0.25), 2)), x.Clamp(s.input(graph.F32, oneOf(0.1, float32(math.Inf(1))), 2)))
		}),
	)
}
