package model

import (
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/quant"
)

// tileValues bounds how much of a tensor is converted at once.
const tileValues = 512 << 10

// derived is a source whose rows are computed, a tile at a time, from a file's tensor.
type derived struct {
	from       Tensor
	transposed bool
	plusOne    bool
	typ        graph.Type
	rowLen     int64
	// unfinished is a transposed tile that a reader stopped inside. It took a
	// read per row of the file, however few columns it has, so it is worth keeping.
	unfinished atomic.Pointer[tile]
}

// transpose swaps the dimensions of an unquantised matrix.
func transpose(t Tensor) Tensor {
	source := &derived{from: t, transposed: true, typ: t.Type, rowLen: t.Shape[1]}
	t.Shape, t.Source = []int64{t.Shape[1], t.Shape[0]}, source
	return t
}

// addOne adds 1 to each element of a vector, in F32.
func addOne(t Tensor) Tensor {
	t.Type, t.Source = graph.F32, &derived{from: t, plusOne: true, typ: graph.F32, rowLen: t.Shape[0]}
	return t
}

// convert changes a tensor's type to one that quant.Encode supports.
func convert(t Tensor, to graph.Type) Tensor {
	if t.Type == to {
		return t
	}
	source, ok := t.Source.(*derived)
	if !ok {
		source = &derived{from: t, rowLen: t.Shape[0]}
	}
	source.typ = to
	t.Type, t.Source = to, source
	return t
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
	if d.plusOne {
		origin.Transform += ", plus 1"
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
	if d.transposed {
		endRow = rows
	}
	done := 0
	for done < len(p) && off < rows*rowBytes {
		if first := off / rowBytes; !work.holds(off) {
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
	if d.plusOne {
		for i := range work.values {
			work.values[i]++
		}
	}
	return quant.Encode(d.typ, work.encoded, work.values)
}

func (d *derived) readColumns(work *tile, first, count int64) error {
	resize(&work.column, count)
	for row := range d.rowLen {
		if err := d.readValues(work, work.column, row*d.from.Shape[0]+first); err != nil {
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
