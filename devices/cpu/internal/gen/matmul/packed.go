package main

import (
	op "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// packed reads weights as they are stored, and unpacks them in registers.
type packed struct {
	*frame
	blockType
	passedBytes int          // of each row of the block, where w is now
	groups      op.Mem       // working memory for a block's group scales, a line each
	part        reg.Register // the offset in groups of the current turn
	// lines are those that steps have loaded, if there is room to keep them.
	lines map[op.Mem]op.Op
}

func newPacked(f *frame, t blockType, keepLines bool) *packed {
	p := &packed{frame: f, blockType: t, groups: f.reserve(t.spans * t.groupsPerSpan * lineBytes)}
	if keepLines {
		p.lines = map[op.Mem]op.Op{}
	}
	if m := t.pieces(0)[0].Mask; m != 0xff && (!t.signed || keepLines) {
		f.masks = map[byte]op.Op{m: f.load(f.constant(m))}
	}
	return p
}

// fields addresses one vector's worth of rows in a packed block.
type fields struct {
	*packed
	v int
}

// narrowAt is the size bytes of each row that are at offset in a block.
func (f fields) narrowAt(offset, size int) op.Mem {
	return f.w.Offset((offset-f.passedBytes)*tileRows + f.v*f.vectorBytes*size/4)
}

func (f fields) at(offset int) op.Mem { return f.narrowAt(offset, 4) }

// turnBytes is the least that a tile reads in a turn. Long turns leave memory idle.
const turnBytes = 256

func (p *packed) block(start func(), span func(int), passed func(int), finish func()) {
	p.passedBytes = 0
	if p.spans == 1 {
		p.eachTile(func() {
			p.prefetch(p.bytes() * tileRows)
			start()
			span(0)
			finish()
		})
		p.pass(p.bytes())
		return
	}
	p.eachTile(func() {
		p.prefetch(p.headerBytes() * tileRows)
		p.spreadGroupScales()
		start()
	})
	p.pass(p.headerBytes())
	p.eachPart(span, passed)
	p.passedBytes = p.bytes()
	p.eachTile(finish)
}

func (p *packed) eachPart(span func(int), passed func(int)) {
	spans := 1
	if p.spanBytes()*tileRows < turnBytes && len(p.x) <= 2 {
		spans = 2
	}
	p.part = p.GP64()
	p.XORQ(p.part, p.part)
	label := p.newLabel("part")
	p.eachTile(func() {
		p.prefetch(spans * p.spanBytes() * tileRows)
		for n := range spans {
			span(n)
		}
	})
	p.pass(spans * p.spanBytes())
	passed(spans)
	p.ADDQ(op.I32(spans*p.groupsPerSpan*lineBytes), p.part)
	p.CMPQ(p.part, op.I32(p.spans*p.groupsPerSpan*lineBytes))
	p.JNE(label)
}

func (p *packed) pass(bytes int) {
	p.advance(p.firstW, bytes*tileRows)
	p.passedBytes += bytes
}

// spreadGroupScales extends each group's scale to the width of the sums that it multiplies.
func (p *packed) spreadGroupScales() {
	for v := range p.vectorsPerLine() {
		for i, four := range p.groupScales(fields{p, v}) {
			four = p.load(four)
			for b := range byte(4) {
				p.VMOVUPS(p.spread(four, b), p.vectorOf(p.groups.Offset((4*i+int(b))*lineBytes), v))
			}
		}
	}
}

func (p *packed) spread(four op.Op, b byte) op.Op {
	switch {
	case p.unsignedScales && p.dotProduct:
		return p.pick(four, b, zeroByte, zeroByte, zeroByte)
	case p.unsignedScales:
		return p.pick(four, b, zeroByte, b, zeroByte)
	case p.dotProduct:
		return p.do(p.VPSRAD, op.U8(24), p.pick(four, b, b, b, b))
	}
	return p.do(p.VPSRAW, op.U8(8), p.pick(four, b, b, b, b))
}

func (p *packed) values(span, step, v int) op.Op {
	x := p.assemble(p.pieces(step), func(word int) op.Op {
		line := fields{p, v}.at(p.headerBytes() + span*p.spanBytes() + 4*word)
		if p.lines == nil || p.bits == 8 {
			return line
		}
		if p.lines[line] == nil {
			p.lines[line] = p.load(line)
		}
		return p.lines[line]
	})
	var offset byte
	if p.signed && p.dotProduct {
		offset = p.midpoint
	}
	switch {
	case p.levels != nil:
		var table []byte
		for _, level := range p.levels {
			table = append(table, byte(level)+offset)
		}
		return p.do(p.VPSHUFB, x, p.load(p.constant(table...)))
	case offset != 0:
		return p.xor(x, offset)
	}
	return x
}

func (p *packed) groupScale(span, group, v int) op.Op {
	return p.vectorOf(p.groups.Offset((span*p.groupsPerSpan+group)*lineBytes), v).Idx(p.part, 1)
}

func (p *packed) scale(v int) op.Op {
	if p.unpacked {
		return fields{p, v}.at(0)
	}
	if p.scaleBytes > 1 {
		return p.do(p.VCVTPH2PS, fields{p, v}.narrowAt(0, 2))
	}
	// The second form wins for exponents of 0 and 1, whose scales are subnormal.
	exponent, one := p.do(p.VPMOVZXBD, fields{p, v}.narrowAt(0, 1)), p.constant32(1)
	return p.do(p.VPMAXSD,
		p.do(p.VPSLLD, op.U8(23), p.do(p.VPSUBD, one, exponent)),
		p.do(p.VPSLLD, op.U8(21), p.do(p.VPADDD, one, exponent)))
}

func (p *packed) shift(v int) op.Op { return p.do(p.VCVTPH2PS, fields{p, v}.narrowAt(2, 2)) }

// mins is the groups' minimums as 16-bit numbers, two groups to a vector.
func (p *packed) mins(v int) []op.Op {
	var pairs []op.Op
	for _, four := range p.groupMins(fields{p, v}) {
		pairs = append(pairs, p.pick(four, 0, zeroByte, 1, zeroByte), p.pick(four, 2, zeroByte, 3, zeroByte))
	}
	return pairs
}
