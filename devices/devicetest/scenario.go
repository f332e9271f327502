package devicetest

import (
	"fmt"
	"hash/crc32"
	"math/rand/v2"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/quant"
)

// scenario is a graph, and the data and parameter values of its runs.
type scenario struct {
	*graph.Builder
	name    string
	fills   map[string]fill // by the name of an input, a weight or state
	lengths [][]int64       // by parameter, then by run
	outputs int
}

// fill makes a leaf's packed bytes for one run.
type fill func(rng *rand.Rand, run int, e graph.Extents) []byte

func newScenario(name string, build func(s *scenario)) *scenario {
	s := &scenario{Builder: graph.NewBuilder(), name: name, fills: map[string]fill{}}
	build(s)
	return s
}

// random is seeded by the name, so a case fails alone as it does among others.
func (s *scenario) random() *rand.Rand {
	return rand.New(rand.NewPCG(uint64(crc32.ChecksumIEEE([]byte(s.name))), 0))
}

// param declares a parameter with its maximum, and its value in each run.
func (s *scenario) param(limit int64, lengths ...int64) graph.Dim {
	s.lengths = append(s.lengths, lengths)
	return s.Param(fmt.Sprint("p", len(s.lengths)), limit)
}

// runs lists each run's parameter values. Without parameters there are two runs.
func (s *scenario) runs() [][]int64 {
	if len(s.lengths) == 0 {
		return make([][]int64, 2)
	}
	runs := make([][]int64, len(s.lengths[0]))
	for run := range runs {
		for _, lengths := range s.lengths {
			runs[run] = append(runs[run], lengths[run])
		}
	}
	return runs
}

func (s *scenario) leaf(f fill) string {
	name := fmt.Sprint("leaf", len(s.fills))
	s.fills[name] = f
	return name
}

func (s *scenario) out(results ...*graph.Tensor) {
	for _, x := range results {
		s.Output(fmt.Sprint("result", s.outputs), x)
		s.outputs++
	}
}

func (s *scenario) input(t graph.Type, f fill, dims ...graph.Dim) *graph.Tensor {
	return s.Input(s.leaf(f), t, dims...)
}

func (s *scenario) floats(dims ...graph.Dim) *graph.Tensor {
	return s.input(graph.F32, noise(graph.F32, 1), dims...)
}

func (s *scenario) indices(limit int32, dims ...graph.Dim) *graph.Tensor {
	return s.input(graph.I32, eachInt(func(rng *rand.Rand, _, _ int) int32 { return rng.Int32N(limit) }), dims...)
}

func (s *scenario) weight(t graph.Type, dims ...graph.Dim) *graph.Tensor {
	return s.Weight(s.leaf(noise(t, 1)), nil, t, dims...)
}

func (s *scenario) state(t graph.Type, dims ...graph.Dim) *graph.Tensor {
	return s.State(s.leaf(noise(t, 1)), t, dims...)
}

func noise(t graph.Type, deviation float32) fill {
	if t == graph.I32 {
		return eachInt(func(rng *rand.Rand, _, _ int) int32 { return rng.Int32N(1<<24) - 1<<23 })
	}
	return func(rng *rand.Rand, _ int, e graph.Extents) []byte {
		data := make([]byte, e.Bytes(t))
		quant.Random(t, data, rng, deviation)
		return data
	}
}

func eachFloat(value func(rng *rand.Rand, row, column int) float32) fill {
	return func(rng *rand.Rand, _ int, e graph.Extents) []byte {
		values := make([]float32, e.Elements())
		for i := range values {
			values[i] = value(rng, i/int(e[0]), i%int(e[0]))
		}
		return graph.Floats(values).Bytes
	}
}

func eachInt(value func(rng *rand.Rand, run, i int) int32) fill {
	return func(rng *rand.Rand, run int, e graph.Extents) []byte {
		values := make([]int32, e.Elements())
		for i := range values {
			values[i] = value(rng, run, i)
		}
		return graph.Ints(values).Bytes
	}
}

// oneOf fills with the given values in turn.
func oneOf(values ...float32) fill {
	return eachFloat(func(_ *rand.Rand, row, column int) float32 { return values[(row+column)%len(values)] })
}

func between(low, high float32) fill {
	return eachFloat(func(rng *rand.Rand, _, _ int) float32 { return low + rng.Float32()*(high-low) })
}
