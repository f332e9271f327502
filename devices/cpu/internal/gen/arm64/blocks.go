package main

import (
	"fmt"
	"slices"

	"github.com/weft/weft/devices/cpu/internal/gen/layout"
)

// plan is how a kernel spends registers.
type plan struct {
	sumsInRegisters bool
	abreast         int // quarters of the tile that are multiplied side by side
}

// plans lists them from the best. Four sums at once hide a multiplier's delay.
func plans(rows int) (all []plan) {
	for _, inRegisters := range []bool{true, false} {
		for abreast := max(1, quarters/rows); abreast > 0; abreast /= 2 {
			all = append(all, plan{inRegisters, abreast})
		}
	}
	return all
}

// blockRoutines emits the functions for the quantised types and returns their table entries.
func (o *file) blockRoutines(set isa) (entries []entry) {
	panels := map[string][]string{}
	for _, t := range blockTypes {
		e := entry{typeName: t.name, direct: o.blockKernels(direct, set, t), panelBlockBytes: t.bytes() * tileRows}
		if !set.dotProduct {
			// No panel: multiplying outweighs unpacking, and small values need widening less often.
			entries = append(entries, e)
			continue
		}
		expanded := t.inPanel()
		if panels[expanded.name] == nil {
			panels[expanded.name] = o.blockKernels(panel, set, expanded)
		}
		e.expand = o.define("expand"+t.name, expandSignature, func(f *function) { f.expandBlocks(t) })
		e.panel, e.panelBlockBytes = panels[expanded.name], expanded.bytes()*tileRows
		entries = append(entries, e)
	}
	return entries
}

func (o *file) blockKernels(r role, set isa, t blockType) (names []string) {
	for rows := r.fewestRows; rows <= maxRows; rows++ {
		name := fmt.Sprintf("%s%sx%d%s", r.name, t.name, rows, set.suffix)
		names = append(names, defineBest(o, name, r.signature, plans(rows), func(f *function, p plan) {
			f.eachTile(r, rows, func(tile frame) {
				if k := (kernel{tile, p, set, t}); t.isWide() {
					k.wideBlocks()
				} else {
					k.narrowBlocks()
				}
			})
		}))
	}
	return names
}

// kernel multiplies a tile of quantised weights. Its twins are addNarrow and
// addWide in package matmul.
type kernel struct {
	frame
	plan
	isa
	t blockType
}

func (k kernel) eachQuarter(abreast int, visit func(quarter)) {
	for first := 0; first < quarters; first += abreast {
		k.interleaved(abreast, func(i int) { visit(quarter{k.function, k.t, k.w, first + i}) })
	}
}

func (k kernel) narrowBlocks() {
	sums := k.results(k.sumsInRegisters)
	k.repeat(k.argument("blocks"), func() {
		k.prefetch(k.w, k.t.bytes(), spanLen)
		x := k.loadSpans()
		k.eachQuarter(k.abreast, func(q quarter) {
			dots := k.multiply(q.steps(k.w.at(k.t.headerBytes()*tileRows)), x, 0)
			factor := once(q.factor)
			for row, dot := range dots {
				scaleAndSum := k.loadLow(8, k.x[row].at(layout.NarrowScaleAt))
				sums.update(row, q.index, func(sum vec) {
					k.fmla(sum, k.scvtf(dot), k.fmulFirst(factor(0), scaleAndSum))
					if k.t.hasShift() {
						k.fmlaLane(sum, factor(1), scaleAndSum, 1)
					}
				})
			}
		})
		k.advance(k.t.bytes()*tileRows, k.w)
		k.advance(layout.NarrowBytes, k.x...)
	})
	sums.flush()
}

func (k kernel) wideBlocks() {
	sums, work, span, scales := k.results(false), k.argument("work"), k.gp(), k.gp()
	k.repeat(k.argument("blocks"), func() {
		k.prefetch(k.w, k.t.headerBytes(), 0)
		if k.t.expanded {
			k.emit("ADD $%d, %s, %s", k.t.scaleBytes*tileRows, k.w, scales)
		} else {
			k.emit("MOVD %s, %s", work, scales)
			k.eachQuarter(2, func(q quarter) { q.storeGroupScales(work.at(0)) })
		}
		totals := k.zeros(k.sumsInRegisters, work.at(k.t.groups*lineBytes))
		k.emit("ADD $%d, %s, %s", k.t.headerBytes()*tileRows, k.w, span)
		k.repeat(k.number(wideSpans), func() { k.wideSpan(totals, span, scales) })

		k.eachQuarter(1, func(q quarter) {
			scale := q.factor(0)
			for row := range k.x {
				k.addScaled(sums, row, q.index, totals.get(row, q.index), scale)
			}
		})
		if k.t.hasShift() {
			k.eachQuarter(k.abreast, func(q quarter) { k.addMins(sums, q) })
		}
		k.emit("MOVD %s, %s", span, k.w)
		k.advance(layout.WideTrailerBytes, k.x...)
	})
}

