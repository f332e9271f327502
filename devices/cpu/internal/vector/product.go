package vector

import (
	"unsafe"

	"github.com/weft/weft/internal/quant"
)

// ProductStep divides the numbers of columns that are fast.
const ProductStep = 16

// productRows is the most rows that one kernel keeps in registers.
const productRows = 6

// Product describes Out[r][c] += Σ A[r][t] × B[t][c], for a matrix B of F16. With
// keys stored transposed, both halves of attention have this form.
//
// Each sum goes in the order of t, so a result does not depend on the other rows,
// nor on how the depth is cut into calls.
type Product struct {
	Out, A                      *float32
	B                           *uint16
	OutStride, AStride, BStride int  // in elements
	Depth, Cols                 int  // at least 1
	Fresh                       bool // Out starts as zeros, whatever it holds
	// Ahead is where as many bytes as B has are prefetched from. It is never read.
	Ahead *uint16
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
			k.products[n-1](p)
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
			for c, half := range unsafe.Slice(advance(p.B, t*p.BStride+from), len(b)) {
				b[c] = quant.F16ToF32(half)
			}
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

func genericProducts() (products [productRows]func(*Product)) {
	for i := range products {
		products[i] = func(p *Product) { p.columns(i+1, 0, p.Cols) }
	}
	return products
}
