package main

import (
	"encoding/binary"
	"slices"

	op "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/weft/weft/devices/cpu/internal/gen/layout"
)

// An AMX instruction multiplies 16 rows of activations by up to 16 lines of
// weights. Its panels hold signed weights, in the order of their columns.
//
// A narrow block is eight lines. In a wide block each weight is multiplied by its
// group's scale beforehand, so that the whole block is one sum. That takes 16
// bits, kept as a plane of low bytes and one of high bytes. Lines of zeros stand
// opposite the centres that lie between spans of activations.

const (
	amxRows      = 16
	amxPanelRows = 8 * amxRows
	planeLines   = 8 * layout.WideSpanBytes / stepLen

	// Tile registers: four for sums, then two for activations and two for weights.
	sumTiles           = 4
	firstX, firstW tmm = 4, 6
)

// amxPanel is a panel whose trailer follows the values.
type amxPanel struct{ panel }

func (p *amxPanel) valueLines() int {
	if p.spans == 1 {
		return stepsPerSpan
	}
	return 2 * planeLines
}

func (p *amxPanel) blockBytes() int { return (p.valueLines() + p.trailerLines()) * lineBytes }

// amxRoutines replaces the many-row routines in a type's AVX-512 entry.
func (a *assembler) amxRoutines(t blockType, e entry) entry {
	e.directBatch, e.panelRows, e.panelStep, e.pair = amxRows-1, amxPanelRows, amxRows, ""
	e.expand = a.expandForAMX(t)
	e.panel = a.begin(a.routineName("panel", t.name, amxRows), panelSignature)
	k := &amxKernel{amxPanel: amxPanel{panel{a, t, op.Mem{Base: a.GP64()}}}}
	k.multiply()
	e.panelBlockBytes = k.blockBytes()
	return e
}

func (a *assembler) expandForAMX(t blockType) string {
	name, f := a.openExpand(t.name)
	from, to := newPacked(f, t, true), &amxPanel{panel{a, t, a.pointer("panel")}}
	a.repeat(a.argument("blocks"), func() {
		from.block(func() {}, func(span int) { to.storeSpan(from, span) }, func(int) {}, func() {
			if t.spans > 1 {
				a.advance(to.at, planeLines*lineBytes)
			}
			to.storeTrailer(from)
		})
	})
	a.end()
	return name
}

func (p *amxPanel) storeSpan(from source, span int) {
	for step := range stepsPerSpan {
		values := p.load(from.values(span, step, 0))
		if p.midpoint != 0 {
			values = p.do(p.VPSUBB, p.constant(p.midpoint), values)
		}
		if p.spans == 1 {
			p.move(values, p.line(step, 0))
			continue
		}
		scale := p.pick(p.load(from.groupScale(span, step*p.groupsPerSpan/stepsPerSpan, 0)), 0, 1, 0, 1)
		even := p.do(p.VPMULLW, scale, p.do(p.VPSRAW, op.U8(8), p.do(p.VPSLLW, op.U8(8), values)))
		odd := p.do(p.VPMULLW, scale, p.do(p.VPSRAW, op.U8(8), values))
		p.move(p.or(p.pick(even, 0, zeroByte, 2, zeroByte), p.pick(odd, zeroByte, 0, zeroByte, 2)), p.line(step, 0))
		p.move(p.or(p.pick(even, 1, zeroByte, 3, zeroByte), p.pick(odd, zeroByte, 1, zeroByte, 3)), p.line(planeLines+step, 0))
	}
	lines := stepsPerSpan
	for ; p.spans > 1 && lines < planeLines/p.spans; lines++ {
		p.clear(grid{{p.line(lines, 0), p.line(planeLines+lines, 0)}})
	}
	p.advance(p.at, lines*lineBytes)
}

// amxKernel takes a multiple of 16 rows, 16 at a time.
type amxKernel struct {
	amxPanel
	x, work, next    op.Mem
	xStride, oneLine reg.Register
	sums             grid
}

func (k *amxKernel) multiply() {
	// A goroutine may change threads between calls, so each call sets the tiles up.
	k.amx("LDTILECFG", k.tileShapes())
	k.work, k.next, k.xStride, k.oneLine = k.pointer("work"), k.pointer("next"), k.argument("xStride"), k.GP64()
	k.MOVQ(op.I32(lineBytes), k.oneLine)
	k.sums = k.registerGrid(amxRows)
	x, out, groups := k.argument("x"), k.argument("out"), k.argument("rows")
	k.SHRQ(op.U8(4), groups)
	k.repeat(groups, func() {
		k.clear(k.sums)
		resume := k.Load(k.Param("resume"), k.GP8())
		k.TESTB(resume, resume)
		k.JZ(op.LabelRef("start"))
		k.eachResult(k.copyOf(out), k.move)
		k.Label("start")
		k.x = op.Mem{Base: k.copyOf(x)}
		k.Load(k.Param("w"), k.at.Base)
		k.allBlocks()
		k.eachResult(out, func(out, sum op.Op) { k.move(sum, out) })
		k.ADDQ(k.nextCall("xStride", amxRows), x)
	})
	k.amx("TILERELEASE")
	k.end()
}

