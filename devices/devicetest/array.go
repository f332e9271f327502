package devicetest

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/quant"
)

// The greatest relative errors of rounding to each float type.
const (
	unitF32  = 1.0 / (1 << 24)
	unitF16  = 1.0 / (1 << 11)
	unitBF16 = 1.0 / (1 << 8)
)

// number is an exact value, and how far from it a device may land. An infinite
// slack accepts anything.
type number struct{ value, slack float64 }

// rounded allows for the given number of float32 roundings more.
func (x number) rounded(times float64) number {
	if math.IsInf(x.value, 0) || math.IsNaN(x.value) {
		return number{value: x.value}
	}
	const flushed = 1e-37 // a device may flush subnormals to zero
	return number{x.value, x.slack + times*unitF32*math.Abs(x.value) + flushed}
}

// as rounds x to a float type. If x is uncertain, so is the way that it rounds.
func (x number) as(t graph.Type) number {
	value, unit := float32(x.value), 0.0
	switch t {
	case graph.F16:
		value, unit = quant.F16ToF32(quant.F32ToF16(value)), unitF16
	case graph.BF16:
		value, unit = quant.BF16ToF32(quant.F32ToBF16(value)), unitBF16
	default:
		return x
	}
	if x.slack > 0 {
		x.slack += 2*unit*math.Abs(x.value) + unitF32
	}
	return number{float64(value), x.slack}
}

func (x number) accepts(got float64) bool {
	return got == x.value || math.Abs(got-x.value) <= x.slack || math.IsInf(x.slack, 1) ||
		math.IsNaN(got) && math.IsNaN(x.value)
}

// array is a densely packed tensor.
type array struct {
	extents graph.Extents
	at      []number
}

func newArray(e graph.Extents) array { return array{e, make([]number, e.Elements())} }

func (a array) row(i int64) []number { return a.at[i*a.extents[0]:][:a.extents[0]] }

// index is the position of an element. Dimensions of length 1 repeat.
func (a array) index(c graph.Extents) int64 {
	i := int64(0)
	for axis := graph.MaxRank - 1; axis >= 0; axis-- {
		i = i*a.extents[axis] + min(c[axis], a.extents[axis]-1)
	}
	return i
}

func (a array) integer(i int64) int64 { return int64(a.at[i].value) }

func coordinates(e graph.Extents, i int64) graph.Extents {
	return graph.Extents{i % e[0], i / e[0] % e[1], i / e[0] / e[1] % e[2], i / e[0] / e[1] / e[2]}
}

func (a array) compare(got []number) error {
	wrong, first := 0, 0
	for i, want := range a.at {
		if !want.accepts(got[i].value) {
			if wrong++; wrong == 1 {
				first = i
			}
		}
	}
	if wrong == 0 {
		return nil
	}
	return fmt.Errorf("%d of %v elements are wrong; the first, at %v, is %.8g, want %.8g ± %.2g",
		wrong, a.extents, coordinates(a.extents, int64(first)), got[first].value, a.at[first].value, a.at[first].slack)
}

func decode(t graph.Type, data []byte) []number {
	numbers := make([]number, int64(len(data))/t.BlockBytes()*t.BlockLen())
	if t == graph.I32 {
		for i := range numbers {
			numbers[i].value = float64(int32(binary.LittleEndian.Uint32(data[4*i:])))
		}
		return numbers
	}
	values := make([]float32, len(numbers))
	quant.Decode(t, values, data)
	for i, v := range values {
		numbers[i].value = float64(v)
	}
	return numbers
}

func peak(xs []number) float64 {
	most := 0.0
	for _, x := range xs {
		if size := math.Abs(x.value); size > most {
			most = size
		}
	}
	return most
}

func square(x float64) float64 { return x * x }
