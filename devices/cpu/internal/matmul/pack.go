package matmul

import (
	"encoding/binary"
	"sync"
	"unsafe"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/quant"
)

var le = binary.LittleEndian

// layout cuts a block into fields: those from wordsFrom to wordsTo have four
// bytes, and the others two.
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
	graph.Q4_K: {4, 144, false},
	graph.Q5_K: {4, 176, false},
	graph.Q6_K: {0, 208, false},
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
	l, size := layouts[k.typ], k.blockBytes()
	tile = tile[:blocks*size*RowStep]
	for lane := range rows {
		row := src[lane*stride:][:blocks*size]
		for at := 0; at < len(row); at += size {
			l.spread(unsafe.Pointer(&tile[at*RowStep]), unsafe.Pointer(&row[at]), lane, size)
		}
	}
	if l.hasFifthBits {
		for at := l.wordsFrom * RowStep; at < len(tile); at += size * RowStep {
			for i, bits := range view[uint64](tile[at:], RowStep/2) {
				le.PutUint64(tile[at+8*i:], regroupFifthBits(bits))
			}
		}
	}
}

// spread copies one block into its lane.
func (l layout) spread(packed, block unsafe.Pointer, lane, size int) {
	at := 0
	for ; at < l.wordsFrom; at += 2 {
		*(*uint16)(unsafe.Add(packed, at*RowStep+2*lane)) = *(*uint16)(unsafe.Add(block, at))
	}
	for ; at < l.wordsTo; at += 4 {
		*(*uint32)(unsafe.Add(packed, at*RowStep+4*lane)) = *(*uint32)(unsafe.Add(block, at))
	}
	for ; at < size; at += 2 {
		*(*uint16)(unsafe.Add(packed, at*RowStep+2*lane)) = *(*uint16)(unsafe.Add(block, at))
	}
}

// extract fills row with the blocks in one lane of a tile.
func (k Kernel) extract(row, tile []byte, lane int) {
	l, size := layouts[k.typ], k.blockBytes()
	for ; len(row) > 0; row, tile = row[size:], tile[size*RowStep:] {
		for at := 0; at < size; at += 2 {
			if at < l.wordsFrom || at >= l.wordsTo {
				le.PutUint16(row[at:], le.Uint16(tile[at*RowStep+2*lane:]))
				continue
			}
			le.PutUint32(row[at:], le.Uint32(tile[at*RowStep+4*lane:]))
			at += 2
		}
		if l.hasFifthBits {
			le.PutUint32(row[l.wordsFrom:], restoreFifthBits(le.Uint32(row[l.wordsFrom:])))
		}
	}
}

// regroupFifthBits moves bit 4i+b of each 32 to 8b+i, the byte where its value is multiplied.
func regroupFifthBits(x uint64) uint64 {
	x = swapBits(x, 3, 0x0a0a0a0a_0a0a0a0a)
	x = swapBits(x, 6, 0x00cc00cc_00cc00cc)
	x = swapBits(x, 12, 0x0000f0f0_0000f0f0)
	return swapBits(x, 8, 0x0000ff00_0000ff00)
}

func restoreFifthBits(word uint32) uint32 {
	x := swapBits(uint64(word), 8, 0x0000ff00)
	x = swapBits(x, 12, 0x0000f0f0)
	x = swapBits(x, 6, 0x00cc00cc)
	return uint32(swapBits(x, 3, 0x0a0a0a0a))
}

// swapBits exchanges the bits in mask with those distance above them.
func swapBits(x uint64, distance int, mask uint64) uint64 {
	differ := (x ^ x>>distance) & mask
	return x ^ differ ^ differ<<distance
}
