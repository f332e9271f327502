package matmul

import (
	"unsafe"

	"github.com/weft/weft/devices/cpu/internal/tier"
	"github.com/weft/weft/graph"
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

// Kernel multiplies weights of one type and layout.
type Kernel struct {
	typ    graph.Type
	form   graph.Type // what the routines read: typ, or what its decoder gives
	packed bool
	fast   *routines // nil on the generic tier
	// decoder, if set, reads packed weights of a type that has no kernel of its own.
	decoder *tileDecoder
}

// For returns the kernel for weights of any type but I32. Packed weights are
// those that Pack has rearranged on the same tier.
func For(level tier.Tier, t graph.Type, packed bool) Kernel {
	k := Kernel{typ: t, form: t}
	if !hasOwnKernel(t) {
		k.form, k.decoder = decodedForm(t), decoderFor(level, t)
	}
	k.fast = routinesFor(level, k.form)
	k.packed = packed && k.packs()
	return k
}

// packs reports whether the weights have a packed layout.
func (k Kernel) packs() bool { return k.fast != nil && k.form == k.typ || k.decoder != nil }

// Multiply sets out[i*outStride+j] to row j of w times row i of x, for from <= j < to.
func (k Kernel) Multiply(out []float32, outStride int, w Matrix, from, to int, x Input, s *Scratch) {
	if from >= to || x.Rows == 0 {
		return
	}
	// Assembly checks no bounds.
	_ = out[(x.Rows-1)*outStride+to-1]
	_ = w.Data[(to-1)*w.Stride+k.rowBytes(w.Cols)-1]
	_ = x.Data[(x.Rows-1)*x.Stride+k.PreparedBytes(w.Cols)-1]

	p := product{Kernel: k, out: out, outStride: outStride, w: w, x: x, scratch: s}
	if k.fast == nil {
		p.generic(from, to)
		return
	}
	p.tiled(from, to)
}

// product is the operands of one call of Multiply.
type product struct {
	Kernel
	out       []float32
	outStride int
	w         Matrix
	x         Input
	scratch   *Scratch
}

// blockLen and blockBytes describe the blocks that the routines read.
func (k Kernel) blockLen() int   { return formSizes[k.form].values }
func (k Kernel) blockBytes() int { return formSizes[k.form].bytes }

// storedBytes is the size of a block as it is stored.
func (k Kernel) storedBytes() int { return formSizes[k.typ].bytes }

// rowBytes is the size of some columns as they are stored.
func (k Kernel) rowBytes(cols int) int { return int(k.typ.RowBytes(int64(cols))) }

// view looks at the start of data as count values of type T.
func view[T any](data []byte, count int) []T {
	var one T
	data = data[:count*int(unsafe.Sizeof(one))]
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(data))), count)
}
