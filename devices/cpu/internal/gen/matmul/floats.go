package main

import (
	op "github.com/mmcloughlin/avo/operand"
)

// floatType describes a type that is not quantised. Its blocks are single columns.
type floatType struct {
	name  string
	bytes int
	widen func(a *assembler, weights op.Mem) op.Op
}

var (
	f32  = floatType{"F32", 4, func(_ *assembler, w op.Mem) op.Op { return w }}
	f16  = floatType{"F16", 2, func(a *assembler, w op.Mem) op.Op { return a.do(a.VCVTPH2PS, w) }}
	bf16 = floatType{"BF16", 2, func(a *assembler, w op.Mem) op.Op {
		return a.do(a.VPSLLD, op.U8(16), a.do(a.VPMOVZXWD, w))
	}}
)

func (t floatType) column(a *assembler, w op.Mem, n int) []op.Op {
	if a.paired {
		return a.line(func(v int) op.Op { return w.Offset(n*lineBytes + v*pairApart) })
	}
	return a.line(func(v int) op.Op { return t.widen(a, w.Offset((n*lineBytes+v*a.vectorBytes)*t.bytes/4)) })
}

// floatRoutines emits the functions for the float types and returns their table
// entries. They share one panel kernel, as a panel is packed F32.
func (a *assembler) floatRoutines() (entries []entry) {
	panel := a.begin(a.routineName("panel", f32.name, a.floatPanelRows), panelSignature)
	a.floatKernel(f32, a.floatPanelRows, true)
	var pair string
	if a.pairRows > 0 {
		pair = a.begin(a.routineName("pair", f32.name, a.pairRows), panelSignature)
		a.paired = true
		a.floatKernel(f32, a.pairRows, true)
	}

	for _, t := range []floatType{f32, f16, bf16} {
		e := entry{typeName: t.name, panel: panel, panelRows: a.floatPanelRows, panelBlockBytes: lineBytes, directBatch: 8, pair: pair, pairRows: a.pairRows}
		for _, rows := range directRows {
			e.direct = append(e.direct, a.begin(a.routineName("direct", t.name, rows), directSignature))
			a.floatKernel(t, rows, false)
		}
		e.expand = a.expandFloats(t)
		entries = append(entries, e)
	}
	return entries
}

func (a *assembler) floatKernel(t floatType, rows int, isPanel bool) {
	const unroll = 8
	f := a.openFrame(rows, a.registers, !isPanel)
	columns := func(count int) {
		f.eachTile(func() {
			if isPanel {
				if count == unroll {
					f.prefetchNext()
				}
				f.addColumns(t, f.sums, count)
				return
			}
			f.prefetch(count * t.bytes * tileRows)
			sums := a.registerGrid(rows)
			sums.each(func(row, v int, sum op.Op) { a.move(f.sums[row][v], sum) })
			f.addColumns(t, sums, count)
			sums.each(func(row, v int, sum op.Op) { a.move(sum, f.sums[row][v]) })
		})
		a.advance(f.firstW, count*t.bytes*tileRows)
		f.advanceRows(count * 4)
	}

	a.unrolled(a.argument("blocks"), unroll, columns)
	f.close()
}

func (f *frame) addColumns(t floatType, sums grid, count int) {
	for n := range count {
		weights := t.column(f.assembler, f.w, n)
		for row, x := range f.x {
			activation := f.broadcast(x.Offset(4 * n))
			for v, sum := range sums[row] {
				f.VFMADD231PS(activation, weights[v], sum)
			}
		}
	}
}

func (a *assembler) expandFloats(t floatType) string {
	name, f := a.openExpand(t.name)
	to := a.pointer("panel")
	a.repeat(a.argument("blocks"), func() {
		f.prefetch(t.bytes * tileRows)
		for v, weights := range t.column(a, f.w, 0) {
			a.VMOVUPS(weights, a.vectorOf(to, v))
		}
		a.advance(f.w, t.bytes*tileRows)
		a.advance(to, lineBytes)
	})
	a.end()
	return name
}
