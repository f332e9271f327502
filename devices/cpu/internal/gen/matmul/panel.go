package main

import (
	"slices"

	op "github.com/mmcloughlin/avo/operand"
)

// panel reads weights that were unpacked beforehand, once for many activations.
// A span is a line for each group scale and for each step. After a block's spans
// come lines for the scale, the shift and the pairs of minimums.
type panel struct {
	*assembler
	blockType
	at op.Mem
}

// pairApart is the distance between the two panels of a pair. It has a twin in package matmul.
const pairApart = 20<<10 + lineBytes

func (p *panel) line(n, v int) op.Mem {
	if p.paired {
		return p.at.Offset(n*lineBytes + v*pairApart)
	}
	return p.vectorOf(p.at.Offset(n*lineBytes), v)
}

func (p *panel) spanLines() int  { return p.groupsPerSpan + stepsPerSpan }
func (p *panel) blockBytes() int { return (p.spans*p.spanLines() + p.trailerLines()) * lineBytes }

func (p *panel) trailerLines() int {
	if p.hasShift() {
		return 2 + p.minPairs()
	}
	return 1
}

func (p *panel) block(start func(), span func(int), passed func(int), finish func()) {
	start()
	if p.spans == 1 {
		span(0)
		p.passSpans(1)
	} else {
		count := p.GP64()
		p.MOVQ(op.I32(p.spans), count)
		p.repeat(count, func() {
			span(0)
			passed(1)
			p.passSpans(1)
		})
	}
	finish()
	p.advance(p.at, p.trailerLines()*lineBytes)
}

func (p *panel) passSpans(n int) { p.advance(p.at, n*p.spanLines()*lineBytes) }

// order lists the steps as the kernels take them.
func (p *panel) order() (steps []int) {
	for _, r := range p.runsOn(p.isa) {
		steps = append(steps, r.steps...)
	}
	return steps
}

func (p *panel) values(_, step, v int) op.Op {
	return p.line(p.groupsPerSpan+slices.Index(p.order(), step), v)
}

func (p *panel) groupScale(_, group, v int) op.Op { return p.line(group, v) }
func (p *panel) scale(v int) op.Op                { return p.line(0, v) }
func (p *panel) shift(v int) op.Op                { return p.line(1, v) }

func (p *panel) mins(v int) []op.Op {
	pairs := make([]op.Op, p.minPairs())
	for i := range pairs {
		pairs[i] = p.line(2+i, v)
	}
	return pairs
}

const expandSignature = "func(panel, w, work *byte, blocks int)"

// openExpand starts a function that reads one tile and has no activations.
func (a *assembler) openExpand(typeName string) (name string, f *frame) {
	name = a.begin(a.routineName("expand", typeName, 0), expandSignature)
	w := a.pointer("w")
	return name, &frame{assembler: a, w: w, firstW: w, work: a.pointer("work")}
}

// expand emits the function that turns packed blocks into a panel.
func (a *assembler) expand(t blockType) string {
	name, f := a.openExpand(t.name)
	from, to := newPacked(f, t, true), &panel{a, t, a.pointer("panel")}
	a.repeat(a.argument("blocks"), func() {
		from.block(func() {}, func(span int) { to.storeSpan(from, span) }, func(int) {}, func() { to.storeTrailer(from) })
	})
	a.end()
	return name
}

func (p *panel) storeSpan(from source, span int) {
	for v := range p.vectorsPerLine() {
		for group := range p.groupsPerSpan {
			p.move(from.groupScale(span, group, v), p.groupScale(0, group, v))
		}
	}
	for _, step := range p.order() {
		for v := range p.vectorsPerLine() {
			p.move(from.values(span, step, v), p.values(0, step, v))
		}
	}
	p.passSpans(1)
}

func (p *panel) storeTrailer(from source) {
	for v := range p.vectorsPerLine() {
		p.move(from.scale(v), p.scale(v))
		if p.hasShift() {
			p.move(from.shift(v), p.shift(v))
		}
		if p.groupMins != nil {
			for i, pair := range from.mins(v) {
				p.move(pair, p.mins(v)[i])
			}
		}
	}
	p.advance(p.at, p.trailerLines()*lineBytes)
}
