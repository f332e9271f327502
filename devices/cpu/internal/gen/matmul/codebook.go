package main

import (
	"fmt"

	op "github.com/mmcloughlin/avo/operand"

	"github.com/weft/weft/devices/cpu/internal/gen/layout"
)

// The IQ2 and IQ3 types have decoders in place of kernels. One turns packed blocks into
// the form Unpacked256, which that form's kernels multiply from the L1 cache. A packed block
// keeps ggml's order, which package quant describes.

// signCoding is how a type stores which values are negative.
type signCoding int

const (
	// signsWithScale is a word for each span: seven bits for each eight values, and the span's scale.
	signsWithScale signCoding = iota
	// signsWithEntry is seven bits above the nine of each entry.
	signsWithEntry
	// signBytes is a bit for each value.
	signBytes
)

// bookType says where the fields of a block begin, and how far apart those of its spans are.
type bookType struct {
	name         string
	bytes        int
	entryLen     int    // values in an entry
	highBits     int    // of an entry's number, beyond eight
	scaleFactor  uint32 // the bits of an F32
	signs        signCoding
	entriesApart int
	signsAt      int
	signsApart   int
	highAt       int // a byte for each span
	groupsAt     int // nibbles, unless the signs have the scales
}

const one, quarter, eighth = 0x3f800000, 0x3e800000, 0x3e000000

var bookTypes = []bookType{
	{name: "IQ2_XXS", bytes: 66, entryLen: 8, scaleFactor: eighth, entriesApart: 8, signsAt: 6, signsApart: 8},
	{name: "IQ2_XS", bytes: 74, entryLen: 8, highBits: 1, scaleFactor: eighth, signs: signsWithEntry, entriesApart: 8, groupsAt: 66},
	{name: "IQ2_S", bytes: 82, entryLen: 8, highBits: 2, scaleFactor: eighth, signs: signBytes, entriesApart: 4, signsAt: 34, signsApart: 4, highAt: 66, groupsAt: 74},
	{name: "IQ3_XXS", bytes: 98, entryLen: 4, scaleFactor: quarter, entriesApart: 8, signsAt: 66, signsApart: 4},
	{name: "IQ3_S", bytes: 110, entryLen: 4, highBits: 1, scaleFactor: one, signs: signBytes, entriesApart: 8, signsAt: 74, signsApart: 4, highAt: 66, groupsAt: 106},
}

// The lines of a block of Unpacked256.
const (
	groupsLine    = 1
	valuesLine    = 5
	unpackedLines = valuesLine + 8*stepsPerSpan
)

// bookDecoder emits a decoder. w and out are at one vector's worth of rows of a block.
type bookDecoder struct {
	*assembler
	bookType
	w, out, book op.Mem
}

// bookDecoders emits every type's decoder, and returns their table. spans returns what emits a span.
func (a *assembler) bookDecoders(spans func(bookDecoder) func(span int)) string {
	table := fmt.Sprintf("\nvar decoders%s = [256]*tileDecoder{\n", a.suffix)
	for _, t := range bookTypes {
		name := a.begin(a.routineName("decode", t.name, 0), "func(tile, w, book *byte, blocks, ahead int)")
		d := bookDecoder{a, t, a.pointer("w"), a.pointer("tile"), a.pointer("book")}
		d.blocks(spans(d))
		a.end()
		table += fmt.Sprintf("%s: {interleave: %s, decode: %s},\n", layout.TypeConstant(t.name), interleaveName(t.name), name)
	}
	return table + "}\n"
}

func (d bookDecoder) blocks(span func(n int)) {
	ahead := d.argument("ahead")
	d.repeat(d.argument("blocks"), func() {
		for v := range d.vectorsPerLine() {
			scale := d.do(d.VCVTPH2PS, d.w.Offset(v*d.vectorBytes/2))
			d.move(d.do(d.VMULPS, d.constant32(d.scaleFactor), scale), d.vectorOf(d.out, v))
		}
		vectors := d.GP64()
		d.MOVQ(op.I32(d.vectorsPerLine()), vectors)
		d.repeat(vectors, func() {
			lines := (d.bytes*tileRows + lineBytes - 1) / lineBytes
			for n := range 8 {
				for line := n * lines / 8; line < (n+1)*lines/8; line++ {
					d.PREFETCHT0(d.w.Offset(line*lineBytes).Idx(ahead, 1))
				}
				if span(n); n%2 == 0 {
					d.storeGroups(n / 2)
				}
			}
			d.advance(d.w, d.vectorBytes)
			d.advance(d.out, d.vectorBytes)
		})
		d.advance(d.w, d.bytes*tileRows-lineBytes)
		d.advance(d.out, (unpackedLines-1)*lineBytes)
	})
}

// word is the four bytes of each row that are at offset in a block.
func (d bookDecoder) word(offset int) op.Mem { return d.w.Offset(offset * tileRows) }

// entryWord is the nth word of a span's entries.
func (d bookDecoder) entryWord(span, n int) op.Mem { return d.word(2 + span*d.entriesApart + 4*n) }
func (d bookDecoder) signWord(span int) op.Mem     { return d.word(d.signsAt + span*d.signsApart) }

// highWord holds a span's high bits, from the bit that it returns.
func (d bookDecoder) highWord(span int) (op.Mem, int) {
	return d.word(d.highAt + span/4*4), span % 4 * 8
}

func (d bookDecoder) storeStep(span, step int, values op.Op) {
	d.move(values, d.out.Offset((valuesLine+span*stepsPerSpan+step)*lineBytes))
}

// storeGroups stores the scales of the nth four groups. A stored s stands for 2s+1.
func (d bookDecoder) storeGroups(n int) {
	var low, high op.Op // bytes whose low, or high, nibbles are the scales
	switch b := byte(n); {
	case d.signs == signsWithScale:
		high = d.or(d.pick(d.load(d.signWord(2*n)), 3, 3, zeroByte, zeroByte), d.pick(d.load(d.signWord(2*n+1)), zeroByte, zeroByte, 3, 3))
	case d.entryLen == 4:
		word := d.load(d.word(d.groupsAt))
		low, high = d.pick(word, b, b, zeroByte, zeroByte), d.pick(word, zeroByte, zeroByte, b, b)
	default:
		word, b := d.load(d.word(d.groupsAt+n/2*4)), b%2*2
		low, high = d.pick(word, b, zeroByte, b+1, zeroByte), d.pick(word, zeroByte, b, zeroByte, b+1)
	}
	doubled := d.field(high, -3, 0x1e)
	if low != nil {
		doubled = d.or(doubled, d.field(low, 1, 0x1e))
	}
	d.move(d.or(doubled, d.constant(1)), d.out.Offset((groupsLine+n)*lineBytes))
}

// table is a vector in memory whose byte i is value(i).
func (a *assembler) table(value func(i int) int) op.Mem {
	pattern := make([]byte, a.vectorBytes)
	for i := range pattern {
		pattern[i] = byte(value(i))
	}
	return a.constant(pattern...)
}
