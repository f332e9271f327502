package main

import (
	"cmp"
	"math/bits"

	op "github.com/mmcloughlin/avo/operand"

	"github.com/weft/weft/devices/cpu/internal/gen/layout"
)

// blockRoutines emits every function for a quantised type and returns its table entry.
func (a *assembler) blockRoutines(t blockType) entry {
	e := entry{typeName: t.name, panelRows: a.blockPanelRows, directBatch: t.directBatch(a.isa)}
	for _, rows := range directRows {
		e.direct = append(e.direct, a.begin(a.routineName("direct", t.name, rows), directSignature))
		k := a.openBlockKernel(t, rows, true)
		// A line of nibbles is needed for two steps running, and others for longer.
		keepLines := rows == 1 || a.registers > 16 || t.hasWholeValues() && !t.signed
		k.multiply(newPacked(k.frame, t, keepLines))
	}
	e.expand = a.expand(t)

	e.panel = a.begin(a.routineName("panel", t.name, e.panelRows), panelSignature)
	k := a.openBlockKernel(t, e.panelRows, false)
	p := &panel{a, t, k.w}
	k.multiply(p)
	e.panelBlockBytes = p.blockBytes()

	if a.pairRows > 0 {
		e.pair, e.pairRows = a.pairKernel(t), a.pairRows
	}
	return e
}

func (a *assembler) pairKernel(t blockType) string {
	name := a.begin(a.routineName("pair", t.name, a.pairRows), panelSignature)
	a.paired = true
	k := a.openBlockKernel(t, a.pairRows, false)
	k.multiply(&panel{a, t, k.w})
	return name
}

// source is where a kernel gets its weights. In each method, v picks the vector of a line.
type source interface {
	// block has each tile visit one block. For a block of one span, the three
	// functions share a turn. Spans count from the last call of passed.
	block(start func(), span func(n int), passed func(spans int), finish func())
	values(span, step, v int) op.Op
	groupScale(span, group, v int) op.Op
	// These are for finish.
	scale(v int) op.Op
	shift(v int) op.Op
	mins(v int) []op.Op
}

// blockKernel is the skeleton that all quantised types share. One lane is one
// weight row, so nothing is ever summed across a vector.
type blockKernel struct {
	*frame
	blockType
	weights source
	totals  grid // a block's 32-bit sums, if it has several runs
	roomy   bool // there are registers for a second run's sums
}

// temporaries is the number of vector registers kept for masks, weights and products.
const temporaries = 8

func (a *assembler) openBlockKernel(t blockType, rows int, takesTurns bool) *blockKernel {
	cells := rows * a.vectorsPerLine()
	spare := a.registers - temporaries - cells // each run needs a grid of registers too
	if a.paired && t.spans > 1 {               // the totals change more often than the results, so they get the registers
		k := &blockKernel{frame: a.openFrame(rows, 0, false), blockType: t, roomy: true}
		k.totals = a.registerGrid(rows)
		return k
	}
	k := &blockKernel{frame: a.openFrame(rows, spare, takesTurns), blockType: t, roomy: spare >= cells}
	if t.spans > 1 || len(t.runsOn(a.isa)) > 1 {
		k.totals = k.stateGrid(rows)
	}
	return k
}

func (k *blockKernel) multiply(weights source) {
	k.weights = weights
	k.repeat(k.argument("blocks"), func() {
		if k.spans == 1 {
			k.narrowBlock()
		} else {
			k.wideBlock()
		}
	})
	k.close()
}

// narrowBlock multiplies a block of one span.
func (k *blockKernel) narrowBlock() {
	var dots grid
	k.weights.block(func() {}, func(int) { dots = k.sumSpan(0, nil) }, nil, func() { k.finish(dots) })
	k.advanceRows(layout.NarrowBytes)
}

// wideBlock multiplies a block of several spans, whose groups have integer scales.
func (k *blockKernel) wideBlock() {
	k.weights.block(
		func() { k.clear(k.totals) },
		func(span int) { k.keep(k.sumSpan(span, k.totals)) },
		func(spans int) { k.advanceRows(spans * layout.WideSpanBytes) },
		func() { k.finish(k.totals) })
	k.advanceRows(layout.WideTrailerBytes)
}

