package main

import "fmt"

// floatType describes a type that is not quantised. Its blocks are single columns.
type floatType struct {
	name  string
	bytes int
	// widen converts one half of a vector of two-byte values.
	widen func(f *function, half int, v vec) vec
}

var (
	f32  = floatType{name: "F32", bytes: 4}
	f16  = floatType{"F16", 2, (*function).fcvtl}
	bf16 = floatType{"BF16", 2, func(f *function, half int, v vec) vec { return f.zip(halves8, half, f.constant(0), v) }}
)

// load16 returns 16 values as F32.
func (t floatType) load16(f *function, from mem) (floats []vec) {
	if t.widen == nil {
		return append(f.loadPair(from), f.loadPair(from.plus(2*vectorBytes))...)
	}
	for _, v := range f.loadPair(from) {
		floats = append(floats, t.widen(f, 0, v), t.widen(f, 1, v))
	}
	return floats
}

// floatRoutines emits the functions for the float types, which both tiers share,
// and returns their table entries. A panel is packed F32.
func (o *file) floatRoutines() (entries []entry) {
	panels := o.floatKernels(panel, f32)
	for _, t := range []floatType{f32, f16, bf16} {
		expand := o.define("expand"+t.name, expandSignature, func(f *function) { f.expandFloats(t) })
		entries = append(entries, entry{t.name, o.floatKernels(direct, t), expand, panels, lineBytes})
	}
	return entries
}

func (o *file) floatKernels(r role, t floatType) (names []string) {
	for rows := r.fewestRows; rows <= maxRows; rows++ {
		names = append(names, o.define(fmt.Sprintf("%s%sx%d", r.name, t.name, rows), r.signature, func(f *function) {
			f.eachTile(r, rows, func(tile frame) {
				sums, left := tile.results(true), f.argument("blocks")
				for _, count := range []int{4, 1} {
					f.consume(left, count, func() { tile.addColumns(t, sums, count) })
				}
				sums.flush()
			})
		}))
	}
	return names
}

func (f frame) addColumns(t floatType, sums grid, count int) {
	f.prefetch(f.w, count*t.bytes, count)
	x := once(func(row int) vec { return f.loadLow(4*count, f.x[row].at(0)) })
	for n := range count {
		weights := t.load16(f.function, f.w.at(n*t.bytes*tileRows))
		sums.each(func(row, q int) { f.fmlaLane(sums.get(row, q), weights[q], x(row), n) })
	}
	f.advance(count*t.bytes*tileRows, f.w)
	f.advance(4*count, f.x...)
}

func (f *function) expandFloats(t floatType) {
	panel, w := f.argument("panel"), f.argument("w")
	f.repeat(f.argument("blocks"), func() {
		f.prefetchAhead(w, t.bytes*tileRows)
		for q, weights := range t.load16(f, w.at(0)) {
			f.store(weights, panel.at(q*vectorBytes))
		}
		f.advance(t.bytes*tileRows, w)
		f.advance(lineBytes, panel)
	})
}
