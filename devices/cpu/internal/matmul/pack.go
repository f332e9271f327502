package matmul

import (
	"encoding/binary"
	"sync"

	"github.com/weft/weft/internal/format/quant"
)

var le = binary.LittleEndian

// Pack rearranges a range of rows of a dense matrix in place, for the kernel
// that For returns for packed weights.
func (k Kernel) Pack(w Matrix, from, to int, s *Scratch) {
	k.eachTile(w, from, to, s, func(tile, rows []byte) {
		k.interleave(tile, rows, w.Stride, RowStep, w.Cols/int(k.typ.BlockLen()))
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
	if !k.packs() {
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
	size, done := blocks*k.storedBytes(), 0
	tile, src = tile[:size*RowStep], src[:(rows-1)*stride+size]
	unit, interleave := max(k.storedBytes(), 16), k.fast.interleave
	if k.decoder != nil {
		interleave = k.decoder.interleave
	}
	if rows == RowStep && size >= unit {
		interleave(&tile[0], &src[0], stride, size/unit)
		done = size - size%unit
	}
	for lane := 0; lane < rows && done < size; lane++ {
		k.insert(tile[done*RowStep:], src[lane*stride:][done:size], lane)
	}
}

// insert puts the blocks of a row in one lane of a tile. It is the twin of the assembly.
func (k Kernel) insert(tile, row []byte, lane int) {
	var buffer [maxBlockBytes]byte
	l, size := &layouts[k.typ], k.storedBytes()
	for ; len(row) > 0; row, tile = row[size:], tile[size*RowStep:] {
		block := row[:size]
		if l.moves != nil || l.hasFifthBits {
			block = buffer[:size]
			l.arrange(block, row[:size])
		}
		for at, n := 0, 0; at < size; at += n {
			n = l.fieldBytes(at)
			copyField(tile[at*RowStep+n*lane:], block[at:], n)
		}
	}
}

// extract fills row with the blocks in one lane of a tile.
func (k Kernel) extract(row, tile []byte, lane int) {
	var buffer [maxBlockBytes]byte
	l, size := &layouts[k.typ], k.storedBytes()
	for ; len(row) > 0; row, tile = row[size:], tile[size*RowStep:] {
		for at, n := 0, 0; at < size; at += n {
			n = l.fieldBytes(at)
			copyField(row[at:], tile[at*RowStep+n*lane:], n)
		}
		if l.moves != nil || l.hasFifthBits {
			copy(buffer[:size], row)
			l.restore(row[:size], buffer[:size])
		}
	}
}

func copyField(dst, src []byte, bytes int) {
	switch bytes {
	case 4:
		*(*[4]byte)(dst) = [4]byte(src)
	case 2:
		*(*[2]byte)(dst) = [2]byte(src)
	default:
		dst[0] = src[0]
	}
}
