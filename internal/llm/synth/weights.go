package synth

import (
	"io"
	"math"
	"math/rand/v2"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/gguf"
	"github.com/weft/weft/internal/quant"
)

// The standard deviation that each projection gives to an input of deviation 1.
// Attention has to be sharp: if it averaged, all positions would grow alike and
// greedy output would settle on one token.
const (
	queryKeyGain = 1.5
	residualGain = 0.7
	logitGain    = 3
)

type fill func(w io.Writer, t gguf.Tensor, rng *rand.Rand) error

// layout is a model's tensors, and how to make each.
type layout struct {
	tensors []gguf.Tensor
	fills   map[string]fill
	biases  bool // for the tensors added next
}

func (l *layout) add(name string, t graph.Type, f fill, shape ...int64) {
	l.tensors = append(l.tensors, gguf.Tensor{Name: name, Type: t, Shape: shape})
	l.fills[name] = f
}

func (l *layout) matrix(name string, t graph.Type, in, out int64, gain float64) {
	l.add(name+".weight", fitting(t, in), randomRows(perInput(gain, in), nil), in, out)
	l.bias(name, out)
}

// experts adds a stack of matrices.
func (l *layout) experts(name string, t graph.Type, in, out, count int64, gain float64) {
	l.add(name+"_exps.weight", fitting(t, in), randomRows(perInput(gain, in), nil), in, out, count)
}

// values adds a vector with the given elements, unless there are none.
func (l *layout) values(name string, values []float32) {
	if values == nil {
		return
	}
	l.add(name, graph.F32, func(w io.Writer, _ gguf.Tensor, _ *rand.Rand) error {
		_, err := w.Write(graph.Floats(values).Bytes)
		return err
	}, int64(len(values)))
}

func (l *layout) norm(name string, width int64) {
	l.add(name+".weight", graph.F32, around(1), width)
	l.bias(name, width)
}

func (l *layout) bias(name string, width int64) {
	if l.biases {
		l.add(name+".bias", graph.F32, around(0), width)
	}
}

func perInput(gain float64, inputs int64) float32 { return float32(gain / math.Sqrt(float64(inputs))) }

// randomRows fills a matrix, with zeros in the rows that mute accepts.
func randomRows(deviation float32, mute func(row int64) bool) fill {
	return func(w io.Writer, t gguf.Tensor, rng *rand.Rand) error {
		row := make([]byte, t.Type.RowBytes(t.Shape[0]))
		for i := range t.Len() / t.Shape[0] {
			if quant.Random(t.Type, row, rng, deviation); mute != nil && mute(i) {
				clear(row)
			}
			if _, err := w.Write(row); err != nil {
				return err
			}
		}
		return nil
	}
}

// around fills an F32 vector with values near centre.
func around(centre float32) fill {
	return func(w io.Writer, t gguf.Tensor, rng *rand.Rand) error {
		values := make([]float32, t.Len())
		for i := range values {
			values[i] = centre + (rng.Float32()-0.5)/4
		}
		_, err := w.Write(graph.Floats(values).Bytes)
		return err
	}
}
