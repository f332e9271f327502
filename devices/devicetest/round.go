package devicetest

import (
	"math"

	"github.com/weft/weft/graph"
)

func init() {
	definitions[graph.OpRound] = elementwise(nearestInteger)
	families = append(families, roundScenarios)
}

func nearestInteger(x number) number {
	if math.IsNaN(x.value) {
		return number{}
	}
	return number{value: min(max(math.RoundToEven(x.value), math.MinInt32), math.MaxInt32)}
}

func roundScenarios() []*scenario {
	return []*scenario{newScenario(string(graph.OpRound), func(s *scenario) {
		extremes := s.input(graph.F32, oneOf(0.5, 1.5, -2.5, 1<<24-1, 1e10, -1e10, infinity, notANumber), 64)
		for _, x := range append(s.assorted(noise(graph.F32, 1000)), extremes) {
			s.out(x.Round())
		}
	})}
}