// tileShapes is the address of the configuration of the tile registers.
func (k *amxKernel) tileShapes() op.Mem {
	const palette, widthsAt, heightsAt = 1, 16, 48
	depth := lineBytes
	if k.spans == 1 {
		depth = spanLen
	}
	config := slices.Grow([]byte{palette}, lineBytes)[:lineBytes]
	for t := range firstW + 2 {
		width, height := lineBytes, amxRows
		switch {
		case t >= firstW:
			height = depth / stepLen
		case t >= firstX:
			width = depth
		}
		binary.LittleEndian.PutUint16(config[widthsAt+2*t:], uint16(width))
		config[heightsAt+t] = byte(height)
	}
	at := op.Mem{Base: k.GP64()}
	k.LEAQ(k.constant(config...), at.Base)
	return at
}

// eachResult pairs each sum with its place, and leaves out after the last row.
func (k *amxKernel) eachResult(out reg.Register, visit func(out, sum op.Op)) {
	stride := k.argument("outStride")
	for _, sums := range k.sums {
		visit(op.Mem{Base: out}, sums[0])
		k.ADDQ(stride, out)
	}
}

func (k *amxKernel) allBlocks() {
	left := k.argument("blocks")
	if k.spans > 1 {
		k.repeat(left, k.wideBlock)
		return
	}
	k.unrolled(left, sumTiles, k.narrowBlocks)
}

// narrowBlocks has several products under way at once, as each takes long.
func (k *amxKernel) narrowBlocks(count int) {
	for n := range count {
		sum, x, w := tmm(n), firstX+tmm(n%2), firstW+tmm(n%2)
		k.amx("TILEZERO", sum)
		k.amx("TILELOADD", k.x.Offset(n*layout.NarrowBytes).Idx(k.xStride, 1), x)
		k.amx("TILELOADD", k.at.Offset(n*k.blockBytes()).Idx(k.oneLine, 1), w)
		k.amx("TDPBSSD", w, x, sum)
	}
	k.storeSums(count)
	for n := range count {
		k.finishBlock(layout.NarrowBytes, func(row int) op.Op { return k.dots(n, row) })
	}
}

func (k *amxKernel) wideBlock() {
	const low, high tmm = 0, 1
	k.amx("TILEZERO", low)
	k.amx("TILEZERO", high)
	for n := range planeLines / amxRows {
		x := firstX + tmm(n%2)
		k.amx("TILELOADD", k.x.Offset(n*lineBytes).Idx(k.xStride, 1), x)
		k.amx("TILELOADD", k.line(n*amxRows, 0).Idx(k.oneLine, 1), firstW)
		k.amx("TDPBSUD", firstW, x, low)
		k.amx("TILELOADD", k.line(planeLines+n*amxRows, 0).Idx(k.oneLine, 1), firstW+1)
		k.amx("TDPBSSD", firstW+1, x, high)
	}
	k.storeSums(2)
	k.advance(k.x, k.spans*layout.WideSpanBytes)
	k.finishBlock(layout.WideTrailerBytes, func(row int) op.Op {
		return k.do(k.VPADDD, k.dots(0, row), k.do(k.VPSLLD, op.U8(8), k.dots(1, row)))
	})
}

func (k *amxKernel) dots(tile, row int) op.Mem {
	return k.work.Offset((tile*amxRows + row) * lineBytes)
}

func (k *amxKernel) storeSums(count int) {
	for n := range count {
		k.amx("TILESTORED", tmm(n), k.dots(n, 0).Idx(k.oneLine, 1))
	}
}

// finishBlock scales each row's sums as the vector kernels do, and moves to the next block.
func (k *amxKernel) finishBlock(xBytes int, dots func(row int) op.Op) {
	for n := range k.spans {
		k.PREFETCHT1(k.next.Offset(n * lineBytes))
	}
	k.advance(k.next, k.spans*lineBytes)
	k.advance(k.at, k.valueLines()*lineBytes)
	x := op.Mem{Base: k.copyOf(k.x.Base)}
	for row, sums := range k.sums {
		one := blockKernel{frame: &frame{assembler: k.assembler, x: []op.Mem{x}, sums: grid{sums}}, blockType: k.blockType, weights: &k.panel}
		one.finish(grid{{dots(row)}})
		k.ADDQ(k.xStride, x.Base)
	}
	k.advance(k.at, k.trailerLines()*lineBytes)
	k.advance(k.x, xBytes)
}
