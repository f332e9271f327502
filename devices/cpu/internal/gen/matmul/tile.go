package main

import (
	"fmt"

	op "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// tileSignature is documented as tileFunc in package matmul.
const tileSignature = "func(w, x *byte, out *float32, work *byte, blocks, rows, xStride, outStride int, resume bool)"

// grid holds a register or an address for each activation row and each vector of a line.
type grid [][]op.Op

// tile is the frame of every kernel: some activation rows against one tile of weights.
type tile struct {
	*assembler
	x    []op.Mem // one for each activation row
	sums grid     // F32 results so far
}

func (a *assembler) newGrid(rows int, cell func() op.Op) grid {
	g := make(grid, rows)
	for row := range g {
		for range a.vectorsPerLine() {
			g[row] = append(g[row], cell())
		}
	}
	return g
}

func (a *assembler) registerGrid(rows int) grid {
	return a.newGrid(rows, func() op.Op { return a.vector() })
}

func (g grid) each(visit func(row, v int, cell op.Op)) {
	for row := range g {
		for v, cell := range g[row] {
			visit(row, v, cell)
		}
	}
}

func (a *assembler) clear(g grid) {
	zero := a.zero()
	g.each(func(_, _ int, cell op.Op) { a.VMOVUPS(zero, cell) })
}

// eachRow visits the addresses of count rows. Rows past the last one repeat it,
// so a kernel also serves fewer rows than it was made for.
func (a *assembler) eachRow(base, stride string, count int, visit func(row int, at op.Mem)) {
	at := a.pointer(base)
	visit(0, at)
	if count == 1 {
		return
	}
	step, rows, none := a.argument(stride), a.argument("rows"), a.GP64()
	a.XORQ(none, none)
	for row := 1; row < count; row++ {
		a.CMPQ(rows, op.U8(row))
		a.CMOVQEQ(none, step)
		a.ADDQ(step, at.Base)
		visit(row, at)
	}
}

// openTile starts the sums from zero or from out, and finds the activation rows.
func (a *assembler) openTile(sums grid) tile {
	t := tile{assembler: a, sums: sums}
	a.clear(sums)
	resume := a.Load(a.Param("resume"), a.GP8())
	a.TESTB(resume, resume)
	a.JZ(op.LabelRef("start"))
	a.eachRow("out", "outStride", len(sums), func(row int, out op.Mem) {
		for v, sum := range sums[row] {
			if op.IsMem(sum) {
				a.VMOVUPS(a.load(a.vectorOf(out, v)), sum)
			} else {
				a.VMOVUPS(a.vectorOf(out, v), sum)
			}
		}
	})
	a.Label("start")
	a.eachRow("x", "xStride", len(sums), func(_ int, x op.Mem) {
		own := op.Mem{Base: a.GP64()}
		a.MOVQ(x.Base, own.Base)
		t.x = append(t.x, own)
	})
	return t
}

// nextCall is the distance to the rows that the next call will take.
func (a *assembler) nextCall(stride string, rows int) reg.Register {
	distance := a.argument(stride)
	a.IMUL3Q(op.U8(rows), distance, distance)
	return distance
}

func (a *assembler) prefetchNextOut(rows int) {
	next := a.nextCall("outStride", rows)
	a.eachRow("out", "outStride", rows, func(_ int, out op.Mem) { a.PREFETCHT0(out.Idx(next, 1)) })
}

func (t tile) advanceRows(bytes int) {
	for _, x := range t.x {
		t.advance(x, bytes)
	}
}

// addProduct adds x·y to a sum, which may be in memory. It overwrites y.
func (t tile) addProduct(x, y, sum op.Op) {
	if op.IsMem(sum) {
		t.VFMADD213PS(sum, t.load(x), y)
		t.VMOVUPS(y, sum)
		return
	}
	t.VFMADD231PS(x, y, sum)
}

func (t tile) close() {
	t.eachRow("out", "outStride", len(t.sums), func(row int, out op.Mem) {
		for v, sum := range t.sums[row] {
			t.VMOVUPS(t.load(sum), t.vectorOf(out, v))
		}
	})
	t.end()
}

// routineName is a name such as directQ4_Kx2AVX2.
func (a *assembler) routineName(role, typeName string, rows int) string {
	if rows == 0 {
		return role + typeName + a.suffix
	}
	return fmt.Sprintf("%s%sx%d%s", role, typeName, rows, a.suffix)
}
