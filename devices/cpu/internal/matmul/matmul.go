// Package matmul multiplies weight matrices by rows of activations.
package matmul

import (
	"unsafe"

	"github.com/weft/weft/devices/cpu/internal/tier"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/quant"
)

// RowStep is the granularity of ranges of weight rows: a range starts at a
// multiple of it, and ends at one or at the matrix's last row.
const RowStep = 16

// Matrix is Rows rows of Cols weights, which start Stride bytes apart. A packed
// matrix is dense.
type Matrix struct {
	Data               []byte
	Cols, Rows, Stride int
}

// Input is Rows rows of prepared activations, which start Stride bytes apart.
type Input struct {
	Data         []byte
	Rows, Stride int
}

// Format names a layout of prepared activations.
type Format uint8

// Float is F32 rows as they are, which need no preparing.
const Float Format = 0

// Scratch is one thread's working memory. The zero value is ready.
type Scratch struct{ row [256]float32 }

// Kernel multiplies weights of one type and layout.
type Kernel struct{ typ graph.Type }

// For returns the kernel for weights of any type but I32.
func For(_ tier.Tier, t graph.Type, _ bool) Kernel { return Kernel{t} }

// Format is the layout of activations that k reads.
func (k Kernel) Format() Format { return Float }

// PreparedBytes is the size of one prepared row.
func (k Kernel) PreparedBytes(cols int) int { return 4 * cols }

// Prepare converts one row of activations.
func (k Kernel) Prepare(dst []byte, row []float32) {
	copy(dst, unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(row))), 4*len(row)))
}

// Multiply sets out[i*outStride+j] to row j of w times row i of x, for from <= j < to.
func (k Kernel) Multiply(out []float32, outStride int, w Matrix, from, to int, x Input, s *Scratch) {
	for j := from; j < to; j++ {
		for i := range x.Rows {
			out[i*outStride+j] = 0
		}
		for c := 0; c < w.Cols; c += len(s.row) {
			part := s.row[:min(len(s.row), w.Cols-c)]
			quant.Decode(k.typ, part, w.Data[j*w.Stride+int(k.typ.RowBytes(int64(c))):])
			for i := range x.Rows {
				var sum float32
				for n, v := range unsafe.Slice((*float32)(unsafe.Pointer(&x.Data[i*x.Stride+4*c])), len(part)) {
					sum += v * part[n]
				}
				out[i*outStride+j] += sum
			}
		}
	}
}

// Pack rearranges rows of a dense matrix in place.
func (k Kernel) Pack(w Matrix, from, to int, s *Scratch) {}

// Unpack undoes Pack.
func (k Kernel) Unpack(w Matrix, from, to int, s *Scratch) {}

// DecodeRow fills dst with a row of w.
func (k Kernel) DecodeRow(dst []float32, w Matrix, row int) {
	quant.Decode(k.typ, dst[:w.Cols], w.Data[row*w.Stride:])
}
