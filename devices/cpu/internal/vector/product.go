package vector

import (
	"unsafe"

	"github.com/weft/weft/internal/format/quant"
)

// ProductStep divides the numbers of columns that are fast.
const ProductStep = 16

// productRows is the most rows that one kernel keeps in registers.
const productRows = 6

// Format is how a [Product] holds its matrix B.
type Format int

// The formats. An element of the scaled ones is an int8 times a scale, which is
// exact where the scale came from an F16.
const (
	Halves       Format = iota // F16
	ColumnScaled               // by Scales[c]
	RowScaled                  // by Scales[t]
	formats
)

// Product describes Out[r][c] += Σ A[r][t] × B[t][c]. With keys stored transposed,
// both halves of attention have this form.
//
// Each sum goes in the order of t, so a result does not depend on the other rows,
// nor on how the depth is cut into calls.
type Product struct {
	Out, A, Scales     *float32
	B                  *byte
	OutStride, AStride int // in elements
	BStride            int // in bytes
	Depth, Cols        int // at least 1
	Format             Format
	Fresh              bool // Out starts as zeros, whatever it holds
	// Half as many bytes as B has are prefetched from each of these, since one core
	// reads two places faster than one. They are never read.
	Ahead, Beyond *byte
}

func advance[T any](p *T, n int) *T {
	return (*T)(unsafe.Add(unsafe.Pointer(p), n*int(unsafe.Sizeof(*p))))
}

// Multiply computes p for a number of rows. It changes p's pointers and Cols.
func (k *Kernels) Multiply(p *Product, rows int) {
	odd := p.Cols % ProductStep
	p.Cols -= odd
	for {
		n := min(rows, productRows)
		if rows == productRows+1 || rows == productRows+2 {
			n = 4 // one or two rows alone would leave the multipliers idle
		}
		if p.Cols > 0 {
			k.products[p.Format][n-1](p)
		}
		if odd > 0 {
			p.columns(n, p.Cols, p.Cols+odd)
		}
		if rows -= n; rows == 0 {
			return
		}
		p.Out, p.A = advance(p.Out, n*p.OutStride), advance(p.A, n*p.AStride)
	}
}

func (p *Product) columns(rows, from, to int) {
	var widened [ProductStep]float32
	for ; from < to; from += ProductStep {
		b := widened[:min(ProductStep, to-from)]
		for t := range p.Depth {
			p.widen(b, t, from)
			for r := range rows {
				a, out := *advance(p.A, r*p.AStride+t), unsafe.Slice(advance(p.Out, r*p.OutStride+from), len(b))
				if t == 0 && p.Fresh {
					clear(out)
				}
				for c := range out {
					out[c] += a * b[c]
				}
			}
		}
	}
}

// widen fills dst from a row of B.
func (p *Product) widen(dst []float32, t, from int) {
	row := advance(p.B, t*p.BStride)
	for c := range dst {
		switch p.Format {
		case ColumnScaled:
			dst[c] = float32(int8(*advance(row, from+c))) * *advance(p.Scales, from+c)
		case RowScaled:
			dst[c] = float32(int8(*advance(row, from+c))) * *advance(p.Scales, t)
		default:
			dst[c] = quant.F16ToF32(*advance((*uint16)(unsafe.Pointer(row)), from+c))
		}
	}
}

func genericProducts() (products [formats][productRows]func(*Product)) {
	for format := range products {
		for i := range productRows {
			products[format][i] = func(p *Product) { p.columns(i+1, 0, p.Cols) }
		}
	}
	return products
}
