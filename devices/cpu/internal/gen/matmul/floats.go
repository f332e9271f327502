package main

import (
	op "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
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
	return a.line(func(v int) op.Op { return t.widen(a, w.Offset((n*lineBytes+v*a.vectorBytes)*t.bytes/4)) })
}

// floatRoutines emits the functions for the float types and returns their table
// entries. They share one panel kernel, as a panel is packed F32.
func (a *assembler) floatRoutines() string {
	panel := a.begin(a.routineName("panel", f32.name, a.floatPanelRows), tileSignature)
	a.prefetchNextOut(a.floatPanelRows)
	a.floatKernel(f32, a.floatPanelRows, true)

	var entries string
	for _, t := range []floatType{f32, f16, bf16} {
		var direct []string
		for _, rows := range directRows {
			direct = append(direct, a.begin(a.routineName("direct", t.name, rows), tileSignature))
			a.floatKernel(t, rows, false)
		}
		entries += tableEntry(t.name, direct, a.expandFloats(t), panel, a.floatPanelRows, lineBytes, mostStreams)
	}
	return entries
}

func (a *assembler) floatKernel(t floatType, rows int, isPanel bool) {
	const unroll = 8
	k := a.openTile(a.registerGrid(rows))
	w, left := a.pointer("w"), a.argument("blocks")
	var nextRows reg.Register
	if isPanel {
		nextRows = a.nextCall("xStride", rows)
	}
	columns := func(count int) {
		for n := range count {
			offset := n * t.bytes * tileRows
			switch {
			case isPanel && n < rows && count == unroll:
				a.PREFETCHT0(k.x[n].Idx(nextRows, 1))
			case !isPanel && offset%lineBytes == 0:
				a.PREFETCHT0(w.Offset(offset + prefetchDistance))
			}
			k.addColumn(t.column(a, w, n), n)
		}
		a.advance(w, count*t.bytes*tileRows)
		k.advanceRows(count * 4)
	}

	a.JMP(op.LabelRef("test"))
	a.Label("many")
	columns(unroll)
	a.Label("test")
	a.SUBQ(op.U8(unroll), left)
	a.JGE(op.LabelRef("many"))
	a.ADDQ(op.U8(unroll), left)
	a.JZ(op.LabelRef("done"))
	a.repeat("one", left, func() { columns(1) })
	a.Label("done")
	k.close()
}

func (t tile) addColumn(weights []op.Op, n int) {
	for row, x := range t.x {
		activation := t.broadcast(x.Offset(4 * n))
		for v, sum := range t.sums[row] {
			t.VFMADD231PS(activation, weights[v], sum)
		}
	}
}

func (a *assembler) expandFloats(t floatType) string {
	name := a.begin(a.routineName("expand", t.name, 0), expandSignature)
	to, w := a.pointer("panel"), a.pointer("w")
	a.repeat("column", a.argument("blocks"), func() {
		a.PREFETCHT0(w.Offset(prefetchDistance))
		for v, weights := range t.column(a, w, 0) {
			a.VMOVUPS(weights, a.vectorOf(to, v))
		}
		a.advance(w, t.bytes*tileRows)
		a.advance(to, lineBytes)
	})
	a.end()
	return name
}
