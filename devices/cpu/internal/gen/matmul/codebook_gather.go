package main

import (
	"math/bits"

	op "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/weft/weft/devices/cpu/internal/gen/layout"
)

// gatherSpans decodes with AVX2, which reads each entry from memory.
func gatherSpans(d bookReader, levelsAt int) spanDecoder {
	levels := d.load(d.book.Offset(levelsAt))
	return func(span int, use func(int, op.Op)) {
		signs := d.signLine(span)
		for entry := range spanLen / d.entryLen {
			found, all := d.zero(), d.vector()
			d.VPCMPEQD(found, found, all)
			d.VPGATHERDD(all, op.Mem{Base: d.book.Base, Disp: layout.BookWordsAt, Index: d.entryNumber(span, entry), Scale: 4}, found)
			if d.entryLen == stepLen {
				use(entry, d.negate(found, signs, entry))
				continue
			}
			for half := range 2 {
				use(2*entry+half, d.negate(d.do(d.VPSHUFB, d.nibble(found, half), levels), signs, 2*entry+half))
			}
		}
	}
}

// bitsOf shifts each word of x left, or right if by is negative, and masks it.
func (a *assembler) bitsOf(x op.Op, by int, mask uint32) op.Op {
	switch {
	case by > 0:
		x = a.do(a.VPSLLD, op.U8(by), a.load(x))
	case by < 0:
		x = a.do(a.VPSRLD, op.U8(-by), a.load(x))
	}
	return a.bitwise(a.VPAND, a.VPANDD, x, a.constant32(mask))
}

func (d bookReader) entryNumber(span, entry int) reg.Register {
	if d.signs == signsWithEntry {
		return d.bitsOf(d.entryWord(span, entry/2), -16*(entry%2), 0x1ff).(reg.Register)
	}
	number := d.pick(d.load(d.entryWord(span, entry/4)), byte(entry%4), zeroByte, zeroByte, zeroByte)
	if d.highBits > 0 {
		word, bit := d.highWord(span)
		number = d.or(number, d.bitsOf(word, 8-bit-entry*d.highBits, (1<<d.highBits-1)<<8))
	}
	return number.(reg.Register)
}

// signLine has a bit for each of a span's values.
func (d bookReader) signLine(span int) op.Op {
	var seven op.Op
	switch d.signs {
	case signBytes:
		return d.load(d.signWord(span))
	case signsWithEntry:
		first, second := d.load(d.entryWord(span, 0)), d.load(d.entryWord(span, 1))
		seven = d.field(d.or(d.pick(first, 1, 3, zeroByte, zeroByte), d.pick(second, zeroByte, zeroByte, 1, 3)), -1, 0x7f)
	case signsWithScale:
		word := d.load(d.signWord(span))
		seven = d.bitsOf(word, 0, 0x7f)
		for b := 1; b < 4; b++ {
			seven = d.or(seven, d.bitsOf(word, b, 0x7f<<(8*b)))
		}
	}
	// The eighth bit makes the number of negative values even.
	folded := d.and(d.bitwise(d.VPXOR, d.VPXORD, seven, d.do(d.VPSRLW, op.U8(4), seven)), 0x0f)
	parity := d.table(func(i int) int { return bits.OnesCount(uint(i%16)) << 7 })
	return d.or(seven, d.do(d.VPSHUFB, folded, d.load(parity)))
}

func (d bookReader) negate(magnitudes, signs op.Op, step int) op.Op {
	b, first := byte(step/2), byte(1)<<(step%2*4)
	own := d.constant(first, first<<1, first<<2, first<<3)
	negative := d.do(d.VPCMPEQB, own, d.bitwise(d.VPAND, d.VPANDD, d.pick(signs, b, b, b, b), own))
	return d.do(d.VPSUBB, negative, d.bitwise(d.VPXOR, d.VPXORD, magnitudes, negative))
}
