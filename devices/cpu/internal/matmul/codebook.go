package matmul

import (
	"math/bits"
	"slices"
	"sync"
	"unsafe"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/quant"
)

// tileDecoder is the assembly that decodes a type's packed tiles to unpacked256, 16 rows at once.
type tileDecoder struct {
	interleave func(tile, rows *byte, stride, count int)
	// decode prefetches its weights so many bytes ahead.
	decode func(tile, w, book *byte, blocks, ahead int)
	// one and few, if set, multiply a tile by one row and by up to directRows, and decode as they go.
	one, few func(w, x, book *byte, out *float32, blocks, rows, xStride, outStride, ahead int, resume bool)
	// pair, if set, replaces that of the form, for a type whose spans have one scale.
	pair panelFunc
}

// streamDecoding serves small batches with a decoder's own kernels.
func (p *product) streamDecoding(from, to int) {
	blocks, length, book := p.w.Cols/wideLen, p.stretchBlocks(true), bookOf(p.typ)
	for row := from; row < to; row += RowStep {
		for first := 0; first < blocks; first += length {
			weights, x := &p.w.Data[row*p.w.Stride+first*p.storedBytes()*RowStep], p.activations(stretch{first: first})
			for i := 0; i < p.x.Rows; i += directRows {
				kernel, rows := p.decoder.few, min(directRows, p.x.Rows-i)
				if rows == 1 {
					kernel = p.decoder.one
				}
				kernel(weights, &x[i*p.x.Stride], book, &p.out[i*p.outStride+row], min(length, blocks-first), rows, p.x.Stride, 4*p.outStride, sequential.ahead(1, 1), first > 0)
			}
		}
	}
}

// codeBook is an IQ2 or IQ3 type's entries, in the forms that decoders look up.
// A value's code is the rank of its magnitude.
type codeBook struct {
	// levels gives the value for a code, which bit 3 negates. No other bit counts.
	levels [lineBytes]int8
	// raised is those plus 64.
	raised [lineBytes]int8
	// planes has the first and the second byte of each entry's codes, which fill 16 bits.
	planes [2][1024]byte
	// words has an entry of four values as their magnitudes. One of eight has the
	// codes of its first half in the low nibbles, and the others in the high.
	words [1024][4]byte
}

func bookOf(t graph.Type) *byte { return (*byte)(unsafe.Pointer(codeBooks()[t])) }

var codeBooks = sync.OnceValue(func() *[256]*codeBook {
	books := new([256]*codeBook)
	for _, t := range []graph.Type{graph.IQ2_XXS, graph.IQ2_XS, graph.IQ2_S, graph.IQ3_XXS, graph.IQ3_S} {
		books[t] = newCodeBook(quant.CodeBook(t))
	}
	return books
})

func newCodeBook(entries [][]byte) *codeBook {
	b := new(codeBook)
	magnitudes := slices.Compact(slices.Sorted(slices.Values(slices.Concat(entries...))))
	for i := range b.levels {
		if code := i % (1 << bits.Len(uint(len(magnitudes)-1))); code < len(magnitudes) {
			b.levels[i] = int8(magnitudes[code]) * int8(1-i>>3&1*2)
		}
		b.raised[i] = b.levels[i] + 64
	}
	for n, entry := range entries {
		width := 16 / len(entry)
		for i, magnitude := range entry {
			code := byte(slices.Index(magnitudes, magnitude))
			b.planes[i*width/8][n] |= code << (i * width % 8)
			b.words[n][i%4] |= code << (i / 4 * 4)
		}
		if len(entry) == 4 {
			b.words[n] = [4]byte(entry)
		}
	}
	return b
}
