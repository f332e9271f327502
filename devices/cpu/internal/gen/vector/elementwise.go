package main

import (
	"math"
	"strings"

	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// mapping writes a kernel that computes dst from slices and scalars, both named
// in lists with commas. f gets a vector of each, in order.
func (g *generator) mapping(name, slices, scalars string, unroll int, f func(v []vec) vec) {
	signature := "(dst, " + slices + " []float32"
	if scalars != "" {
		signature += ", " + scalars + " float32"
	}
	g.begin(name, signature+")")
	dst := g.base("dst")
	var bases []reg.Register
	var constants []vec
	for slice := range strings.SplitSeq(slices, ",") {
		bases = append(bases, g.base(slice))
	}
	for scalar := range strings.FieldsFuncSeq(scalars, func(r rune) bool { return r == ',' }) {
		constants = append(constants, g.scalar(scalar))
	}
	g.sweep(g.length("dst"), unroll, func(c cursor) {
		var v []vec
		for _, base := range bases {
			v = append(v, c.load(base))
		}
		c.store(f(append(v, constants...)), dst)
	})
	g.end()
}

func (g *generator) add(a vec, b operand.Op) vec { return g.apply(g.VADDPS, b, a) }
func (g *generator) sub(a vec, b operand.Op) vec { return g.apply(g.VSUBPS, b, a) }
func (g *generator) mul(a vec, b operand.Op) vec { return g.apply(g.VMULPS, b, a) }
func (g *generator) div(a vec, b operand.Op) vec { return g.apply(g.VDIVPS, b, a) }

// atLeast and atMost keep a NaN.
func (g *generator) atLeast(x vec, bound float32) vec { return g.apply(g.VMAXPS, x, g.splat(bound)) }
func (g *generator) atMost(x vec, bound float32) vec  { return g.apply(g.VMINPS, x, g.splat(bound)) }

// mulAdd is a × b + c, in a's register.
func (g *generator) mulAdd(a, b vec, c operand.Op) vec {
	g.VFMADD213PS(c, b, a)
	return a
}

func (g *generator) elementwise() {
	g.mapping("add", "x,y", "", 2, func(v []vec) vec { return g.add(v[0], v[1]) })
	g.mapping("sub", "x,y", "", 2, func(v []vec) vec { return g.sub(v[0], v[1]) })
	g.mapping("mul", "x,y", "", 2, func(v []vec) vec { return g.mul(v[0], v[1]) })
	g.mapping("div", "x,y", "", 1, func(v []vec) vec { return g.div(v[0], v[1]) })
	g.mapping("scale", "x", "scale,bias", 2, func(v []vec) vec { return g.mulAdd(v[0], v[1], v[2]) })
	g.mapping("normalize", "x", "centre,scale", 2, func(v []vec) vec { return g.mul(g.sub(v[0], v[1]), v[2]) })
	g.mapping("blend", "x,y", "a,b", 1, func(v []vec) vec { return g.mulAdd(v[0], v[2], g.mul(v[1], v[3])) })
	g.mapping("rotate", "x,y,cos,sin", "", 1, func(v []vec) vec { return g.mulAdd(v[0], v[2], g.mul(v[1], v[3])) })
	g.mapping("rotatePairs", "x,cos,sin", "", 1, func(v []vec) vec {
		const swapNeighbours = operand.U8(0b10_11_00_01)
		return g.mulAdd(v[0], v[1], g.mul(g.apply(g.VPERMILPS, swapNeighbours, v[0]), v[2]))
	})
}

func (g *generator) activations() {
	g.mapping("reLU", "x", "", 2, func(v []vec) vec { return g.atLeast(v[0], 0) })
	g.mapping("siLU", "x", "", 1, func(v []vec) vec { return g.gated(v[0], g.mul(v[0], g.float(-1))) })
	g.mapping("swiGLU", "x,y", "", 1, func(v []vec) vec { return g.mul(g.gated(v[0], g.mul(v[0], g.float(-1))), v[1]) })
	g.mapping("geLU", "x", "", 1, func(v []vec) vec {
		const k = -2 * 0.7978845608028654
		return g.gated(v[0], g.mul(g.mulAdd(g.mul(v[0], v[0]), g.splat(k*0.044715), g.float(k)), v[0]))
	})
	g.mapping("geLUErf", "x", "", 1, func(v []vec) vec {
		// The normal distribution's tail, by formula 7.1.26 of Abramowitz and Stegun.
		size := g.atMost(g.apply(g.VANDPS, g.bits(math.MaxInt32), v[0]), 20)
		t := g.div(g.splat(1), g.mulAdd(g.splat(0.3275911/math.Sqrt2), size, g.float(1)))
		series := g.splat(1.061405429 / 2)
		for _, coefficient := range []float32{-1.453152027, 1.421413741, -0.284496736, 0.254829592} {
			g.mulAdd(series, t, g.float(coefficient/2))
		}
		tail := g.mul(g.mul(series, t), g.exp(g.mul(g.mul(size, size), g.float(-0.5))))
		return g.sub(g.atLeast(v[0], 0), g.mul(size, tail))
	})
	g.mapping("tanh", "x", "", 1, func(v []vec) vec {
		// exp(2x) − 1, without losing the digits of a small x.
		power, rest := g.expParts(g.atMost(g.add(v[0], v[0]), 40))
		less := g.mulAdd(rest, power, g.sub(power, g.float(1)))
		return g.div(less, g.add(less, g.float(2)))
	})
}

func (g *generator) gates() {
	g.mapping("clamp", "x", "low,high", 2, func(v []vec) vec { return g.apply(g.VMAXPS, g.apply(g.VMINPS, v[0], v[2]), v[1]) })
	g.mapping("sigmoid", "x", "", 1, func(v []vec) vec { return g.gated(g.splat(1), g.mul(v[0], g.float(-1))) })
	g.mapping("softplus", "x", "", 1, func(v []vec) vec {
		// log(1 + e) is 2 atanh(z), where z = e ÷ (2 + e) is at most 1/3.
		e := g.exp(g.apply(g.VORPS, g.bits(1<<31), v[0]))
		z := g.div(e, g.add(e, g.float(2)))
		square, series := g.mul(z, z), g.splat(2.0/13)
		for power := 11; power > 0; power -= 2 {
			g.mulAdd(series, square, g.float(2/float32(power)))
		}
		return g.mulAdd(series, z, g.atLeast(v[0], 0))
	})
}

// gated is x ÷ (1 + exp(u)).
func (g *generator) gated(x, u vec) vec {
	power, rest := g.expParts(g.atMost(u, 89))
	return g.div(x, g.mulAdd(g.add(rest, g.float(1)), power, g.float(1)))
}

// exp takes x up to 88.
func (g *generator) exp(x vec) vec {
	power, rest := g.expParts(x)
	return g.mulAdd(rest, power, power)
}

// expParts splits exp(x) into power × (1 + rest), where power is a power of 2,
// or 0 from about −88 down, or ∞ at 89. x must not be greater.
func (g *generator) expParts(x vec) (power, rest vec) {
	// Adding this rounds to an integer, and leaves its biased exponent in the low bits.
	const rounder = 3<<22 + 127
	const ln2High = 0.693359375 // short enough that its multiples are exact
	r := g.atLeast(x, -88)
	rounded := g.mulAdd(g.splat(math.Log2E), r, g.float(rounder))
	n := g.sub(rounded, g.float(rounder))
	g.VFNMADD231PS(g.float(ln2High), n, r)
	g.VFNMADD231PS(g.float(math.Ln2-ln2High), n, r)
	series := g.splat(1.0 / 720)
	for _, coefficient := range []float32{1.0 / 120, 1.0 / 24, 1.0 / 6, 1.0 / 2, 1} {
		g.mulAdd(series, r, g.float(coefficient))
	}
	return g.apply(g.VPSLLD, operand.U8(23), rounded), g.mul(series, r)
}

// allow writes a kernel that takes whole words of the mask only.
func (g *generator) allow() {
	g.begin("allow", "(dst, x []float32, mask []int32)")
	dst, x, mask, barred := g.base("dst"), g.base("x"), g.base("mask"), g.splat(float32(math.Inf(-1)))
	var word vec
	g.steps(g.counter(), g.length("dst"), 32/g.lanes, func(c cursor) {
		if c.slot == 0 {
			word = g.apply(g.VPBROADCASTD, operand.Mem{Base: mask})
			g.ADDQ(operand.U8(4), mask)
		}
		bits, allowed := make([]uint32, g.lanes), g.newMask()
		for lane := range bits {
			bits[lane] = 1 << (c.slot*g.lanes + lane)
		}
		g.VPCMPEQD(g.table(bits), g.apply(g.VANDPS, g.table(bits), word), allowed)
		c.store(g.choose(allowed, c.load(x), barred), dst)
	})
	g.end()
}
