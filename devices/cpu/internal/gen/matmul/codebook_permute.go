package main

import (
	"math/bits"

	op "github.com/mmcloughlin/avo/operand"

	"github.com/weft/weft/devices/cpu/internal/gen/layout"
)

// permuter decodes with AVX-512 VBMI, which looks up 64 entries at once, a byte of each.
type permuter struct {
	bookReader
	levels, codeMask op.Op
	// held has the controls of fields that every span uses, by their first bit and their distance.
	held map[[2]int]op.Op
	use  func(step int, values op.Op)
}

// chunkLen is the entries that one instruction reaches.
const chunkLen = 2 * lineBytes

func permuteSpans(d bookReader, levelsAt int) spanDecoder {
	width := 16 / d.entryLen // of a code in the planes
	p := permuter{bookReader: d, levels: d.load(d.book.Offset(levelsAt)), codeMask: d.load(d.constant(byte(min(1<<width-1, 7)))), held: map[[2]int]op.Op{}}
	for first := 0; first < 32; first += 4 * width {
		p.held[[2]int{first, width}] = p.control(first, width)
	}
	for first := -layout.BookSignBit; first < 32-layout.BookSignBit; first += 2 * stepLen {
		p.held[[2]int{first, 1}] = p.control(first, 1)
	}
	return func(span int, use func(int, op.Op)) {
		p.use = use
		p.span(span)
	}
}

func (p permuter) chunk(plane, n int) op.Mem {
	return p.book.Offset(layout.BookPlanesAt + plane*layout.BookEntries + n*chunkLen)
}

func (p permuter) control(first, apart int) op.Op {
	if held := p.held[[2]int{first, apart}]; held != nil {
		return held
	}
	return p.load(p.table(func(i int) int { return (i/4%2*32 + first + i%4*apart) & 63 }))
}

// fields fills byte i of each lane with its bits from first + i·apart on.
func (p permuter) fields(x op.Op, first, apart int) op.Op {
	return p.do(p.VPMULTISHIFTQB, x, p.control(first, apart))
}

// merge takes the bits of mask from x, and the others from y. It overwrites y.
func (p permuter) merge(mask, x, y op.Op) op.Op {
	p.VPTERNLOGD(op.U8(0xd8), mask, x, y)
	return y
}

func (p permuter) span(span int) {
	if p.signs == signsWithEntry {
		low, high := p.everyOtherByte(span, 0), p.everyOtherByte(span, 1)
		p.eights(p.lookUp(low, p.and(high, 1)), p.withParity(p.do(p.VPSRLW, op.U8(1), high)))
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
			p.eights(planes, signs)
		} else {
			p.fours(4*n, planes, signs)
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
	for chunk := range 2 << p.highBits {
		within := halves[chunk%2]
		if high != nil {
			within = p.K()
			p.VPCMPEQB(p.constant(byte(chunk/2)), high, halves[chunk%2], within)
		}
		for plane, found := range planes {
			p.VPERMI2B(p.chunk(plane, chunk).Offset(lineBytes), p.load(p.chunk(plane, chunk)), within, found)
		}
	}
	return planes
}

// eights decodes a span whose entries have four codes of two bits in each plane.
func (p permuter) eights(planes [2]op.Op, signs op.Op) {
	for entry := range 4 {
		p.twoSteps(2*entry, signs, func(n int) op.Op { return p.fields(planes[n], entry*8, 2) })
	}
}

// fours decodes four steps whose entries have two codes of four bits in each plane.
func (p permuter) fours(first int, planes [2]op.Op, signs op.Op) {
	whole := [2]op.Op{
		p.merge(p.constant16(0x00ff), planes[0], p.do(p.VPSLLW, op.U8(8), planes[1])),
		p.merge(p.constant16(0xff00), planes[1], p.do(p.VPSRLW, op.U8(8), planes[0])),
	}
	for pair := range 2 {
		p.twoSteps(first+2*pair, signs, func(n int) op.Op { return p.fields(whole[n], pair*16, 4) })
	}
}

// twoSteps gives their codes their signs. Those of the second lie a nibble above those of the first.
func (p permuter) twoSteps(first int, signs op.Op, codes func(n int) op.Op) {
	both := p.fields(signs, stepLen*first-layout.BookSignBit, 1)
	for n, own := range []op.Op{both, p.do(p.VPSRLW, op.U8(4), both)} {
		p.use(first+n, p.do(p.VPERMB, p.levels, p.merge(p.codeMask, codes(n), own)))
	}
}
