package main

import (
	op "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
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
	a.repeat("next", a.argument("count"), func() {
		body(v)
		a.advance(v.tile, size*tileRows)
		for _, rows := range v.quarters {
			a.advance(rows, size)
		}
	})
	a.end()
}

func (a *assembler) interleavers() {
	a.interleaveLoop(f32.name, pieceBytes, func(v interleaver) { v.words(0) })
	a.interleaveLoop(f16.name, pieceBytes, interleaver.halves)
	a.interleaveLoop(bf16.name, pieceBytes, interleaver.halves)
	for _, t := range blockTypes {
		a.interleaveLoop(t.name, t.bytes, func(v interleaver) { v.block(t) })
	}
}

func (v interleaver) block(t blockType) {
	scaleBytes := 2
	if t.hasShift {
		scaleBytes = 4
	}
	for at := t.scaleAt; at < t.scaleAt+scaleBytes; at += 2 {
		for row := range tileRows {
			half := v.GP32()
			v.MOVWLZX(v.row(row, at), half)
			v.MOVW(half.As16(), v.tile.Offset(at*tileRows+2*row))
		}
	}
	from, to := scaleBytes, t.bytes
	if t.scaleAt > 0 {
		from, to = 0, t.scaleAt
	}
	for at := from; at < to; at += pieceBytes {
		v.words(min(at, to-pieceBytes)) // the last piece may overlap the one before
	}
	if t.hasFifthBits {
		v.regroupFifthBits(v.tile.Offset(from * tileRows))
	}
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

func (v interleaver) words(offset int) {
	for half := range v.vectorsPerLine() {
		for i, column := range v.transpose(8*half, offset, 4, v.VPUNPCKLDQ, v.VPUNPCKHDQ) {
			v.VMOVUPS(column, v.vectorOf(v.tile.Offset(offset*tileRows+i*lineBytes), half))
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