func (k kernel) wideSpan(totals grid, span, scales gp) {
	k.prefetch(span, k.t.spanBytes(), spanLen)
	x := k.loadSpans()
	k.eachQuarter(k.abreast, func(q quarter) {
		unpack := q.steps(span.at(0))
		for run := range k.t.runs() {
			dots := k.multiply(unpack, x, run)
			scale := k.load(scales.at(run*lineBytes + q.index*vectorBytes))
			for row, dot := range dots {
				totals.update(row, q.index, func(total vec) { k.mla(total, dot, scale) })
			}
		}
	})
	k.advance(k.t.spanBytes()*tileRows, span)
	k.advance(len(k.t.runs())*lineBytes, scales)
	k.advance(layout.WideSpanBytes, k.x...)
}

// addScaled adds integers, times a factor of the weights and the activations' scale.
func (k kernel) addScaled(sums grid, row, q int, total, factor vec) {
	both := k.fmulFirst(factor, k.loadLow(4, k.x[row].at(layout.WideScaleAt)))
	sums.update(row, q, func(sum vec) { k.fmla(sum, k.scvtf(total), both) })
}

func (k kernel) addMins(sums grid, q quarter) {
	pairs, shift, at := q.mins(), q.factor(1), layout.WideSumsAt
	if k.t.groups > wideSpans {
		at = layout.WideHalfSumsAt
	}
	for row, x := range k.x {
		total, negatedSums := k.filled(0), once(func(n int) vec { return k.load(x.at(at + n*vectorBytes)) })
		for g := range k.t.groups {
			k.smlalLane(g%2, total, pairs[g/2], negatedSums(g/8), g%8)
		}
		k.addScaled(sums, row, q.index, total, shift)
	}
}

// activations is one row's span.
type activations struct {
	values  []vec // four steps in each
	spread  []vec // each step in every lane, if that is needed and there is room
	centres vec   // for each run, what takes the weights' midpoint off its sum
}

func (k kernel) loadSpans() []activations {
	spans := make([]activations, len(k.x))
	for row, x := range k.x {
		s := &spans[row]
		s.values = k.loadPair(x.at(0))
		for step := 0; step < stepsPerSpan && !k.dotProduct && len(k.x) <= 2; step++ {
			s.spread = append(s.spread, k.broadcast(s.values[step/4], step%4))
		}
		switch k.t.midpoint {
		case 4:
			s.centres = k.sshr(k.saddlp(k.loadLow(8, x.at(layout.WideCentre32At))), 3)
		case 8:
			s.centres = k.saddlp(k.loadLow(4, x.at(layout.NarrowCentre8At)))
		case 16:
			s.centres = k.saddlp(k.loadLow(4, x.at(layout.NarrowCentre16At)))
		case 32:
			s.centres = k.saddlp(k.loadLow(8, x.at(layout.WideCentre32At)))
		}
	}
	return spans
}

// multiply returns the exact sums of a run's products, for each row.
func (k kernel) multiply(unpack func(step int) vec, x []activations, run int) []vec {
	if !k.dotProduct {
		return k.multiplyLong(unpack, x, run)
	}
	dots := make([]vec, len(x))
	for row, span := range x {
		if k.t.midpoint == 0 {
			dots[row] = k.filled(0)
		} else {
			dots[row] = k.broadcast(span.centres, run)
		}
	}
	for _, step := range k.t.runs()[run] {
		weights := unpack(step)
		for row, span := range x {
			k.sdot(dots[row], weights, span.values[step/4], step%4)
		}
	}
	return dots
}

// multiplyLong does without dot products. It sums in 16 bits for as long as it can.
func (k kernel) multiplyLong(unpack func(step int) vec, x []activations, run int) []vec {
	pairs := make([][2]vec, len(x))
	for steps := range slices.Chunk(k.t.runs()[run], k.t.stepsPerHalf()) {
		for row, halves := range k.sumHalves(unpack, x, steps) {
			for half, sum := range halves {
				if pairs[row][half] == 0 {
					pairs[row][half] = k.saddlp(sum)
				} else {
					k.sadalp(pairs[row][half], sum)
				}
			}
		}
	}
	dots := make([]vec, len(x))
	for row, span := range x {
		dots[row] = k.addPairs(words4, pairs[row][0], pairs[row][1])
		if k.t.midpoint != 0 {
			dots[row] = k.add(words4, dots[row], k.broadcast(span.centres, run))
		}
	}
	return dots
}

// sumHalves keeps a 16-bit sum for each byte of the weights.
func (k kernel) sumHalves(unpack func(step int) vec, x []activations, steps []int) [][2]vec {
	sums := make([][2]vec, len(x))
	for _, step := range steps {
		weights := unpack(step)
		for row, span := range x {
			var four vec
			if span.spread != nil {
				four = span.spread[step]
			} else {
				four = k.broadcast(span.values[step/4], step%4)
			}
			for half, sum := range sums[row] {
				if sum == 0 {
					sums[row][half] = k.smull(half, weights, four)
				} else {
					k.smlal(half, sum, weights, four)
				}
			}
		}
	}
	return sums
}