// keep makes some sums the totals.
func (k *blockKernel) keep(sums grid) grid {
	k.totals.each(func(row, v int, total op.Op) {
		if sums[row][v] != total {
			k.VMOVUPS(sums[row][v], total)
		}
	})
	return k.totals
}

// sumSpan returns the 32-bit sums of a span, added to earlier ones if there are any.
func (k *blockKernel) sumSpan(span int, earlier grid) grid {
	if k.nextRows != nil {
		k.prefetchNext()
	}
	for i, r := range k.runsOn(k.isa) {
		if i > 0 && !k.roomy {
			earlier = k.keep(earlier)
		}
		dots := k.sumRun(span, r)
		if earlier != nil {
			earlier.each(func(row, v int, sum op.Op) {
				dot := dots[row][v]
				if op.IsRegister(sum) {
					dots[row][v] = sum
				}
				k.VPADDD(sum, dot, dots[row][v])
			})
		}
		earlier = dots
	}
	return earlier
}

// factor is what a run's sums are multiplied by, on their way to 32 bits.
func (k *blockKernel) factor(span int, r run, v int) op.Op {
	if k.spans == 1 {
		return k.constant16(1)
	}
	return k.weights.groupScale(span, r.group, v)
}

// sumRun is the inner loop: each step multiplies a line of weights by four
// activations from each row.
func (k *blockKernel) sumRun(span int, r run) grid {
	dots := k.registerGrid(len(k.x))
	multiply := k.multiplyPairs
	switch {
	case k.dotProduct:
		multiply = k.multiplyQuads
	case k.signed:
		multiply = k.multiplySigned
	}
	for i, n := range r.steps {
		weights := k.line(func(v int) op.Op { return k.weights.values(span, n, v) })
		multiply(dots, weights, step{run: r, span: span, n: n, isFirst: i == 0})
	}
	if k.dotProduct && k.spans == 1 || !k.dotProduct && k.signed {
		return dots
	}
	widen := k.VPMADDWD
	if k.dotProduct {
		widen = k.VPMULLD
	}
	for v := range k.vectorsPerLine() {
		factor := k.factor(span, r, v)
		if len(dots) > 1 {
			factor = k.load(factor)
		}
		for _, row := range dots {
			widen(factor, row[v], row[v])
		}
	}
	return dots
}

// step is one step of a run.
type step struct {
	run
	span, n int
	isFirst bool
}

func (s step) activations(x op.Mem) op.Mem {
	return x.Offset(s.span*layout.WideSpanBytes + s.n*stepLen)
}

func (k *blockKernel) centre(x op.Mem, s step) op.Op {
	centre := k.broadcast(x.Offset(s.span*layout.WideSpanBytes + s.centreAt))
	if s.centreShift > 0 {
		k.VPSRAW(op.U8(s.centreShift), centre, centre)
	}
	return centre
}

// multiplyPairs adds to 16-bit sums.
func (k *blockKernel) multiplyPairs(dots grid, weights []op.Op, s step) {
	for row, x := range k.x {
		activations := k.broadcast(s.activations(x))
		for v, dot := range dots[row] {
			if s.isFirst {
				k.VPMADDUBSW(activations, weights[v], dot)
			} else {
				k.VPADDW(k.do(k.VPMADDUBSW, activations, weights[v]), dot, dot)
			}
		}
		if s.isFirst && s.centreAt != 0 {
			centre := k.centre(x, s)
			for _, dot := range dots[row] {
				k.VPADDW(centre, dot, dot)
			}
		}
	}
}

// multiplySigned adds to 32-bit sums, since one pair of products fills 16 bits.
func (k *blockKernel) multiplySigned(dots grid, weights []op.Op, s step) {
	magnitudes := k.line(func(v int) op.Op { return k.do(k.VPABSB, weights[v]) })
	for row, x := range k.x {
		activations := k.broadcast(s.activations(x))
		for v, dot := range dots[row] {
			product := k.vector()
			k.VPSIGNB(weights[v], activations, product)
			k.VPMADDUBSW(product, magnitudes[v], product)
			if s.isFirst {
				k.VPMADDWD(k.factor(s.span, s.run, v), product, dot)
			} else {
				k.VPADDD(k.do(k.VPMADDWD, k.factor(s.span, s.run, v), product), dot, dot)
			}
		}
	}
}

