package safetensors

import (
	"encoding/binary"
	"fmt"
	"io"

	"github.com/weft/weft/graph"
)

// chunkBytes is about how much is converted at once.
const chunkBytes = 256 << 10

// converted is a source whose bytes are made from a file's as they are read, in
// units such as rows or blocks.
type converted struct {
	origin           graph.Origin
	units, unitBytes int64
	// fill makes count units, from the first.
	fill func(dst []byte, first, count int64) error
}

// convert returns the source of t, made from e in units of unitLen elements.
func convert(t Tensor, e located, unitLen int64, fill func(dst []byte, first, count int64) error) Tensor {
	origin := e.section().Origin()
	origin.Transform = fmt.Sprintf("%s%v to %s", e.DType, e.Shape, t.Type)
	if s := e.scales; s != nil {
		// The scales may be in another shard, so a change to that has to show here.
		origin.Transform += fmt.Sprintf(", scales %s%v from %v", s.DType, s.Shape, s.section().Origin())
	}
	t.Source = &converted{origin, t.Len() / unitLen, t.Type.RowBytes(unitLen), fill}
	return t
}

func (c *converted) Origin() graph.Origin { return c.origin }

func (c *converted) ReadAt(p []byte, off int64) (int, error) {
	if off < 0 {
		return 0, fmt.Errorf("%s: negative offset %d", c.origin.Path, off)
	}
	done := 0
	for done < len(p) {
		first, skip := off/c.unitBytes, off%c.unitBytes
		if first >= c.units {
			return done, io.EOF
		}
		rest := p[done:]
		count := min(int64(len(rest))/c.unitBytes, c.units-first, max(chunkBytes/c.unitBytes, 1))
		dst := rest[:count*c.unitBytes]
		if skip > 0 || count == 0 { // only a part of this unit is wanted
			dst, count = make([]byte, c.unitBytes), 1
		}
		if err := c.fill(dst, first, count); err != nil {
			return done, err
		}
		n := copy(rest, dst[skip:])
		done, off = done+n, off+int64(n)
	}
	return done, nil
}

// bytes reads some of the entry's data.
func (e located) bytes(offset, size int64) ([]byte, error) {
	data := make([]byte, size)
	if n, err := e.section().ReadAt(data, offset); n < len(data) {
		return nil, err
	}
	return data, nil
}

// readI64 narrows a table of integers, as PyTorch's default width is 64 bits.
func readI64(name string, e located) (Tensor, error) {
	if err := e.check(name, 8); err != nil {
		return Tensor{}, err
	}
	return convert(Tensor{Name: name, Type: graph.I32, Shape: reversed(e.Shape)}, e, 1, func(dst []byte, first, count int64) error {
		raw, err := e.bytes(8*first, 8*count)
		if err != nil {
			return err
		}
		for i := range count {
			n := int64(binary.LittleEndian.Uint64(raw[8*i:]))
			if n != int64(int32(n)) {
				return fmt.Errorf("%s: tensor %q holds %d, and weft's integers have 32 bits", e.shard.Name(), name, n)
			}
			binary.LittleEndian.PutUint32(dst[4*i:], uint32(n))
		}
		return nil
	}), nil
}
