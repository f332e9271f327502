package main

import "github.com/weft/weft/devices/cpu/internal/gen/layout"

const prepareSignature = "(dst *byte, x *float32, blocks int)"

func (f *function) loadSpan(x mem) []vec {
	return append(f32.load16(f, x), f32.load16(f, x.plus(lineBytes))...)
}

// fold combines vectors as a tree, whose branches do not wait for each other.
func fold(x []vec, combine func(a, b vec) vec) vec {
	if len(x) == 1 {
		return x[0]
	}
	return combine(fold(x[:len(x)/2], combine), fold(x[len(x)/2:], combine))
}

func (f *function) umax(a, b vec) vec { return f.binary("VUMAX", words4, a, b) }

// peaks compares magnitudes as integers, so that a NaN wins and spreads.
func (f *function) peaks(x []vec) vec {
	if len(x) == 1 {
		return f.fabs(x[0])
	}
	return f.umax(f.peaks(x[:len(x)/2]), f.peaks(x[len(x)/2:]))
}

// scales returns, in first lanes, a block's scale and the factor that rounds it to bytes.
func (f *function) scales(peaks vec) (scale, factor vec) {
	peak, limit := f.umaxv(peaks), f.float(127)
	factor = f.result("FDIVS F%s, F%s, F%s", f.umax(peak, f.float(1e-30)), limit)
	return f.result("FDIVS F%s, F%s, F%s", limit, peak), factor
}

// addNeighbours adds each two neighbouring pairs of 16-bit numbers.
func (f *function) addNeighbours(a, b vec) vec {
	return f.add(halves8, f.evens(words4, a, b), f.odds(words4, a, b))
}

// roundSpan stores 32 bytes. For each 16 of them, it returns the sums of the
// first two and of the last two of every four, as a pair of 16-bit numbers.
func (f *function) roundSpan(dst mem, x []vec, factor vec) vec {
	var sums [2]vec
	for half := range sums {
		var ints [4]vec
		for i := range ints {
			ints[i] = f.fcvtns(f.fmulFirst(x[4*half+i], factor))
		}
		values := f.evens(bytes16, f.evens(halves8, ints[0], ints[1]), f.evens(halves8, ints[2], ints[3]))
		f.store(values, dst.plus(half*vectorBytes))
		sums[half] = f.saddlpBytes(values)
	}
	both := f.addNeighbours(sums[0], sums[1])
	return f.addNeighbours(both, both)
}

func (o *file) prepareNarrow() {
	o.define("prepareNarrow", prepareSignature, func(f *function) {
		dst, x, left := f.argument("dst"), f.argument("x"), f.argument("blocks")
		// A block is one long chain, with a division in it.
		for _, count := range []int{2, 1} {
			f.consume(left, count, func() {
				f.interleaved(count, func(i int) { f.narrowBlock(dst.at(i*layout.NarrowBytes), x.at(i*4*spanLen)) })
				f.advance(count*4*spanLen, x)
				f.advance(count*layout.NarrowBytes, dst)
			})
		}
	})
}

func (f *function) narrowBlock(dst, x mem) {
	span := f.loadSpan(x)
	scale, factor := f.scales(f.peaks(span))
	pairs := f.roundSpan(dst, span, factor)
	pair := f.addNeighbours(pairs, pairs)
	negated := f.negHalves(pair)
	f.storeLow(4, scale, dst.plus(layout.NarrowScaleAt))
	f.storeLow(4, f.fmul(scale, f.scvtf(f.saddlp(pair))), dst.plus(layout.NarrowSumAt))
	f.storeLow(4, f.shift(halves8, negated, 3), dst.plus(layout.NarrowCentre8At))
	f.storeLow(4, f.shift(halves8, negated, 4), dst.plus(layout.NarrowCentre16At))
}

func (o *file) prepareWide() {
	o.define("prepareWide", prepareSignature, func(f *function) {
		dst, x := f.argument("dst"), f.argument("x")
		f.repeat(f.argument("blocks"), func() { f.wideBlock(dst, x) })
	})
}

// wideBlock moves its pointers past the block.
func (f *function) wideBlock(dst, x gp) {
	peaks, ahead := f.filled(0), f.copyOf(x)
	f.repeat(f.number(wideSpans), func() {
		f.into("VUMAX", words4, peaks, peaks, f.peaks(f.loadSpan(ahead.at(0))))
		f.advance(4*spanLen, ahead)
	})
	scale, factor := f.scales(peaks)
	sums, halfSums := f.copyOf(dst), f.copyOf(dst)
	const trailer = wideSpans * layout.WideSpanBytes
	f.storeLow(4, scale, dst.at(trailer+layout.WideScaleAt))
	f.repeat(f.number(wideSpans), func() {
		negated := f.negHalves(f.roundSpan(dst.at(0), f.loadSpan(x.at(0)), factor))
		f.storeLow(8, f.shift(halves8, negated, 5), dst.at(layout.WideCentre32At))
		halves := f.addPairs(halves8, negated, negated)
		f.storeLow(4, halves, halfSums.at(trailer+layout.WideHalfSumsAt))
		f.emit("VMOV V%s.H[0], %s", f.addPairs(halves8, halves, halves), scratch)
		f.emit("MOVH %s, %s", scratch, sums.at(trailer+layout.WideSumsAt))
		f.advance(4*spanLen, x)
		f.advance(layout.WideSpanBytes, dst)
		f.advance(4, halfSums)
		f.advance(2, sums)
	})
	f.advance(layout.WideTrailerBytes, dst)
}
