// Package npy reads and writes NumPy's .npy files as graph data. NumPy writes a
// shape outermost first, so the shape is reversed and the elements stay as they are.
package npy

import (
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/quant"
	"github.com/weft/weft/internal/format/tensorfile"
)

// ReadFile reads an array as the type nearest its own: float16 as F16, other
// floats as F32, and integers and booleans as I32.
func ReadFile(path string) (graph.Data, error) { return readFile(path, nil) }

// ReadFileAs reads an array of any element type as type t, by the rules of [Pack].
func ReadFileAs(path string, t graph.Type) (graph.Data, error) { return readFile(path, &t) }

func readFile(path string, as *graph.Type) (graph.Data, error) {
	f, err := tensorfile.Open(path)
	if err != nil {
		return graph.Data{}, err
	}
	defer f.Close()
	d, err := read(f, f.Size, as)
	if err != nil {
		return graph.Data{}, fmt.Errorf("%s: %w", path, err)
	}
	return d, nil
}

func read(r io.Reader, size int64, as *graph.Type) (graph.Data, error) {
	h, err := readHeader(r, size)
	if err != nil {
		return graph.Data{}, err
	}
	data := make([]byte, h.bytes)
	if _, err := io.ReadFull(r, data); err != nil {
		return graph.Data{}, err
	}
	if as == nil {
		as = &h.nearest
	}
	return Pack(*as, h.shape, func(i int64) float64 { return h.element(data, i) })
}

// Pack makes data of type t from its elements, in order. It rounds floats, but
// refuses a value that would overflow, and a fraction as an I32.
func Pack(t graph.Type, shape []int64, element func(i int64) float64) (graph.Data, error) {
	if !quant.CanEncode(t) {
		return graph.Data{}, fmt.Errorf("numbers cannot be stored as %s here: take such a tensor from a GGUF file", t)
	}
	if shape[0]%t.BlockLen() != 0 {
		return graph.Data{}, fmt.Errorf("%s needs rows that are a multiple of %d long, not %d", t, t.BlockLen(), shape[0])
	}
	count := int64(1)
	for _, length := range shape {
		count *= length
	}
	d := graph.Data{Type: t, Shape: shape, Bytes: make([]byte, t.RowBytes(count))}
	var chunk [1024]float32 // a whole number of blocks of any type
	for start := int64(0); start < count; start += int64(len(chunk)) {
		values, dst := chunk[:min(count-start, int64(len(chunk)))], d.Bytes[t.RowBytes(start):]
		for i := range values {
			x := element(start + int64(i))
			if !fits(t, x) {
				return graph.Data{}, fmt.Errorf("element %d is %g, which is not a value of type %s", start+int64(i), x, t)
			}
			if t == graph.I32 { // not by way of float32, which has too few digits
				binary.LittleEndian.PutUint32(dst[4*i:], uint32(int32(x)))
			}
			values[i] = float32(x)
		}
		if t == graph.I32 {
			continue
		}
		if err := quant.Encode(t, dst, values); err != nil {
			return graph.Data{}, err
		}
	}
	return d, nil
}

func fits(t graph.Type, x float64) bool {
	const f16Overflow = 65520
	switch {
	case t == graph.I32:
		return x == math.Trunc(x) && x >= math.MinInt32 && x <= math.MaxInt32
	case math.IsNaN(x) || math.IsInf(x, 0):
		return !t.Quantized()
	case t == graph.F16 || t.Quantized(): // a block's scale is an f16
		return math.Abs(x) < f16Overflow
	}
	return !math.IsInf(float64(float32(x)), 0)
}

// WriteFile saves d. A type that NumPy lacks is written as float32.
func WriteFile(path string, d graph.Data) error {
	descr, ok := map[graph.Type]string{graph.F32: "<f4", graph.F16: "<f2", graph.I32: "<i4"}[d.Type]
	if !ok {
		values := make([]float32, int64(len(d.Bytes))/d.Type.BlockBytes()*d.Type.BlockLen())
		quant.Decode(d.Type, values, d.Bytes)
		descr, d = "<f4", graph.Floats(values, d.Shape...)
	}
	var shape strings.Builder
	for _, length := range slices.Backward(d.Shape) {
		fmt.Fprintf(&shape, "%d, ", length)
	}
	text := fmt.Sprintf("{'descr': '%s', 'fortran_order': False, 'shape': (%s), }", descr, shape.String())

	// The data starts at a multiple of 64 bytes, after a newline.
	const before = len(magic) + 4
	text += strings.Repeat(" ", 63-(before+len(text))%64) + "\n"
	start := binary.LittleEndian.AppendUint16([]byte(magic+"\x01\x00"), uint16(len(text)))
	return os.WriteFile(path, slices.Concat(start, []byte(text), d.Bytes), 0o666)
}
