package main

import (
	"math"

	"github.com/mmcloughlin/avo/operand"
)

// reduce sweeps x into running totals, and returns from the kernel with their
// combination.
func (g *generator) reduce(unroll int, identity float32, combine func(...operand.Op), term func(cursor) vec) {
	totals := make([]vec, unroll)
	for i := range totals {
		totals[i] = g.splat(identity)
	}
	g.sweep(g.length("x"), unroll, func(c cursor) {
		// In this order, a maximum skips NaN.
		combine(totals[c.slot], c.or(term(c), identity), totals[c.slot])
	})
	all, upper := totals[0], g.vec()
	for _, total := range totals[1:] {
		combine(total, all, all)
	}
	if g.wide() {
		g.VEXTRACTF32X8(operand.U8(1), all, upper.AsY())
		combine(upper.AsY(), all.AsY(), all.AsY())
	}
	g.VEXTRACTF128(operand.U8(1), all.AsY(), upper.AsX())
	combine(upper.AsX(), all.AsX(), all.AsX())
	for _, order := range []operand.U8{0b01_00_11_10, 0b10_11_00_01} {
		g.VPERMILPS(order, all.AsX(), upper.AsX())
		combine(upper.AsX(), all.AsX(), all.AsX())
	}
	g.VZEROUPPER()
	g.Store(all.AsX(), g.ReturnIndex(0))
	g.RET()
}

func (g *generator) reductions() {
	g.begin("sum", "(x []float32) float32")
	x := g.base("x")
	g.reduce(4, 0, g.VADDPS, func(c cursor) vec { return c.load(x) })

	g.begin("greatest", "(x []float32) float32")
	x = g.base("x")
	g.reduce(4, float32(math.Inf(-1)), g.VMAXPS, func(c cursor) vec { return c.load(x) })

	g.begin("sumSquares", "(x []float32, centre float32) float32")
	x, centre := g.base("x"), g.scalar("centre")
	g.reduce(4, 0, g.VADDPS, func(c cursor) vec {
		d := g.sub(c.load(x), centre)
		return g.mul(d, d)
	})

	g.begin("expSum", "(dst, x []float32, shift float32) float32")
	x, dst, shift := g.base("x"), g.base("dst"), g.scalar("shift")
	g.reduce(1, 0, g.VADDPS, func(c cursor) vec {
		e := g.exp(g.sub(c.load(x), shift))
		c.store(e, dst)
		return e
	})

	g.firstAbove()
}

// firstAbove skips vectors that hold nothing above the bar, then looks one by one.
func (g *generator) firstAbove() {
	const less = operand.U8(0x11)
	g.begin("firstAbove", "(x []float32, bar float32) int")
	x, n, bar, index := g.base("x"), g.length("x"), g.scalar("bar"), g.counter()
	single, done := g.label("single"), g.label("done")
	unroll, best := 32/g.lanes, bar
	g.steps(index, n, unroll, func(c cursor) {
		if best = g.apply(g.VMAXPS, best, c.load(x)); c.slot < unroll-1 {
			return
		}
		above := g.newMask()
		g.VCMPPS(less, best, bar, above)
		if g.wide() {
			g.KORTESTW(above, above)
		} else {
			g.VTESTPS(above, above)
		}
		g.JNZ(single)
	})
	g.Label(string(single))
	g.CMPQ(index, n)
	g.JGE(done)
	g.VUCOMISS(operand.Mem{Base: x, Index: index, Scale: 4}, bar.AsX())
	next := g.label("next")
	g.JPS(next)
	g.JCS(done)
	g.Label(string(next))
	g.INCQ(index)
	g.JMP(single)
	g.Label(string(done))
	g.Store(index, g.ReturnIndex(0))
	g.end()
}
