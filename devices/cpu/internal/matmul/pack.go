package matmul

import (
	"encoding/binary"
	"sync"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/quant"
)

var le = binary.LittleEndian

// layout cuts a block into fields: those from wordsFrom to wordsTo have four
// bytes, and the others two, or one where two do not fit.
type layout struct {
	wordsFrom, wordsTo int
	hasFifthBits       bool // in the first word
}

var layouts = [256]layout{
	graph.F32:  {0, 4, false},
	graph.F16:  {},
	graph.BF16: {},
	graph.Q4_0: {2, 18, false},
	graph.Q4_1: {4, 20, false},
	graph.Q5_0: {2, 22, true},
	graph.Q5_1: {4, 24, true},
	graph.Q8_0: {2, 34, false},
	graph.Q2_K: {0, 80, false},
	graph.Q3_K: {0, 108, false},
	graph.Q4_K: {4, 144, false},
	graph.Q5_K: {4, 176, false},
	graph.Q6_K: {0, 208, false},

	graph.IQ4_NL: {2, 18, false},
	graph.IQ4_XS: {4, 136, false},
	graph.MXFP4:  {1, 17, false},
}

// Pack rearranges a range of rows of a dense matrix in place, for the kernel
// that For returns for packed weights.
func (k Kernel) Pack(w Matrix, from, to int, s *Scratch) {
	k.eachTile(w, from, to, s, func(tile, rows []byte) {
		k.interleave(tile, rows, w.Stride, RowStep, w.Cols/k.blockLen())
	})
}

// Unpack undoes Pack.
func (k Kernel) Unpack(w Matrix, from, to int, s *Scratch) {
	k.eachTile(w, from, to, s, func(rows, tile []byte) {
		for lane := range RowStep {
			k.extract(rows[lane*w.Stride:][:w.Stride], tile, lane)
		}
	})
}

// eachTile has each whole tile rewritten from a copy of itself.
func (k Kernel) eachTile(w Matrix, from, to int, s *Scratch, rewrite func(dst, src []byte)) {
	if k.fast == nil {
		return
	}
	for row := from; row+RowStep <= to; row += RowStep {
		tile := w.Data[row*w.Stride:][:RowStep*w.Stride]
		s.tile = append(s.tile[:0], tile...)
		rewrite(tile, s.tile)
	}
}

// DecodeRow fills dst with a row of w.
func (k Kernel) DecodeRow(dst []float32, w Matrix, row int) {
	lane := row % RowStep
	if !k.packed || row-lane+RowStep > w.Rows {
		quant.Decode(k.typ, dst[:w.Cols], w.Data[row*w.Stride:])
		return
	}
	buffer := rowPieces.Get().(*[4 * wideLen]byte)
	defer rowPieces.Put(buffer)
	tile := w.Data[(row-lane)*w.Stride:]
	for col := 0; col < w.Cols; col += wideLen {
		values := dst[col:min(col+wideLen, w.Cols)]
		piece := buffer[:k.rowBytes(len(values))]
		k.extract(piece, tile[k.rowBytes(col)*RowStep:], lane)
		quant.Decode(k.typ, values, piece)
	}
}

var rowPieces = sync.Pool{New: func() any { return new([4 * wideLen]byte) }}

// interleave packs some blocks of up to 16 rows, which are stride apart in src.
func (k Kernel) interleave(tile, src []byte, stride, rows, blocks int) {
	size, done := blocks*k.blockBytes(), 0
	tile, src = tile[:size*RowStep], src[:(rows-1)*stride+size]
	unit := max(k.blockBytes(), 16)
	if rows == RowStep && size >= unit {
		k.fast.interleave(&tile[0], &src[0], stride, size/unit)
		done = size - size%unit
	}
	for lane := 0; lane < rows && done < size; lane++ {
		k.insert(tile[done*RowStep:], src[lane*stride:][done:size], lane)
	}
}

// insert puts the blocks of a row in one lane of a tile. It is the twin of the assembly.
func (k Kernel) insert(tile, row []byte, lane int) {
	l, size := layouts[k.typ], k.blockBytes()
	for ; len(row) > 0; row, tile = row[size:], tile[size*RowStep:] {
		for at := 0; at < size; at += l.fieldBytes(at) {
			switch l.fieldBytes(at) {
			case 1:
				tile[at*RowStep+lane] = row[at]
			case 2:
				le.PutUint16(tile[at*RowStep+2*lane:], le.Uint16(row[at:]))
			default:
				le.PutUint32(tile[at*RowStep+4*lane:], le.Uint32(row[at:]))
			}
		}
		if l.hasFifthBits {
			le.PutUint32(tile[l.wordsFrom*RowStep+4*lane:], regroupFifthBits(le.Uint32(row[l.wordsFrom:])))
		}
	}
}

// extract fills row with the blocks in one lane of a tile.
func (k Kernel) extract(row, tile []byte, lane int) {
	l, size := layouts[k.typ], k.blockBytes()
	for ; len(row) > 0; row, tile = row[size:], tile[size*RowStep:] {
		for at := 0; at < size; at += l.fieldBytes(at) {
			switch l.fieldBytes(at) {
			case 1:
				row[at] = tile[at*RowStep+lane]
			case 2:
				le.PutUint16(row[at:], le.Uint16(tile[at*RowStep+2*lane:]))
			default:
				le.PutUint32(row[at:], le.Uint32(tile[at*RowStep+4*lane:]))
			}
		}
		if l.hasFifthBits {
			le.PutUint32(row[l.wordsFrom:], restoreFifthBits(le.Uint32(row[l.wordsFrom:])))
		}
	}
}

func (l layout) fieldBytes(at int) int {
	switch {
	case at >= l.wordsFrom && at < l.wordsTo:
		return 4
	case at+1 == l.wordsFrom:
		return 1
	}
	return 2
}

// regroupFifthBits moves bit 4i+b to 8b+i, in the byte where its value is multiplied.
func regroupFifthBits(x uint32) uint32 {
	x = swapBits(x, 3, 0x0a0a0a0a)
	x = swapBits(x, 6, 0x00cc00cc)
	x = swapBits(x, 12, 0x0000f0f0)
	return swapBits(x, 8, 0x0000ff00)
}

func restoreFifthBits(x uint32) uint32 {
	x = swapBits(x, 8, 0x0000ff00)
	x = swapBits(x, 12, 0x0000f0f0)
	x = swapBits(x, 6, 0x00cc00cc)
	return swapBits(x, 3, 0x0a0a0a0a)
}

// swapBits exchanges the bits in mask with those distance above them.
func swapBits(x uint32, distance int, mask uint32) uint32 {
	differ := (x ^ x>>distance) & mask
	return x ^ differ ^ differ<<distance
}
