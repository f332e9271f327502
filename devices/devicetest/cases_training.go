package devicetest

import (
	"math"

	"github.com/weft/weft/graph"
)

// The operations that gradients are made of.
func init() {
	families = append(families, trainingScenarios)
	definitions[graph.OpSqrt] = elementwise(func(x number) number {
		root := math.Sqrt(x.value)
		return number{root, math.Sqrt(x.value+x.slack) - math.Sqrt(max(x.value-x.slack, 0))}.rounded(4)
	})
	definitions[graph.OpExp] = elementwise(func(x number) number {
		y := math.Exp(x.value)
		if y > math.MaxFloat32 {
			return number{value: math.Inf(1)}
		}
		return number{y, y * (x.slack + approximation)}.rounded(4 * min(math.Abs(x.value), 100))
	})
	definitions[graph.OpErf] = elementwise(func(x number) number { return number{math.Erf(x.value), 1.2*x.slack + approximation} })
	definitions[graph.OpStep] = elementwise(func(x number) (y number) {
		if x.value > 0 {
			y.value = 1
		}
		if math.Abs(x.value) < x.slack {
			y.slack = 1
		}
		return y
	})
	definitions[graph.OpScatter] = defineScatter
}

func defineScatter(_ *graph.Node, out array, in []array) {
	terms := make([][]number, len(out.at))
	for i, x := range in[0].at {
		at := int64(i)/in[0].extents[0]*out.extents[0] + in[1].integer(int64(i))
		terms[at] = append(terms[at], x)
	}
	for i := range out.at {
		out.at[i] = sum(terms[i])
	}
}

func trainingScenarios() []*scenario {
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
		newScenario("scatter", func(s *scenario) {
			rows, length := s.param(5, 5, 0, 2), s.param(40, 40, 9, 7)
			s.out(s.floats(40, rows, 2).Scatter(s.indices(301, 40, rows, 2), 301),
				s.floats(400, 3).Slice(0, 3, 300).Scatter(s.indices(9, 400, 3).Slice(0, 1, 300), 9),
				s.floats(length, 3).Scatter(s.indices(7, length, 3), length))
		}),
		newScenario("copy/repeated", func(s *scenario) {
			rows := s.param(5, 5, 0, 2)
			s.out(s.floats(1, rows).View(0, []graph.Dim{37, rows}, []int64{0, 4}),
				s.indices(9, 7).View(0, []graph.Dim{7, rows}, []int64{4, 0}))
		}),
	}
}
