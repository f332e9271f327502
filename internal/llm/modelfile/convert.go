package modelfile

import (
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/quant"
)

// tileValues bounds how much of a tensor is converted at once.
const tileValues = 512 << 10

// derived is a source whose rows are computed, a tile at a time, from a file's tensor.
type derived struct {
	derivation
	// unfinished is a transposed tile that a reader stopped inside. It took a
	// read per row of the file, however few columns it has, so it is worth keeping.
	unfinished atomic.Pointer[tile]
}

type derivation struct {
	from       Tensor
	transposed bool
	formula    string // names function
	function   func(float32) float32
	typ        graph.Type
	rowLen     int64
}

func (d derivation) tensor(name string, shape []int64) Tensor {
	return Tensor{Name: name, Type: d.typ, Shape: shape, Source: &derived{derivation: d}}
}

// Transpose swaps the two innermost dimensions of an unquantised matrix, or of each in a stack.
func Transpose(t Tensor) (Tensor, error) {
	if len(t.Shape) < 2 || t.Type.Quantized() {
		return t, fmt.Errorf("tensor %q is %s %v, which cannot be transposed: use the unquantised model, or a GGUF file", t.Name, t.Type, t.Shape)
	}
	shape := slices.Clone(t.Shape)
	shape[0], shape[1] = shape[1], shape[0]
	return derivation{from: t, transposed: true, typ: t.Type, rowLen: shape[0]}.tensor(t.Name, shape), nil
}

// Map applies a function to each element, in F32. The formula must tell it from all
// other functions, since the hashes of weights are remembered by such names.
func Map(t Tensor, formula string, function func(float32) float32) Tensor {
	return derivation{from: t, formula: formula, function: function, typ: graph.F32, rowLen: t.Shape[0]}.tensor(t.Name, t.Shape)
}

// PlusOne gives a norm's gain, from a file that stores it less 1.
func PlusOne(t Tensor) (Tensor, error) {
	return Map(t, "plus 1", func(x float32) float32 { return x + 1 }), nil
}

// Convert changes a tensor's type to one that quant.Encode supports.
func Convert(t Tensor, to graph.Type) Tensor {
	if t.Type == to {
		return t
	}
	d := derivation{from: t, rowLen: t.Shape[0]}
	// One pass serves for both steps, unless the first one rounds or the shape has changed since.
	if earlier, ok := t.Source.(*derived); ok && earlier.rowLen == d.rowLen && (t.Type == graph.F32 || t.Type == earlier.from.Type) {
		d = earlier.derivation
	}
	d.typ = to
	return d.tensor(t.Name, t.Shape)
}

// Floats reads the whole of a small tensor.
func Floats(t Tensor) ([]float32, error) {
	raw, values := make([]byte, t.Bytes()), make([]float32, t.Len())
	if err := readFull(t.Source, raw, 0); err != nil {
		return nil, err
	}
	quant.Decode(t.Type, values, raw)
	return values, nil
}

func (d *derived) Origin() graph.Origin {
	origin := d.from.Source.Origin()
	if origin.Transform != "" {
		origin.Transform += ", "
	}
	origin.Transform += fmt.Sprintf("%s%v to %s", d.from.Type, d.from.Shape, d.typ)
	if d.transposed {
		origin.Transform += ", transposed"
	}
	if d.function != nil {
		origin.Transform += ", " + d.formula
	}
	return origin
}

// tile is the working memory of one read.
type tile struct {
	start          int64 // the offset of encoded in the tensor
	raw, encoded   []byte
	values, column []float32
}

var tiles = sync.Pool{New: func() any { return new(tile) }}

func (d *derived) ReadAt(p []byte, off int64) (int, error) {
	if off < 0 {
		return 0, fmt.Errorf("tensor %q: negative offset %d", d.from.Name, off)
	}
	work := d.unfinished.Swap(nil)
	if work == nil {
		work, _ = tiles.Get().(*tile)
		work.encoded = work.encoded[:0]
	}
	rowBytes, rows := d.typ.RowBytes(d.rowLen), d.from.Len()/d.rowLen
	endRow := min(rows, (off+int64(len(p))+rowBytes-1)/rowBytes)
	done := 0
	for done < len(p) && off < rows*rowBytes {
		if first := off / rowBytes; !work.holds(off) {
			if d.transposed { // to the end of this matrix, however little is wanted now
				endRow = (first/d.from.Shape[0] + 1) * d.from.Shape[0]
			}
			if err := d.fill(work, first, min(endRow-first, max(tileValues/d.rowLen, 1))); err != nil {
				return done, err
			}
		}
		n := copy(p[done:], work.encoded[off-work.start:])
		done, off = done+n, off+int64(n)
	}
	if d.transposed && work.holds(off) {
		d.unfinished.Store(work)
	} else {
		tiles.Put(work)
	}
	if done < len(p) {
		return done, io.EOF
	}
	return done, nil
}

func (t *tile) holds(offset int64) bool {
	return offset >= t.start && offset-t.start < int64(len(t.encoded))
}

// fill encodes count rows, from the first, into work.encoded.
func (d *derived) fill(work *tile, first, count int64) error {
	work.start = d.typ.RowBytes(first * d.rowLen)
	resize(&work.values, count*d.rowLen)
	resize(&work.encoded, d.typ.RowBytes(count*d.rowLen))
	var err error
	if d.transposed {
		err = d.readColumns(work, first, count)
	} else {
		err = d.readValues(work, work.values, first*d.rowLen)
	}
	if err != nil {
		return err
	}
	if d.function != nil {
		for i, x := range work.values {
			work.values[i] = d.function(x)
		}
	}
	return quant.Encode(d.typ, work.encoded, work.values)
}

func (d *derived) readColumns(work *tile, first, count int64) error {
	resize(&work.column, count)
	columns := d.from.Shape[0]
	start := first/columns*columns*d.rowLen + first%columns
	for row := range d.rowLen {
		if err := d.readValues(work, work.column, start+row*columns); err != nil {
			return err
		}
		for i, x := range work.column {
			work.values[int64(i)*d.rowLen+row] = x
		}
	}
	return nil
}

// readValues decodes the file's elements, from the given index, into dst.
func (d *derived) readValues(work *tile, dst []float32, index int64) error {
	resize(&work.raw, d.from.Type.RowBytes(int64(len(dst))))
	if err := readFull(d.from.Source, work.raw, d.from.Type.RowBytes(index)); err != nil {
		return err
	}
	quant.Decode(d.from.Type, dst, work.raw)
	return nil
}

func readFull(r io.ReaderAt, p []byte, off int64) error {
	if n, err := r.ReadAt(p, off); n < len(p) {
		return err
	}
	return nil
}

func resize[T byte | float32](s *[]T, n int64) {
	if int64(cap(*s)) < n {
		*s = make([]T, n)
	}
	*s = (*s)[:n]
}