// multiplyQuads uses the dot product instruction.
func (k *blockKernel) multiplyQuads(dots grid, weights []op.Op, s step) {
	for row, x := range k.x {
		for v := 0; s.isFirst && v < len(weights); v++ {
			switch {
			case s.centreAt == 0:
				dots[row][v] = k.zero()
			case v == 0 && s.bothCentres:
				// Each is a multiple of 32, so the halves are exact, and their sum fits.
				half := func(at int) op.Op { return k.do(k.VPSRAW, op.U8(1), k.centre(x.Offset(at), s)) }
				k.VPMADDWD(k.constant16(2*s.centreTimes), k.do(k.VPADDW, half(0), half(4)), dots[row][0])
			case v == 0 && k.paired && k.spans > 1 && s.centreShift == 0:
				// The multipliers are what is short here, so shifts add the pair.
				halves := k.do(k.VPSRAW, op.U8(1), k.centre(x, s))
				sum := k.do(k.VPSRAD, op.U8(16), k.do(k.VPADDW, halves, k.do(k.VPSLLD, op.U8(16), halves)))
				k.VPSLLD(op.U8(bits.Len(uint(cmp.Or(s.centreTimes, 1)))), sum, dots[row][0])
			case v == 0:
				k.VPMADDWD(k.constant16(cmp.Or(s.centreTimes, 1)), k.centre(x, s), dots[row][0])
			default:
				k.VMOVUPS(dots[row][0], dots[row][v])
			}
		}
		if len(weights) == 1 {
			k.VPDPBUSD_BCST(s.activations(x), weights[0], dots[row][0])
			continue
		}
		activations := k.broadcast(s.activations(x))
		for v, dot := range dots[row] {
			k.VPDPBUSD(activations, weights[v], dot)
		}
	}
}

// finish adds a block to the results, given its integer sums.
func (k *blockKernel) finish(dots grid) {
	if k.spans > 1 {
		k.addScaled(dots, layout.WideScaleAt)
		if k.groupMins != nil {
			k.subtractMins()
		}
		return
	}
	k.addScaled(dots, layout.NarrowScaleAt)
	if k.hasShift() {
		shifts := k.line(k.weights.shift)
		k.sums.each(func(row, v int, sum op.Op) {
			k.addProduct(shifts[v], k.broadcast(k.x[row].Offset(layout.NarrowSumAt)), sum)
		})
	}
}

// addScaled adds a block's integer sums, times both scales, to the results.
func (k *blockKernel) addScaled(dots grid, scaleAt int) {
	scales := k.line(k.weights.scale)
	for row, x := range k.x {
		scale := k.broadcast(x.Offset(scaleAt))
		for v, dot := range dots[row] {
			k.addProduct(k.do(k.VMULPS, scale, scales[v]), k.do(k.VCVTDQ2PS, dot), k.sums[row][v])
		}
	}
}

// subtractMins uses the activations' negated group sums.
func (k *blockKernel) subtractMins() {
	sumsAt := layout.WideSumsAt
	if k.groupsPerSpan == 2 {
		sumsAt = layout.WideHalfSumsAt
	}
	for v := range k.vectorsPerLine() {
		pairs, shift := k.weights.mins(v), k.load(k.weights.shift(v))
		for row, x := range k.x {
			var total op.Op
			for i, pair := range pairs {
				product := k.do(k.VPMADDWD, pair, k.broadcast(x.Offset(sumsAt+4*i)))
				if i > 0 {
					k.VPADDD(total, product, product)
				}
				total = product
			}
			scale := k.do(k.VMULPS, k.broadcast(x.Offset(layout.WideScaleAt)), shift)
			k.addProduct(scale, k.do(k.VCVTDQ2PS, total), k.sums[row][v])
		}
	}
}
