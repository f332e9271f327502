package main

import (
	"fmt"

	op "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/weft/weft/devices/cpu/internal/gen/layout"
)

// The IQ2 and IQ3 types have decoders, which turn packed blocks into the form Unpacked256
// for that form's kernels. With VBMI, small batches have kernels that decode as they go.
// A packed block keeps ggml's order, which package quant describes.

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

// scalesHalves reports whether each half of a span has a scale of its own.
func (t bookType) scalesHalves() bool { return t.entryLen == 8 && t.signs != signsWithScale }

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

// bookReader reads one vector's worth of rows of a block, at w.
type bookReader struct {
	*assembler
	bookType
	w, book op.Mem
}

// spanDecoder emits what decodes a span, and hands each step's values to use, in order.
type spanDecoder func(span int, use func(step int, values op.Op))

// bookRoutines emits every type's routines, and returns their table.
func (a *assembler) bookRoutines(decoderOf func(r bookReader, levelsAt int) spanDecoder) string {
	table := fmt.Sprintf("\nvar decoders%s = [256]*tileDecoder{\n", a.suffix)
	var bySpans string
	if a.pairRows > 0 {
		form := blockTypes[len(blockTypes)-1]
		form.name, form.runs = form.name+"BySpans", centredSpan
		bySpans = a.pairKernel(form)
	}
	for _, t := range bookTypes {
		name := a.begin(a.routineName("decode", t.name, 0), "func(tile, w, book *byte, blocks, ahead int)")
		r := bookReader{a, t, a.pointer("w"), a.pointer("book")}
		r.decodeBlocks(decoderOf(r, layout.BookLevelsAt))
		table += fmt.Sprintf("%s: {interleave: %s, decode: %s", layout.TypeConstant(t.name), interleaveName(t.name), name)
		if a.dotProduct {
			table += fmt.Sprintf(", one: %s, few: %s", a.bookKernel(t, 1, decoderOf), a.bookKernel(t, len(directRows), decoderOf))
		}
		if bySpans != "" && !t.scalesHalves() {
			table += ", pair: " + bySpans
		}
		table += "},\n"
	}
	return table + "}\n"
}

func (d bookReader) decodeBlocks(decode spanDecoder) {
	out, ahead := d.pointer("tile"), d.argument("ahead")
	d.repeat(d.argument("blocks"), func() {
		for v := range d.vectorsPerLine() {
			d.move(d.scale(v), d.vectorOf(out, v))
		}
		vectors := d.GP64()
		d.MOVQ(op.I32(d.vectorsPerLine()), vectors)
		d.repeat(vectors, func() {
			for span := range 8 {
				d.prefetchShare(span, ahead)
				decode(span, func(step int, values op.Op) {
					d.move(values, out.Offset((valuesLine+span*stepsPerSpan+step)*lineBytes))
				})
				if span%2 == 0 {
					d.move(d.groupScales(span/2), out.Offset((groupsLine+span/2)*lineBytes))
				}
			}
			d.advance(d.w, d.vectorBytes)
			d.advance(out, d.vectorBytes)
		})
		d.advance(d.w, d.bytes*tileRows-lineBytes)
		d.advance(out, (unpackedLines-1)*lineBytes)
	})
	d.end()
}

// bookKernel emits a kernel for up to so many rows of activations. A vector is a whole line.
// The values are raised by 64, which makes them unsigned.
func (a *assembler) bookKernel(t bookType, rows int, decoderOf func(bookReader, int) spanDecoder) string {
	name := a.begin(a.routineName("direct", t.name, rows), "func(w, x, book *byte, out *float32, blocks, rows, xStride, outStride, ahead int, resume bool)")
	f := &frame{assembler: a, sums: a.registerGrid(rows)}
	f.startSums()
	f.findRows(rows)
	r := bookReader{a, t, a.pointer("w"), a.pointer("book")}
	decode, ahead, two := decoderOf(r, layout.BookRaisedLevelsAt), a.argument("ahead"), a.load(a.constant16(2))
	runLen := stepsPerSpan
	if t.scalesHalves() {
		runLen /= 2
	}
	a.repeat(a.argument("blocks"), func() {
		totals := a.newGrid(rows, a.zero)
		var scales op.Op
		for span := range 8 {
			if r.prefetchShare(span, ahead); span%2 == 0 {
				scales = r.groupScales(span / 2)
			}
			var dots grid
			decode(span, func(step int, values op.Op) {
				if step%runLen == 0 {
					dots = a.newGrid(rows, a.zero)
				}
				for row, x := range f.x {
					if x = x.Offset(span * layout.WideSpanBytes); step%4 == 0 {
						a.VPDPWSSD_BCST(x.Offset(layout.WideCentre32At+step), two, dots[row][0])
					}
					a.VPDPBUSD_BCST(x.Offset(step*stepLen), values, dots[row][0])
				}
				if (step+1)%runLen == 0 {
					scale := a.bitsOf(scales, -8*(span%2*2+step/4), 0xff)
					totals.each(func(row, _ int, total op.Op) { a.VPADDD(a.do(a.VPMULLD, scale, dots[row][0]), total, total) })
				}
			})
		}
		scale := r.scale(0)
		for row, x := range f.x {
			both := a.do(a.VMULPS, a.broadcast(x.Offset(8*layout.WideSpanBytes+layout.WideScaleAt)), scale)
			a.addProduct(both, a.do(a.VCVTDQ2PS, totals[row][0]), f.sums[row][0])
		}
		a.advance(r.w, t.bytes*tileRows)
		f.advanceRows(8*layout.WideSpanBytes + layout.WideTrailerBytes)
	})
	f.close()
	return name
}

func (d bookReader) scale(v int) op.Op {
	return d.do(d.VMULPS, d.constant32(d.scaleFactor), d.do(d.VCVTPH2PS, d.w.Offset(v*d.vectorBytes/2)))
}

// prefetchShare requests a span's share of the block that lies ahead.
func (d bookReader) prefetchShare(span int, ahead reg.Register) {
	lines := (d.bytes*tileRows + lineBytes - 1) / lineBytes
	for line := span * lines / 8; line < (span+1)*lines/8; line++ {
		d.PREFETCHT0(d.w.Offset(line*lineBytes).Idx(ahead, 1))
	}
}

// word is the four bytes of each row that are at offset in a block.
func (d bookReader) word(offset int) op.Mem { return d.w.Offset(offset * tileRows) }

// entryWord is the nth word of a span's entries.
func (d bookReader) entryWord(span, n int) op.Mem { return d.word(2 + span*d.entriesApart + 4*n) }
func (d bookReader) signWord(span int) op.Mem     { return d.word(d.signsAt + span*d.signsApart) }

// highWord holds a span's high bits, from the bit that it returns.
func (d bookReader) highWord(span int) (op.Mem, int) {
	return d.word(d.highAt + span/4*4), span % 4 * 8
}

// groupScales is the scales of the nth four groups, as bytes. A stored s stands for 2s+1.
func (d bookReader) groupScales(n int) op.Op {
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
	return d.or(doubled, d.constant(1))
}

// table is a vector in memory whose byte i is value(i).
func (a *assembler) table(value func(i int) int) op.Mem {
	pattern := make([]byte, a.vectorBytes)
	for i := range pattern {
		pattern[i] = byte(value(i))
	}
	return a.constant(pattern...)
}
