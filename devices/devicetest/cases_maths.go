package devicetest

import (
	"math"

	"github.com/weft/weft/graph"
)

func squareRoot(x number) number {
	return number{math.Sqrt(x.value), math.Sqrt(x.value+x.slack) - math.Sqrt(max(x.value-x.slack, 0))}.rounded(4)
}

func exponential(x number) number {
	y := math.Exp(x.value)
	if y > math.MaxFloat32 {
		return number{value: math.Inf(1)}
	}
	return number{y, y * (x.slack + approximation)}.rounded(4 * min(math.Abs(x.value), 100))
}

func step(x number) (y number) {
	if x.value > 0 {
		y.value = 1
	}
	if math.Abs(x.value) < x.slack {
		y.slack = 1
	}
	return y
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

func mathsScenarios() []*scenario {
	each := func(op graph.Op, values fill, extremes ...float32) *scenario {
		return newScenario(string(op), func(s *scenario) {
			for _, x := range append(s.assorted(values), s.input(graph.F32, oneOf(extremes...), 44)) {
				s.out(s.Apply(op, graph.Attrs{}, x))
			}
		})
	}
	signed := noise(graph.F32, 3)
	return []*scenario{
		each(graph.OpSqrt, between(0, 9), 0, 1e-30, 1e30, -1, infinity),
		each(graph.OpExp, signed, 0, 1e-20, 80, -80, 200, -200, -infinity),
		each(graph.OpErf, signed, 0, 1e-20, -1e-4, 20, -20, infinity),
		each(graph.OpStep, signed, 0, 1e-20, -1e-20, infinity, -infinity, notANumber),
		each(graph.OpRound, noise(graph.F32, 1000), 0.5, 1.5, -2.5, 1<<24-1, 1e10, -1e10, infinity, notANumber),
		newScenario("clamp/bounds", func(s *scenario) {
			x := s.floats(70, s.param(5, 5, 1, 0))
			s.out(x.Clamp(s.input(graph.F32, oneOf(-0.5, 0.25), 2)), x.Clamp(s.input(graph.F32, oneOf(0.1, float32(math.Inf(1))), 2)))
		}),
	}
}
