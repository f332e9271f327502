package lora

import (
	"crypto/sha256"
	"fmt"
	"io"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/quant"
	"github.com/weft/weft/internal/llm/modelfile"
)

// tileValues bounds how much of a matrix is merged at once.
const tileValues = 256 << 10

// merged is a source whose rows are the base's plus a change.
type merged struct {
	base modelfile.Tensor
	change
	typ    graph.Type
	origin graph.Origin
}

func merge(t modelfile.Tensor, c change) modelfile.Tensor {
	m := &merged{base: t, change: c, typ: t.Type, origin: t.Source.Origin()}
	if t.Type.Quantized() {
		m.typ = graph.Q8_0
	}
	// Hashes are remembered by origin, so it names the change by its content.
	digest := sha256.Sum256(append(graph.Floats(c.left.values).Bytes, graph.Floats(c.right.values).Bytes...))
	m.origin.Transform = fmt.Sprintf("(%s) as %s%v, plus %g × %x, to %s", m.origin.Transform, t.Type, t.Shape, c.scale, digest, m.typ)
	t.Type, t.Source = m.typ, m
	return t
}

func (m *merged) Origin() graph.Origin { return m.origin }

func (m *merged) ReadAt(p []byte, off int64) (done int, err error) {
	if off < 0 {
		return 0, fmt.Errorf("tensor %q: negative offset %d", m.base.Name, off)
	}
	columns := m.right.columns
	rowBytes, rows := m.typ.RowBytes(columns), m.base.Len()/columns
	end := min(rows, (off+int64(len(p))+rowBytes-1)/rowBytes)
	for first := off / rowBytes; first < end && done < len(p); first = off / rowBytes {
		tile, err := m.encode(first, min(end-first, max(tileValues/columns, 1)))
		if err != nil {
			return done, err
		}
		n := copy(p[done:], tile[off%rowBytes:])
		done, off = done+n, off+int64(n)
	}
	if done < len(p) {
		return done, io.EOF
	}
	return done, nil
}

// encode returns count merged rows, from the first.
func (m *merged) encode(first, count int64) ([]byte, error) {
	columns, rank := m.right.columns, m.right.rows
	raw, values := make([]byte, m.base.Type.RowBytes(count*columns)), make([]float32, count*columns)
	if n, err := m.base.Source.ReadAt(raw, m.base.Type.RowBytes(first*columns)); n < len(raw) {
		return nil, err
	}
	quant.Decode(m.base.Type, values, raw)
	for row := first; row < first+count; row++ {
		right := m.right.values[row/m.left.rows*rank*columns:]
		addProduct(values[(row-first)*columns:][:columns], m.scale, m.left.row(row), right)
	}
	encoded := make([]byte, m.typ.RowBytes(count*columns))
	return encoded, quant.Encode(m.typ, encoded, values)
}

// addProduct adds scale × weights[i] × row i of rows to dst, four rows to a pass.
func addProduct(dst []float32, scale float32, weights, rows []float32) {
	n := len(dst)
	for ; len(weights) >= 4; weights, rows = weights[4:], rows[4*n:] {
		w0, w1, w2, w3 := scale*weights[0], scale*weights[1], scale*weights[2], scale*weights[3]
		r0, r1, r2, r3 := rows[:n], rows[n:][:n], rows[2*n:][:n], rows[3*n:][:n]
		for i := range dst {
			dst[i] += (w0*r0[i] + w1*r1[i]) + (w2*r2[i] + w3*r3[i])
		}
	}
	for row, weight := range weights {
		for i, x := range rows[row*n:][:n] {
			dst[i] += scale * weight * x
		}
	}
}
