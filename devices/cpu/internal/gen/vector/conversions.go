package main

import (
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// conversion writes a kernel that takes whole vectors only.
func (g *generator) conversion(name, signature string, convert func(c cursor, dst, x reg.Register)) {
	g.begin(name, signature)
	dst, x := g.base("dst"), g.base("x")
	g.steps(g.counter(), g.length("dst"), 1, func(c cursor) { convert(c, dst, x) })
	g.end()
}

func (g *generator) conversions() {
	const widening, narrowing = "(dst []float32, x []uint16)", "(dst []uint16, x []float32)"
	const nearestEven, unordered, half = operand.U8(0), operand.U8(3), operand.U8(16)
	g.conversion("fromF16", widening, func(c cursor, dst, x reg.Register) {
		c.store(g.apply(g.VCVTPH2PS, c.at(x, 2)), dst)
	})
	g.conversion("toF16", narrowing, func(c cursor, dst, x reg.Register) {
		g.VCVTPS2PH(nearestEven, c.load(x), c.at(dst, 2))
	})
	g.conversion("fromBF16", widening, func(c cursor, dst, x reg.Register) {
		c.store(g.apply(g.VPSLLD, half, g.apply(g.VPMOVZXWD, c.at(x, 2))), dst)
	})
	g.conversion("toBF16", narrowing, func(c cursor, dst, x reg.Register) {
		v, isNaN := c.load(x), g.newMask()
		odd := g.apply(g.VANDPS, g.bits(1), g.apply(g.VPSRLD, half, v))
		rounded := g.apply(g.VPADDD, odd, g.apply(g.VPADDD, g.bits(0x7fff), v))
		g.VCMPPS(unordered, v, v, isNaN)
		words := g.apply(g.VPSRLD, half, g.choose(isNaN, g.apply(g.VORPS, g.bits(0x40<<16), v), rounded))
		if g.wide() {
			g.VPMOVDW(words, c.at(dst, 2))
			return
		}
		upper := g.XMM()
		g.VEXTRACTI128(operand.U8(1), words, upper)
		g.VPACKUSDW(upper, words.AsX(), upper)
		g.VMOVDQU(upper, c.at(dst, 2))
	})
}
