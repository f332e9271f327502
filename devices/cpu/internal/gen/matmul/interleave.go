package main

import (
	"slices"

	op "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/weft/weft/devices/cpu/internal/gen/layout"
)

// pieceBytes is how much of each row is transposed at once.
const pieceBytes = 16

// interleaver copies 16 rows into a tile. It is bound by memory, so all tiers use the AVX2 one.
type interleaver struct {
	*assembler
	tile            op.Mem
	quarters        [4]op.Mem // every fourth row
	stride, stride3 reg.Register
}

func interleaveName(typeName string) string { return "interleave" + typeName }

// interleaveLoop emits a function that runs body for each size bytes of the rows.
func (a *assembler) interleaveLoop(typeName string, size int, body func(interleaver)) {
	a.begin(interleaveName(typeName), "func(tile, rows *byte, stride, count int)")
	v := interleaver{assembler: a, tile: a.pointer("tile"), stride: a.argument("stride"), stride3: a.GP64()}
	a.IMUL3Q(op.U8(3), v.stride, v.stride3)
	v.quarters[0] = a.pointer("rows")
	for i := 1; i < len(v.quarters); i++ {
		v.quarters[i].Base = a.GP64()
		a.LEAQ(v.quarters[i-1].Idx(v.stride, 4), v.quarters[i].Base)
	}
	a.repeat(a.argument("count"), func() {
		body(v)
		a.advance(v.tile, size*tileRows)
		for _, rows := range v.quarters {
			a.advance(rows, size)
		}
	})
	a.end()
}

func (a *assembler) interleavers() {
	a.interleaveLoop(f32.name, pieceBytes, func(v interleaver) { v.words(v.tile, 0) })
	a.interleaveLoop(f16.name, pieceBytes, interleaver.halves)
	a.interleaveLoop(bf16.name, pieceBytes, interleaver.halves)
	for _, t := range blockTypes {
		a.interleaveLoop(t.name, t.bytes(), func(v interleaver) { v.block(t) })
	}
	for _, t := range bookTypes {
		a.interleaveLoop(t.name, t.bytes, func(v interleaver) {
			v.narrowFields(0, 0, 2)
			v.wordRange(v.tile, 2, t.bytes)
		})
	}
}

func (v interleaver) block(t blockType) {
	if t.unpacked {
		v.wordRange(v.tile, 0, t.bytes())
		return
	}
	v.narrowFields(t.scaleAt, 0, t.scaleBytes)
	if layout.Plain[t.name] != nil {
		v.recode(t)
		return
	}
	from := t.scaleBytes + t.groupBytes%4
	v.narrowFields(t.scaleBytes, t.scaleBytes, from-t.scaleBytes)
	v.wordRange(v.tile, from, t.bytes())
	if t.hasFifthBits {
		v.regroupFifthBits(v.tile.Offset(from * tileRows))
	}
}

// narrowFields copies a field of one byte, or fields of two.
func (v interleaver) narrowFields(from, to, bytes int) {
	for at := 0; at < bytes; at += 2 {
		for row := range tileRows {
			field := v.GP32()
			v.MOVWLZX(v.row(row, from+at), field)
			if bytes == 1 {
				v.MOVB(field.As8(), v.tile.Offset(to*tileRows+row))
			} else {
				v.MOVW(field.As16(), v.tile.Offset((to+at)*tileRows+2*row))
			}
		}
	}
}

func (v interleaver) wordRange(tile op.Mem, from, to int) {
	for at := from; at < to; at += pieceBytes {
		v.words(tile, min(at, to-pieceBytes)) // the last piece may overlap the one before
	}
}

// recode interleaves ggml's words on the stack, and makes spans of them.
func (v interleaver) recode(t blockType) {
	v.Attributes(0) // the frame needs a stack check
	plain := v.AllocLocal(t.bytes() * tileRows)
	v.wordRange(plain, 0, t.bytes()&^3)
	words := layout.Recode(t.name, t.bits)
	for at := t.groupBytes - 4; at >= 0; at -= 4 {
		words = slices.Insert(words, 0, []layout.Piece{{Word: (t.groupsAt + at) / 4, Mask: 0xff}})
	}

	// Both halves of a line run the same code.
	half := v.GP64()
	v.XORQ(half, half)
	label := v.newLabel("half")
	for i, pieces := range words {
		word := v.assemble(pieces, func(n int) op.Op { return plain.Offset(n*lineBytes).Idx(half, 1) })
		v.move(word, v.tile.Offset(t.scaleBytes*tileRows+i*lineBytes).Idx(half, 1))
	}
	v.XORQ(op.U8(v.vectorBytes), half)
	v.JNZ(label)
}

func (v interleaver) row(n, offset int) op.Mem {
	at := v.quarters[n/4].Offset(offset)
	return [4]op.Mem{at, at.Idx(v.stride, 1), at.Idx(v.stride, 2), at.Idx(v.stride3, 1)}[n%4]
}

// transpose loads a piece of 2n rows, of n elements each, and returns its n columns.
func (v interleaver) transpose(firstRow, offset, n int, mixLow, mixHigh func(...op.Op)) []op.Op {
	vectors := make([]op.Op, n)
	for i := range vectors {
		both := v.YMM()
		v.VBROADCASTI128(v.row(firstRow+i, offset), both)
		v.VINSERTI128(op.U8(1), v.row(firstRow+i+n, offset), both, both)
		vectors[i] = both
	}
	for round := 1; round < n; round *= 2 {
		var mixed []op.Op
		for i, first := range vectors[:n/2] {
			mixed = append(mixed, v.do(mixLow, vectors[i+n/2], first), v.do(mixHigh, vectors[i+n/2], first))
		}
		vectors = mixed
	}
	return vectors
}

func (v interleaver) words(tile op.Mem, offset int) {
	for half := range v.vectorsPerLine() {
		for i, column := range v.transpose(8*half, offset, 4, v.VPUNPCKLDQ, v.VPUNPCKHDQ) {
			v.VMOVUPS(column, v.vectorOf(tile.Offset(offset*tileRows+i*lineBytes), half))
		}
	}
}

func (v interleaver) halves() {
	for i, column := range v.transpose(0, 0, 8, v.VPUNPCKLWD, v.VPUNPCKHWD) {
		v.VMOVUPS(column, v.vectorOf(v.tile, i))
	}
}

// regroupFifthBits has a twin of the same name in package matmul.
func (v interleaver) regroupFifthBits(line op.Mem) {
	xor := func(x, y op.Op) op.Op { return v.bitwise(v.VPXOR, v.VPXORD, x, y) }
	for half := range v.vectorsPerLine() {
		x := v.load(v.vectorOf(line, half))
		for _, swap := range []struct {
			distance op.U8
			mask     uint32
		}{{3, 0x0a0a0a0a}, {6, 0x00cc00cc}, {12, 0x0000f0f0}, {8, 0x0000ff00}} {
			differ := v.bitwise(v.VPAND, v.VPANDD, v.constant32(swap.mask), xor(x, v.do(v.VPSRLD, swap.distance, x)))
			x = xor(xor(x, differ), v.do(v.VPSLLD, swap.distance, differ))
		}
		v.VMOVUPS(x, v.vectorOf(line, half))
	}
}
