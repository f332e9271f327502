package main

import (
	"math/bits"

	op "github.com/mmcloughlin/avo/operand"

	"github.com/weft/weft/devices/cpu/internal/gen/layout"
)

// permuter decodes with AVX-512 VBMI, which looks up 64 entries at once, a byte of each.
type permuter struct {
	bookDecoder
	levels op.Op
	// firstHalves holds the first vector of each chunk of each plane.
	firstHalves [2][]op.Op
}

// chunkLen is the entries that one instruction reaches.
const chunkLen = 2 * lineBytes

func permuteSpans(d bookDecoder) func(span int) {
	p := permuter{bookDecoder: d, levels: d.load(d.book.Offset(layout.BookLevelsAt))}
	for plane := range p.firstHalves {
		for chunk := range 2 << d.highBits {
			p.firstHalves[plane] = append(p.firstHalves[plane], d.load(p.chunk(plane, chunk)))
		}
	}
	return p.span
}

func (p permuter) chunk(plane, n int) op.Mem {
	return p.book.Offset(layout.BookPlanesAt + plane*layout.BookEntries + n*chunkLen)
}

// fields fills byte i of each lane with its bits from first + i·apart on.
func (p permuter) fields(x op.Op, first, apart int) op.Op {
	return p.do(p.VPMULTISHIFTQB, x, p.load(p.table(func(i int) int { return (i/4%2*32 + first + i%4*apart) & 63 })))
}

// merge takes the bits of mask from x, and the others from y. It overwrites y.
func (p permuter) merge(mask op.Mem, x, y op.Op) op.Op {
	p.VPTERNLOGD(op.U8(0xd8), mask, x, y)
	return y
}

func (p permuter) span(span int) {
	if p.signs == signsWithEntry {
		low, high := p.everyOtherByte(span, 0), p.everyOtherByte(span, 1)
		p.storeEights(span, p.lookUp(low, p.and(high, 1)), p.withParity(p.do(p.VPSRLW, op.U8(1), high)))
		return
	}
	var signs op.Op = p.signWord(span)
	if p.signs == signsWithScale {
		signs = p.withParity(p.fields(signs, 0, 7))
	}
	signs = p.load(signs)
	for n := range 8 / p.entryLen {
		var high op.Op
		if word, bit := p.highWord(span); p.highBits > 0 {
			high = p.and(p.fields(word, bit+4*n, p.highBits), 1<<p.highBits-1)
		}
		if planes := p.lookUp(p.load(p.entryWord(span, n)), high); p.entryLen == 8 {
			p.storeEights(span, planes, signs)
		} else {
			p.storeFours(span, 4*n, planes, signs)
		}
	}
}

// everyOtherByte is the low or the high bytes of a span's four 16-bit fields.
func (p permuter) everyOtherByte(span, which int) op.Op {
	found := p.load(p.table(func(i int) int { return i%4/2*lineBytes + i/4*4 + i%2*2 + which }))
	p.VPERMI2B(p.entryWord(span, 1), p.load(p.entryWord(span, 0)), found)
	return found
}

// withParity sets the eighth bit of each byte, so that the number of negative values is even.
func (p permuter) withParity(seven op.Op) op.Op {
	half := func(first int) op.Mem {
		return p.table(func(i int) int { return first + i | bits.OnesCount(uint(first+i))<<7 })
	}
	p.VPERMI2B(half(lineBytes), p.load(half(0)), seven)
	return seven
}

// lookUp returns the two bytes of each entry. A byte holds its index until its chunk's turn.
func (p permuter) lookUp(low, high op.Op) (planes [2]op.Op) {
	halves := [2]op.Op{p.K(), p.K()}
	p.VPMOVB2M(low, halves[1])
	p.KNOTQ(halves[1], halves[0])
	planes = [2]op.Op{low, p.do(p.VMOVUPS, low)}
	for chunk := range p.firstHalves[0] {
		within := halves[chunk%2]
		if high != nil {
			within = p.K()
			p.VPCMPEQB(p.constant(byte(chunk/2)), high, halves[chunk%2], within)
		}
		for plane, found := range planes {
			p.VPERMI2B(p.chunk(plane, chunk).Offset(lineBytes), p.firstHalves[plane][chunk], within, found)
		}
	}
	return planes
}

// storeEights stores a span whose entries have four codes of two bits in each plane.
func (p permuter) storeEights(span int, planes [2]op.Op, signs op.Op) {
	for step := range stepsPerSpan {
		p.storeCodes(span, step, p.fields(planes[step%2], step/2*8, 2), 0x03, signs)
	}
}

// storeFours stores four steps whose entries have two codes of four bits in each plane.
func (p permuter) storeFours(span, first int, planes [2]op.Op, signs op.Op) {
	whole := [2]op.Op{
		p.merge(p.constant16(0x00ff), planes[0], p.do(p.VPSLLW, op.U8(8), planes[1])),
		p.merge(p.constant16(0xff00), planes[1], p.do(p.VPSRLW, op.U8(8), planes[0])),
	}
	for n := range 4 {
		p.storeCodes(span, first+n, p.fields(whole[n%2], n/2*16, 4), 0x07, signs)
	}
}

func (p permuter) storeCodes(span, step int, codes op.Op, mask byte, signs op.Op) {
	index := p.merge(p.constant(mask), codes, p.fields(signs, stepLen*step-layout.BookSignBit, 1))
	p.storeStep(span, step, p.do(p.VPERMB, p.levels, index))
}
