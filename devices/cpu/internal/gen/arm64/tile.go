package main

import (
	"fmt"
	"strings"

	"github.com/weft/weft/devices/cpu/internal/gen/layout"
)

// role is the job of a kernel. Package matmul documents them as directFunc and panelFunc.
type role struct {
	name, signature string
	fewestRows      int
}

var (
	direct = role{"direct", "(w, x *byte, out *float32, work *byte, blocks, rows, xStride, outStride, tiles, wApart, outApart, ahead int, resume bool)", 1}
	panel  = role{"panel", "(w, x *byte, out *float32, work *byte, blocks, rows, xStride, outStride int, next uintptr, resume bool)", maxRows - 1}
)

// maxRows is the most activation rows that a kernel takes. Their 16 sums fill
// half the registers.
const maxRows = 4

// entry names the routines of one type.
type entry struct {
	typeName        string
	direct          []string
	expand          string
	panel           []string // for three and for four rows, or nil if every batch goes direct
	panelBlockBytes int
}

// String is Go source for a row of the table.
func (e entry) String() string {
	batches := "directBatch: batchRows"
	if e.panel != nil {
		batches = fmt.Sprintf("directBatch: %d,\nexpand: %s,\npanel: threeOrFour(%s)", 2*maxRows, e.expand, strings.Join(e.panel, ", "))
	}
	return fmt.Sprintf("%s: {\ninterleave: interleave%s,\ndirect: [...]directFunc{%s},\n%s,\npanelRows: %d,\npanelBlockBytes: %d,\n},\n",
		layout.TypeConstant(e.typeName), e.typeName, strings.Join(e.direct, ", "), batches, maxRows, e.panelBlockBytes)
}

// frame is what every kernel has: some activation rows against a tile of weights.
type frame struct {
	*function
	role    role
	w, next gp   // only a panel has next
	x, out  []gp // one for each activation row
}

// eachTile takes the tiles one after another. In body, out holds the sums so far.
func (f *function) eachTile(r role, rows int, body func(frame)) {
	w, stride := f.argument("w"), f.argument("outStride")
	tile := frame{function: f, role: r, w: w, out: f.rowsFrom(f.argument("out"), stride, rows)}
	f.emit("MOVD %s, %s", f.slot("xStride"), stride)
	multiply := func() {
		tile.x = f.rowsFrom(f.argument("x"), stride, rows)
		tile.clearUnlessResumed()
		body(tile)
	}
	if r == panel {
		tile.next = f.argument("next")
		multiply()
		return
	}
	f.repeat(f.argument("tiles"), func() {
		tile.w = f.copyOf(w)
		multiply()
		f.advanceBy("wApart", w)
		f.advanceBy("outApart", tile.out...)
	})
}

func (f frame) clearUnlessResumed() {
	resume := f.newLabel("resume")
	f.emit("MOVBU %s, %s", f.slot("resume"), scratch)
	f.emit("CBNZ %s, %s", scratch, resume)
	f.results(false).clearHomes()
	f.mark(resume)
}

// prefetch requests weights from memory, as a kernel takes some columns that are
// rowBytes long at w. A panel is in the cache, so it asks for the next one's.
func (f frame) prefetch(w gp, rowBytes, cols int) {
	const nextBytes = 2 * lineBytes // for each span
	if f.role == direct {
		f.prefetchAhead(w, rowBytes*tileRows)
	} else if bytes := cols * nextBytes / spanLen; bytes > 0 {
		for at := 0; at < bytes; at += lineBytes {
			f.prefetchLine(f.next.at(at))
		}
		f.advance(bytes, f.next)
	}
}

func (f *function) advanceBy(argument string, pointers ...gp) {
	f.emit("MOVD %s, %s", f.slot(argument), scratch)
	for _, p := range pointers {
		f.emit("ADD %s, %s", scratch, p)
	}
}

// grid is a vector of sums for each activation row and each quarter of a tile.
type grid struct {
	*function
	homes     []mem           // a line for each row
	registers [][quarters]vec // nil if the sums stay at home
}

// results is a grid over out.
func (f frame) results(inRegisters bool) grid {
	g := grid{function: f.function}
	for _, out := range f.out {
		g.homes = append(g.homes, out.at(0))
	}
	if inRegisters {
		g.hold(f.load)
	}
	return g
}

// zeros is a grid in registers, or else in the memory at spare.
func (f frame) zeros(inRegisters bool, spare mem) grid {
	g := grid{function: f.function}
	for row := range f.x {
		g.homes = append(g.homes, spare.plus(row*lineBytes))
	}
	if inRegisters {
		g.hold(func(mem) vec { return f.filled(0) })
	} else {
		g.clearHomes()
	}
	return g
}

func (g grid) clearHomes() {
	zero := g.filled(0)
	g.each(func(row, q int) { g.store(zero, g.home(row, q)) })
}

func (g grid) home(row, q int) mem { return g.homes[row].plus(q * vectorBytes) }

func (g grid) each(visit func(row, q int)) {
	for row := range g.homes {
		for q := range quarters {
			visit(row, q)
		}
	}
}

func (g *grid) hold(start func(home mem) vec) {
	g.registers = make([][quarters]vec, len(g.homes))
	g.each(func(row, q int) { g.registers[row][q] = start(g.home(row, q)) })
}

func (g grid) get(row, q int) vec {
	if g.registers != nil {
		return g.registers[row][q]
	}
	return g.load(g.home(row, q))
}

func (g grid) update(row, q int, change func(sum vec)) {
	sum := g.get(row, q)
	change(sum)
	if g.registers == nil {
		g.store(sum, g.home(row, q))
	}
}

func (g grid) flush() {
	if g.registers != nil {
		g.each(func(row, q int) { g.store(g.registers[row][q], g.home(row, q)) })
	}
}
