package main

import (
	"math/bits"

	op "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// source is where a kernel gets a tile's weights. In each method, v picks the
// vector of a line.
type source interface {
	// eachSpan runs body over the spans of a block, in a loop if it has several
	// parts, and then calls endPart with the number of spans in a part.
	eachSpan(body func(span int), endPart func(spans int))
	values(span int, r run, step, v int) op.Op
	groupScale(span, group, v int) op.Op
	// These are read after the spans.
	scale(v int) op.Op
	shift(v int) op.Op
	minPairs(v int) []op.Op
	nextBlock()
}

// prefetchDistance is how far ahead of the block in hand packed weights are
// requested. Going further ahead is slower than leaving it to the hardware.
const prefetchDistance = 768

// packed reads weights as they are stored, and unpacks them in registers.
type packed struct {
	*assembler
	blockType
	block  op.Mem
	groups op.Mem       // working memory for a block's group scales, a line each
	part   reg.Register // the offset in groups of the current part
	ahead  op.Mem
	// The lines of the current part that are still to be prefetched, as offsets.
	prefetches []int
	group      op.Op // see firstGroup
}

func (a *assembler) newPacked(t blockType, block, groups op.Mem) *packed {
	a.holdMasks(t.masks)
	p := &packed{assembler: a, blockType: t, block: block, groups: groups, ahead: op.Mem{Base: a.GP64()}}
	distance := prefetchDistance
	if t.scaleAt > 0 {
		distance += t.bytes * tileRows // the block is read from its end, so it must all be there
	}
	a.LEAQ(block.Offset(distance), p.ahead.Base)
	return p
}

// fields addresses one vector's worth of rows in a packed block.
type fields struct {
	*packed
	v int
}

// at is the four bytes of each row that ggml keeps at offset.
func (f fields) at(offset int) op.Mem { return f.vectorOf(f.block.Offset(offset*tileRows), f.v) }

// inPart is like at, for a field that moves on by stride with each part.
func (f fields) inPart(offset, stride int) op.Mem {
	return f.at(offset).Idx(f.part, uint8(stride*tileRows/f.partGroupBytes()))
}

// firstGroup is the index of the part's first group, as a shift count.
func (f fields) firstGroup() op.Op {
	if f.group == nil {
		f.group = f.XMM()
		f.VMOVQ(f.part, f.group)
		f.VPSRLQ(op.U8(bits.TrailingZeros(lineBytes)), f.group, f.group)
	}
	return f.group
}

func (p *packed) partGroupBytes() int { return p.spansPerPart * p.groupsPerSpan * lineBytes }

func (p *packed) eachSpan(body func(int), endPart func(int)) {
	parts := p.spans() / p.spansPerPart
	partBytes := p.bytes * tileRows / parts
	if p.groupScales != nil {
		p.spreadGroupScales()
		p.part = p.GP64()
		p.XORQ(p.part, p.part)
		p.Label("part")
	}
	for at := 0; at < partBytes; at += lineBytes {
		p.prefetches = append(p.prefetches, at)
	}
	for span := range p.spansPerPart {
		body(span)
	}
	for len(p.prefetches) > 0 {
		p.prefetch()
	}
	endPart(p.spansPerPart)
	p.advance(p.ahead, partBytes)
	if p.groupScales != nil {
		p.ADDQ(op.I32(p.partGroupBytes()), p.part)
		p.CMPQ(p.part, op.I32(parts*p.partGroupBytes()))
		p.JNE(op.LabelRef("part"))
	}
}

func (p *packed) prefetch() {
	p.PREFETCHT0(p.ahead.Offset(p.prefetches[0]))
	p.prefetches = p.prefetches[1:]
}

// spreadGroupScales extends each group's scale to the width of the sums that it multiplies.
func (p *packed) spreadGroupScales() {
	extend, by := p.VPSRAW, op.U8(8)
	if p.dotProduct {
		extend, by = p.VPSRAD, 24
	}
	for v := range p.vectorsPerLine() {
		for i, four := range p.groupScales(fields{p, v}) {
			four = p.load(four)
			for b := range byte(4) {
				line := p.groups.Offset((4*i + int(b)) * lineBytes)
				p.VMOVUPS(p.do(extend, by, p.pick(four, b, b, b, b)), p.vectorOf(line, v))
			}
		}
	}
}

func (p *packed) values(span int, r run, step, v int) op.Op {
	if v == 0 && len(p.prefetches) > 0 {
		p.prefetch()
	}
	return p.blockType.values(fields{p, v}, span*stepsPerSpan+step, r.plane)
}

func (p *packed) groupScale(span, group, v int) op.Op {
	return p.vectorOf(p.groups.Offset((span*p.groupsPerSpan+group)*lineBytes), v).Idx(p.part, 1)
}

func (p *packed) half(offset, v int) op.Op {
	return p.do(p.VCVTPH2PS, p.block.Offset(offset*tileRows+v*p.vectorBytes/2))
}

func (p *packed) scale(v int) op.Op { return p.half(p.scaleAt, v) }
func (p *packed) shift(v int) op.Op { return p.half(p.scaleAt+2, v) }
func (p *packed) nextBlock()        { p.advance(p.block, p.bytes*tileRows) }

// minPairs is the groups' minimums as 16-bit numbers, two groups to a vector.
func (p *packed) minPairs(v int) []op.Op {
	var pairs []op.Op
	for _, four := range p.groupMins(fields{p, v}) {
		pairs = append(pairs, p.pick(four, 0, zeroByte, 1, zeroByte), p.pick(four, 2, zeroByte, 3, zeroByte))
	}
	return pairs
}

// panel reads weights that were unpacked beforehand, once for many activations.
// A span is a line for each group scale and for each step of each run. After a
// block's spans come lines for the scale, the shift and the pairs of minimums.
type panel struct {
	*assembler
	blockType
	at op.Mem
}

func (p *panel) line(n, v int) op.Mem { return p.vectorOf(p.at.Offset(n*lineBytes), v) }

// linesBefore counts the lines of a span that precede a run, or all of them.
func (p *panel) linesBefore(stop *run) int {
	lines := p.groupsPerSpan
	for _, r := range p.runsOn(p.isa) {
		if stop != nil && r == *stop {
			break
		}
		lines += r.steps
	}
	return lines
}

func (p *panel) spanBytes() int { return p.linesBefore(nil) * lineBytes }

func (p *panel) trailerBytes() int {
	switch {
	case p.groupMins != nil:
		return (2 + p.spans()/2) * lineBytes
	case p.hasShift:
		return 2 * lineBytes
	}
	return lineBytes
}

func (p *panel) eachSpan(body func(int), endPart func(int)) {
	one := func() {
		body(0)
		endPart(1)
		p.advance(p.at, p.spanBytes())
	}
	if p.spans() == 1 {
		one()
		return
	}
	count := p.GP64()
	p.MOVQ(op.I32(p.spans()), count)
	p.repeat("span", count, one)
}

func (p *panel) values(_ int, r run, step, v int) op.Op {
	return p.line(p.linesBefore(&r)+step-r.first, v)
}

func (p *panel) groupScale(_, group, v int) op.Op { return p.line(group, v) }
func (p *panel) scale(v int) op.Op                { return p.line(0, v) }
func (p *panel) shift(v int) op.Op                { return p.line(1, v) }
func (p *panel) nextBlock()                       { p.advance(p.at, p.trailerBytes()) }

func (p *panel) minPairs(v int) []op.Op {
	pairs := make([]op.Op, p.spans()/2)
	for i := range pairs {
		pairs[i] = p.line(2+i, v)
	}
	return pairs
}

const expandSignature = "func(panel, w, work *byte, blocks int)"

// expand emits the function that turns packed blocks into a panel.
func (a *assembler) expand(name string, t blockType) string {
	a.begin(name, expandSignature)
	to := &panel{a, t, a.pointer("panel")}
	from := a.newPacked(t, a.pointer("w"), a.pointer("work"))
	a.repeat("block", a.argument("blocks"), func() {
		from.eachSpan(func(span int) { to.storeSpan(from, span) }, func(int) {})
		for v := range a.vectorsPerLine() {
			a.VMOVUPS(from.scale(v), to.scale(v))
			if t.hasShift {
				a.VMOVUPS(from.shift(v), to.shift(v))
			}
			if t.groupMins != nil {
				for i, pair := range from.minPairs(v) {
					a.VMOVUPS(pair, to.minPairs(v)[i])
				}
			}
		}
		from.nextBlock()
		to.nextBlock()
	})
	a.end()
	return name
}

func (p *panel) storeSpan(from source, span int) {
	for group := range p.groupsPerSpan {
		for v := range p.vectorsPerLine() {
			p.VMOVUPS(p.load(from.groupScale(span, group, v)), p.groupScale(0, group, v))
		}
	}
	for _, r := range p.runsOn(p.isa) {
		for step := r.first; step < r.first+r.steps; step++ {
			for v := range p.vectorsPerLine() {
				p.VMOVUPS(from.values(span, r, step, v), p.values(0, r, step, v))
			}
		}
	}
	p.advance(p.at, p.spanBytes())
}
