package model

import (
	"fmt"
	"io"
	"sync"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/quant"
)

// tileValues bounds how much of a tensor is converted at once.
const tileValues = 256 << 10

// derived is a source whose rows are computed, a tile at a time, from a file's tensor.
type derived struct {
	from       Tensor
	transposed bool
	typ        graph.Type
	rowLen     int64
}

// transpose swaps the dimensions of an unquantised matrix.
func transpose(t Tensor) Tensor {
	source := derived{from: t, transposed: true, typ: t.Type, rowLen: t.Shape[1]}
	t.Shape, t.Source = []int64{t.Shape[1], t.Shape[0]}, source
	return t
}

// convert changes a tensor's type to one that quant.Encode supports.
func convert(t Tensor, to graph.Type) Tensor {
	if t.Type == to {
		return t
	}
	source, ok := t.Source.(derived)
	if !ok {
		source = derived{from: t, rowLen: t.Shape[0]}
	}
	source.typ = to
	t.Type, t.Source = to, source
	return t
}

func (d derived) Origin() graph.Origin {
	origin := d.from.Source.Origin()
	origin.Transform = fmt.Sprintf("%s%v to %s", d.from.Type, d.from.Shape, d.typ)
	if d.transposed {
		origin.Transform += ", transposed"
	}
	return origin
}

// tile is the working memory of one read.
type tile struct {
	raw, encoded   []byte
	values, column []float32
}

var tiles = sync.Pool{New: func() any { return new(tile) }}

func (d derived) ReadAt(p []byte, off int64) (int, error) {
	if off < 0 {
		return 0, fmt.Errorf("tensor %q: negative offset %d", d.from.Name, off)
	}
	work, _ := tiles.Get().(*tile)
	defer tiles.Put(work)
	rowBytes, rows := d.typ.RowBytes(d.rowLen), d.from.Len()/d.rowLen
	endRow := min(rows, (off+int64(len(p))+rowBytes-1)/rowBytes)
	done := 0
	for done < len(p) {
		first, skip := (off+int64(done))/rowBytes, (off+int64(done))%rowBytes
		if first >= rows {
			return done, io.EOF
		}
		if err := d.fill(work, first, min(endRow-first, max(tileValues/d.rowLen, 1))); err != nil {
			return done, err
		}
		done += copy(p[done:], work.encoded[skip:])
	}
	return done, nil
}

// fill encodes count rows, from the first, into work.encoded.
func (d derived) fill(work *tile, first, count int64) error {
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
	return quant.Encode(d.typ, work.encoded, work.values)
}

func (d derived) readColumns(work *tile, first, count int64) error {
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
func (d derived) readValues(work *tile, dst []float32, index int64) error {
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
