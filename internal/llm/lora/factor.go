package lora

import (
	"fmt"
	"math"
	"slices"

	"github.com/weft/weft/internal/format/quant"
	"github.com/weft/weft/internal/llm/modelfile"
)

// factor is a stack of small matrices in memory.
type factor struct {
	columns, rows, stack int64
	values               []float32
}

func readFactor(t modelfile.Tensor) (factor, error) {
	if len(t.Shape) < 2 {
		return factor{}, fmt.Errorf("tensor %.80q is not a matrix: convert the adapter again", t.Name)
	}
	raw := make([]byte, t.Bytes())
	if n, err := t.Source.ReadAt(raw, 0); n < len(raw) {
		return factor{}, err
	}
	f := factor{t.Shape[0], t.Shape[1], t.Len() / t.Shape[0] / t.Shape[1], make([]float32, t.Len())}
	quant.Decode(t.Type, f.values, raw)
	if slices.ContainsFunc(f.values, func(x float32) bool { return !finite(x) }) {
		return factor{}, fmt.Errorf("tensor %.80q has values that are not finite: use an earlier checkpoint of the adapter", t.Name)
	}
	return f, nil
}

func finite(x float32) bool { return math.Abs(float64(x)) <= math.MaxFloat32 }

func (f factor) String() string { return fmt.Sprintf("%d × %d", f.rows, f.columns) }

// row counts through the whole stack.
func (f factor) row(i int64) []float32 { return f.values[i*f.columns:][:f.columns] }

func (f factor) transposed() factor {
	t := factor{f.rows, f.columns, f.stack, make([]float32, len(f.values))}
	for row := range f.rows * f.stack {
		for column, x := range f.row(row) {
			t.row(row/f.rows*t.rows + int64(column))[row%f.rows] = x
		}
	}
	return t
}

// regrouped moves the rows of each head between the two ways of pairing them for
// rotation: as neighbours, or half a head apart.
func (f factor) regrouped(headSize int64, interleave bool) factor {
	out := f
	out.values = slices.Clone(f.values)
	for row := range f.rows - f.rows%headSize {
		within := row % headSize
		to, from := row, row-within+within%2*(headSize/2)+within/2
		if !interleave {
			to, from = from, to
		}
		copy(out.row(to), f.row(from))
	}
	return out
}
