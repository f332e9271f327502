package safetensors

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/quant"
)

// scaled is a tensor of 8-bit floats, which is cut into equal boxes with a scale each.
type scaled struct {
	located
	counts, box []int64 // the number of boxes along each dimension, and their extent
	typ         graph.Type
}

// readFP8 gives each block of 32 values its scale. If rows or boxes are not whole
// blocks, the tensor becomes F32, which has the same values.
func readFP8(name string, e located) (Tensor, error) {
	if e.scales == nil {
		return Tensor{}, fmt.Errorf("tensor %q is FP8 and has no scale beside it, such as %[1]q with _scale_inv or _scale: download every shard, or use a GGUF file", name)
	}
	if err := e.check(name, 1); err != nil {
		return Tensor{}, err
	}
	var err error
	if e.scales.isExponent() {
		err = e.scales.check(name+"'s scales", 1)
	} else {
		_, err = e.scales.Tensor(name + "'s scales")
	}
	if err != nil {
		return Tensor{}, err
	}
	s := scaled{located: e, typ: graph.F8_E4M3}
	if !s.findBoxes() {
		return Tensor{}, fmt.Errorf("tensor %q has the shape %v, which scales of %v do not cut into rows or blocks: use a GGUF file of this model",
			name, e.Shape, e.scales.Shape)
	}
	last := len(e.Shape) - 1
	if e.Shape[last]%s.typ.BlockLen() != 0 || s.box[last]%s.typ.BlockLen() != 0 {
		s.typ = graph.F32
	}
	return convert(Tensor{Name: name, Type: s.typ, Shape: reversed(e.Shape)}, e, e.Shape[last], s.fill), nil
}

// findBoxes infers the boxes, which the file does not state. Along a dimension a box
// is the whole, or a power of two, of which at most one gives the scales' count.
// Scales with fewer dimensions belong to the outer ones, one to an element.
func (s *scaled) findBoxes() bool {
	given := s.scales.Shape
	if len(s.Shape) == 0 || len(given) > len(s.Shape) {
		return false
	}
	s.counts = slices.Concat(given, slices.Repeat([]int64{1}, len(s.Shape)-len(given)))
	for i, n := range s.Shape {
		extent := n
		if s.counts[i] > 1 {
			for extent = 1; (n+extent-1)/extent > s.counts[i]; {
				extent *= 2
			}
			if (n+extent-1)/extent != s.counts[i] || extent > 1 && len(given) < len(s.Shape) {
				return false
			}
		}
		s.box = append(s.box, extent)
	}
	return true
}

// scaleRow is the row of scales for a row of weights.
func (s *scaled) scaleRow(row int64) (at int64) {
	stride := int64(1)
	for i := len(s.Shape) - 2; i >= 0; i-- {
		at += row % s.Shape[i] / s.box[i] * stride
		row, stride = row/s.Shape[i], stride*s.counts[i]
	}
	return at
}

func (s *scaled) fill(dst []byte, first, count int64) error {
	last := len(s.Shape) - 1
	cols, width := s.Shape[last], s.box[last]
	values, err := s.bytes(first*cols, count*cols)
	if err != nil {
		return err
	}
	scales, held := make([]float32, s.counts[last]), int64(-1)
	for row := range count {
		if at := s.scaleRow(first + row); at != held {
			if err := s.readScales(scales, at*int64(len(scales))); err != nil {
				return err
			}
			held = at
		}
		for i, scale := range scales {
			start := int64(i) * width
			dst = s.put(dst, values[row*cols:][start:min(start+width, cols)], scale)
		}
	}
	return nil
}

// put stores values that share a scale, and returns the rest of dst.
func (s *scaled) put(dst, values []byte, scale float32) []byte {
	if s.typ == graph.F32 {
		for i, q := range values {
			binary.LittleEndian.PutUint32(dst[4*i:], math.Float32bits(scale*quant.E4M3ToF32(q)))
		}
		return dst[4*len(values):]
	}
	for block := range slices.Chunk(values, int(s.typ.BlockLen())) {
		binary.LittleEndian.PutUint32(dst, math.Float32bits(scale))
		dst = dst[4+copy(dst[4:], block):]
	}
	return dst
}

func (e located) readScales(dst []float32, first int64) error {
	if e.scales.isExponent() {
		exponents, err := e.scales.bytes(first, int64(len(dst)))
		for i, exponent := range exponents {
			dst[i] = float32(math.Ldexp(1, int(exponent)-127))
		}
		return err
	}
	typ := types[e.scales.DType]
	raw, err := e.scales.bytes(typ.RowBytes(first), typ.RowBytes(int64(len(dst))))
	if err == nil {
		quant.Decode(typ, dst, raw)
	}
	return err
}
