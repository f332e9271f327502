package main

import (
	"cmp"

	op "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// blockRoutines emits every function for a quantised type and returns its table entry.
func (a *assembler) blockRoutines(t blockType) string {
	var direct []string
	for _, rows := range directRows {
		direct = append(direct, a.begin(a.routineName("direct", t.name, rows), tileSignature))
		k := a.openBlockKernel(t, rows)
		k.multiply(a.newPacked(t, a.pointer("w"), k.work))
	}
	expand := a.expand(a.routineName("expand", t.name, 0), t)

	name := a.begin(a.routineName("panel", t.name, a.blockPanelRows), tileSignature)
	a.prefetchNextOut(a.blockPanelRows)
	k := a.openBlockKernel(t, a.blockPanelRows)
	k.nextRows = a.nextCall("xStride", a.blockPanelRows)
	p := &panel{a, t, a.pointer("w")}
	k.multiply(p)
	return tableEntry(t.name, direct, expand, name, a.blockPanelRows, t.spans()*p.spanBytes()+p.trailerBytes(), t.streams())
}

// blockKernel is the skeleton that all quantised types share. One lane is one
// weight row, so nothing is ever summed across a vector.
type blockKernel struct {
	tile
	blockType
	weights  source
	totals   grid         // a block's 32-bit sums, if it has several runs
	work     op.Mem       // the working memory that is still free
	nextRows reg.Register // if set, the distance to activations worth prefetching
}

// temporaries is the number of vector registers kept for masks, weights and products.
const temporaries = 8

func (a *assembler) openBlockKernel(t blockType, rows int) *blockKernel {
	k := &blockKernel{blockType: t, work: a.pointer("work")}
	cells := rows * a.vectorsPerLine()
	free := a.registers - temporaries - cells // each run needs a grid of registers too
	allocate := func() grid {
		if free -= cells; free >= 0 {
			return a.registerGrid(rows)
		}
		return a.newGrid(rows, func() op.Op {
			k.work = k.work.Offset(a.vectorBytes)
			return k.work.Offset(-a.vectorBytes)
		})
	}
	if t.spans() > 1 || len(t.runsOn(a.isa)) > 1 {
		k.totals = allocate()
	}
	k.tile = a.openTile(allocate())
	return k
}

func (k *blockKernel) multiply(weights source) {
	k.weights = weights
	k.repeat("block", k.argument("blocks"), func() {
		if k.spans() == 1 {
			k.narrowBlock()
		} else {
			k.wideBlock()
		}
		weights.nextBlock()
	})
	k.close()
}

// narrowBlock multiplies a block of one span.
func (k *blockKernel) narrowBlock() {
	var dots grid
	k.weights.eachSpan(func(int) {
		k.prefetchRows()
		runs := k.runsOn(k.isa)
		for i, r := range runs {
			dots = k.sumRun(0, r)
			dots.each(func(row, v int, dot op.Op) {
				if !k.dotProduct {
					k.VPMADDWD(k.constant16(cmp.Or(r.times, 1)), dot, dot)
				}
				if i > 0 {
					k.VPADDD(k.totals[row][v], dot, dot)
				}
				if i < len(runs)-1 {
					k.VMOVUPS(dot, k.totals[row][v])
				}
			})
		}
	}, func(int) {})
	k.addScaled(dots, narrowScaleAt)
	if k.hasShift {
		shifts := k.line(k.weights.shift)
		k.sums.each(func(row, v int, sum op.Op) {
			k.addProduct(shifts[v], k.broadcast(k.x[row].Offset(narrowSumAt)), sum)
		})
	}
	k.advanceRows(narrowBytes)
}

// wideBlock multiplies a block of several spans, whose groups have integer scales.
func (k *blockKernel) wideBlock() {
	k.clear(k.totals)
	k.weights.eachSpan(func(span int) {
		k.prefetchRows()
		for _, r := range k.runsOn(k.isa) {
			dots := k.sumRun(span, r)
			scales := k.line(func(v int) op.Op { return k.weights.groupScale(span, r.first*k.groupsPerSpan/stepsPerSpan, v) })
			dots.each(func(row, v int, dot op.Op) {
				if k.dotProduct {
					k.VPMULLD(scales[v], dot, dot)
				} else {
					k.VPMADDWD(scales[v], dot, dot)
				}
				k.addTo(k.totals[row][v], dot)
			})
		}
	}, func(spans int) { k.advanceRows(spans * wideSpanBytes) })
	k.addScaled(k.totals, wideScaleAt)
	if k.groupMins != nil {
		k.subtractMins()
	}
	k.advanceRows(wideTrailerBytes)
}

func (k *blockKernel) prefetchRows() {
	if k.nextRows != nil {
		for _, x := range k.x {
			k.PREFETCHT0(x.Idx(k.nextRows, 1))
		}
	}
}

// line loads each vector of a line.
func (a *assembler) line(vector func(v int) op.Op) []op.Op {
	line := make([]op.Op, a.vectorsPerLine())
	for v := range line {
		line[v] = a.load(vector(v))
	}
	return line
}

// addTo adds integers to a total, which may be in memory. It overwrites x.
func (k *blockKernel) addTo(total, x op.Op) {
	if op.IsMem(total) {
		k.VPADDD(total, x, x)
		k.VMOVUPS(x, total)
		return
	}
	k.VPADDD(x, total, total)
}

// sumRun is the inner loop: each step multiplies a line of weights by four
// activations from each row.
func (k *blockKernel) sumRun(span int, r run) grid {
	dots := k.registerGrid(len(k.x))
	for step := r.first; step < r.first+r.steps; step++ {
		weights := k.line(func(v int) op.Op { return k.weights.values(span, r, step, v) })
		for row, x := range k.x {
			x = x.Offset(span * wideSpanBytes)
			four := x.Offset(step * stepLen)
			switch {
			case k.dotProduct:
				if step == r.first {
					dots[row][0] = k.wideCentre(x, r)
				}
				k.VPDPBUSD_BCST(four, weights[0], dots[row][0])
			case step == r.first:
				k.startNarrow(dots[row], weights, k.broadcast(four), x, r)
			default:
				activations := k.broadcast(four)
				for v, dot := range dots[row] {
					k.VPADDW(k.do(k.VPMADDUBSW, activations, weights[v]), dot, dot)
				}
			}
		}
	}
	return dots
}

func (k *blockKernel) wideCentre(x op.Mem, r run) op.Op {
	if r.centreAt == 0 {
		return k.zero()
	}
	return k.do(k.VPMADDWD, k.constant16(cmp.Or(r.centreTimes, 1)), k.broadcast(x.Offset(r.centreAt)))
}

func (k *blockKernel) startNarrow(dots, weights []op.Op, activations op.Op, x op.Mem, r run) {
	for v, dot := range dots {
		k.VPMADDUBSW(activations, weights[v], dot)
	}
	if r.centreAt != 0 {
		centre := k.broadcast(x.Offset(r.centreAt))
		for _, dot := range dots {
			k.VPADDW(centre, dot, dot)
		}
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
	for v := range k.vectorsPerLine() {
		pairs, shift := k.weights.minPairs(v), k.load(k.weights.shift(v))
		for row, x := range k.x {
			var total op.Op
			for i, pair := range pairs {
				product := k.do(k.VPMADDWD, pair, k.broadcast(x.Offset(wideSumsAt+4*i)))
				if i > 0 {
					k.VPADDD(total, product, product)
				}
				total = product
			}
			scale := k.do(k.VMULPS, k.broadcast(x.Offset(wideScaleAt)), shift)
			k.addProduct(scale, k.do(k.VCVTDQ2PS, total), k.sums[row][v])
		}
	}
}
