package synth

import (
	"io"
	"math"
	"math/rand/v2"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/gguf"
	"github.com/weft/weft/internal/format/quant"
)

type fill func(w io.Writer, t gguf.Tensor, rng *rand.Rand) error

func copied(w io.Writer, t gguf.Tensor, _ *rand.Rand) error { return gguf.CopySource(w, t) }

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

// between fills an F32 or I32 tensor evenly from a range, which for I32 stops short of
// most. One of another type gets the deviation of that range, around 0.
func between(least, most float32) fill {
	return func(w io.Writer, t gguf.Tensor, rng *rand.Rand) error {
		if t.Type == graph.I32 {
			values := make([]int32, t.Len())
			for i := range values {
				values[i] = int32(least) + rng.Int32N(int32(most-least))
			}
			_, err := w.Write(graph.Ints(values).Bytes)
			return err
		}
		if t.Type != graph.F32 {
			return randomRows((most-least)/float32(math.Sqrt(12)), nil)(w, t, rng)
		}
		values := make([]float32, t.Len())
		for i := range values {
			values[i] = least + (most-least)*rng.Float32()
		}
		_, err := w.Write(graph.Floats(values).Bytes)
		return err
	}
}
