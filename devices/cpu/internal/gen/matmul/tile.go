package main

import (
	"fmt"
	"log"

	op "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// These are documented as directFunc and panelFunc in package matmul.
const (
	directSignature = "func(w, x *byte, out *float32, work *byte, blocks, rows, xStride, outStride, tiles, wApart, outApart, ahead int, resume bool)"
	panelSignature  = "func(w, x *byte, out *float32, work *byte, blocks, rows, xStride, outStride int, next uintptr, resume bool)"
)

// tileWorkBytes is each tile's share of the working memory.
const tileWorkBytes = 25 * lineBytes

// grid holds a register or an address for each activation row and each vector of a line.
type grid [][]op.Op

// frame is what every kernel has: some activation rows against tiles of weights.
type frame struct {
	*assembler
	x    []op.Mem // one for each activation row
	sums grid     // F32 results so far
	// w and work belong to the tile in hand.
	w, work  op.Mem
	workUsed int
	spare    int // vector registers that grids may still take

	// A kernel that reads from memory takes several tiles in turn. These are for the first.
	firstW, firstWork op.Mem
	apart, workEnd    reg.Register
	ahead             reg.Register // the distance at which weights are prefetched

	// A panel kernel prefetches the next panel's weights, and the rows at this distance.
	next     op.Mem
	nextRows reg.Register
}

// openFrame starts the sums from zero or from out, and finds the activation rows.
func (a *assembler) openFrame(rows, spareRegisters int, takesTurns bool) *frame {
	f := &frame{assembler: a, w: a.pointer("w"), work: a.pointer("work"), spare: spareRegisters}
	f.firstW = f.w
	if takesTurns {
		f.startTurns()
	} else {
		a.prefetchNextOut(rows)
		f.next, f.nextRows = a.pointer("next"), a.nextCall("xStride", rows)
	}
	f.sums = f.stateGrid(rows)
	f.startSums()
	f.findRows(rows)
	return f
}

func (f *frame) startSums() {
	a := f.assembler
	resume := a.Load(a.Param("resume"), a.GP8())
	a.TESTB(resume, resume)
	a.JNZ(op.LabelRef("resume"))
	f.eachTile(func() { a.clear(f.sums) })
	a.JMP(op.LabelRef("start"))
	a.Label("resume")
	f.eachResult(func(out, sum op.Op) { a.move(out, sum) })
	a.Label("start")
}

func (f *frame) findRows(rows int) {
	x := f.pointer("x")
	f.eachRow(x, "xStride", rows, func(int) { f.x = append(f.x, op.Mem{Base: f.copyOf(x.Base)}) })
}

// prefetchBytes is how far ahead a kernel that expands weights requests them.
const prefetchBytes = 1024

func (f *frame) startTurns() {
	f.firstWork, f.spare = f.work, 0
	f.w, f.work = op.Mem{Base: f.GP64()}, op.Mem{Base: f.GP64()}
	f.apart, f.workEnd, f.ahead = f.argument("wApart"), f.argument("tiles"), f.argument("ahead")
	f.IMUL3Q(op.I32(tileWorkBytes), f.workEnd, f.workEnd)
	f.ADDQ(f.firstWork.Base, f.workEnd)
}

// eachTile gives each tile a turn.
func (f *frame) eachTile(turn func()) {
	if f.apart == nil {
		turn()
		return
	}
	f.MOVQ(f.firstW.Base, f.w.Base)
	f.MOVQ(f.firstWork.Base, f.work.Base)
	label := f.newLabel("tile")
	turn()
	f.ADDQ(f.apart, f.w.Base)
	f.advance(f.work, tileWorkBytes)
	f.CMPQ(f.work.Base, f.workEnd)
	f.JNE(label)
}

// prefetch requests the weights that lie ahead of some bytes.
func (f *frame) prefetch(bytes int) {
	for at := 0; at < bytes; at += lineBytes {
		if f.ahead == nil {
			f.PREFETCHT0(f.w.Offset(at + prefetchBytes))
		} else {
			f.PREFETCHT0(f.w.Offset(at).Idx(f.ahead, 1))
		}
	}
}

// prefetchNext requests a little more of the next call's activations, and of the
// next panel's weights.
func (f *frame) prefetchNext() {
	for _, x := range f.x {
		f.PREFETCHT0(x.Idx(f.nextRows, 1))
	}
	lines := 2
	if f.paired {
		lines *= 2
	}
	for n := range lines {
		f.PREFETCHT1(f.next.Offset(n * lineBytes))
	}
	f.advance(f.next, lines*lineBytes)
}

// reserve takes some of each tile's working memory.
func (f *frame) reserve(bytes int) op.Mem {
	if f.workUsed += bytes; f.workUsed > tileWorkBytes {
		log.Fatalf("a tile needs %d bytes of working memory", f.workUsed)
	}
	return f.work.Offset(f.workUsed - bytes)
}

// stateGrid outlasts a turn. It is in registers if there are enough.
func (f *frame) stateGrid(rows int) grid {
	if f.spare -= rows * f.vectorsPerLine(); f.spare >= 0 {
		return f.registerGrid(rows)
	}
	return f.newGrid(rows, func() op.Op { return f.reserve(f.vectorBytes) })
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

// eachRow moves at through count rows. Rows past the last one repeat it, so a
// kernel also serves fewer rows than it was made for.
func (a *assembler) eachRow(at op.Mem, stride string, count int, visit func(row int)) {
	visit(0)
	if count == 1 {
		return
	}
	step, rows, none := a.argument(stride), a.argument("rows"), a.GP64()
	a.XORQ(none, none)
	for row := 1; row < count; row++ {
		a.CMPQ(rows, op.U8(row))
		a.CMOVQEQ(none, step)
		a.ADDQ(step, at.Base)
		visit(row)
	}
}

func (f *frame) advanceRows(bytes int) {
	for _, x := range f.x {
		f.advance(x, bytes)
	}
}

// eachResult pairs each sum with its place in out.
func (f *frame) eachResult(visit func(out, sum op.Op)) {
	first := f.argument("out")
	f.eachTile(func() {
		out := op.Mem{Base: f.copyOf(first)}
		f.eachRow(out, "outStride", len(f.sums), func(row int) {
			for v, sum := range f.sums[row] {
				visit(f.vectorOf(out, v), sum)
			}
		})
		if f.apart != nil {
			f.ADDQ(f.argument("outApart"), first)
		}
	})
}

// nextCall is the distance to the rows that the next call will take.
func (a *assembler) nextCall(stride string, rows int) reg.Register {
	distance := a.argument(stride)
	a.IMUL3Q(op.U8(rows), distance, distance)
	return distance
}

func (a *assembler) prefetchNextOut(rows int) {
	out, next := a.pointer("out"), a.nextCall("outStride", rows)
	a.eachRow(out, "outStride", rows, func(int) { a.PREFETCHT0(out.Idx(next, 1)) })
}

// addProduct adds x·y to a sum, which may be in memory. It overwrites y.
func (a *assembler) addProduct(x, y, sum op.Op) {
	if op.IsMem(sum) {
		a.VFMADD213PS(sum, a.load(x), y)
		a.VMOVUPS(y, sum)
		return
	}
	a.VFMADD231PS(x, y, sum)
}

func (f *frame) close() {
	f.eachResult(func(out, sum op.Op) { f.move(sum, out) })
	f.end()
}

// routineName is a name such as directQ4_Kx2AVX2.
func (a *assembler) routineName(role, typeName string, rows int) string {
	if rows == 0 {
		return role + typeName + a.suffix
	}
	return fmt.Sprintf("%s%sx%d%s", role, typeName, rows, a.suffix)
}
