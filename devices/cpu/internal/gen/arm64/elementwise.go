package main

import (
	"fmt"
	"math"
	"strings"
)

// unrolls are the numbers of vectors that a sweep may take at once, from the best.
var unrolls = []int{4, 2, 1}

// cursor is the place of one vector in a sweep over slices.
type cursor struct {
	*function
	slot  int // among the vectors of an unrolled step
	bytes int // that exist, at the start of the vector
}

func (c cursor) read(slice gp) vec     { return c.loadLow(c.bytes, slice.at(c.slot*vectorBytes)) }
func (c cursor) write(v vec, slice gp) { c.storeLow(c.bytes, v, slice.at(c.slot*vectorBytes)) }

// sweep visits F32 slices. The last few elements go through the same instructions,
// unit at a time, so an element's result does not depend on its place.
func (f *function) sweep(left gp, slices []gp, unroll, unit int, visit func(cursor)) {
	steps := func(vectors, lanes int) {
		f.consume(left, vectors*lanes, func() {
			f.interleaved(vectors, func(slot int) { visit(cursor{f, slot, 4 * lanes}) })
			f.advance(4*vectors*lanes, slices...)
		})
	}
	if unroll > 1 {
		steps(unroll, 4)
	}
	steps(1, 4)
	steps(1, unit)
}

// mapping is a kernel that computes dst from slices and scalars, both named in
// lists with spaces.
type mapping struct {
	name, slices, scalars string
	compute               func(f *function, v []vec) vec // gets a vector of each, in order
}

// mappings writes kernels whose slices are a multiple of unit long.
func (o *file) mappings(unit int, all []mapping) {
	for _, m := range all {
		signature := "(dst, " + strings.ReplaceAll(m.slices, " ", ", ") + " []float32"
		if m.scalars != "" {
			signature += ", " + strings.ReplaceAll(m.scalars, " ", ", ") + " float32"
		}
		defineBest(o, m.name+"ARMv8", signature+")", unrolls, func(f *function, unroll int) { m.write(f, unroll, unit) })
	}
}

func (m mapping) write(f *function, unroll, unit int) {
	slices := []gp{f.base("dst")}
	for slice := range strings.FieldsSeq(m.slices) {
		slices = append(slices, f.base(slice))
	}
	var scalars []vec
	for scalar := range strings.FieldsSeq(m.scalars) {
		scalars = append(scalars, f.scalar(scalar))
	}
	f.sweep(f.length("dst"), slices, unroll, unit, func(c cursor) {
		var v []vec
		for _, slice := range slices[1:] {
			v = append(v, c.read(slice))
		}
		c.write(m.compute(f, append(v, scalars...)), slices[0])
	})
}

// mulAdd is a × b + c.
func (f *function) mulAdd(a, b, c vec) vec {
	sum := f.clone(c)
	f.fmla(sum, a, b)
	return sum
}

// twoProducts is a × b + c × d.
func (f *function) twoProducts(a, b, c, d vec) vec {
	sum := f.fmul(c, d)
	f.fmla(sum, a, b)
	return sum
}

func (o *file) elementwise() {
	o.mappings(1, []mapping{
		{"add", "x y", "", func(f *function, v []vec) vec { return f.fadd(v[0], v[1]) }},
		{"sub", "x y", "", func(f *function, v []vec) vec { return f.fsub(v[0], v[1]) }},
		{"mul", "x y", "", func(f *function, v []vec) vec { return f.fmul(v[0], v[1]) }},
		{"div", "x y", "", func(f *function, v []vec) vec { return f.fdiv(v[0], v[1]) }},
		{"scale", "x", "scale bias", func(f *function, v []vec) vec { return f.mulAdd(v[0], v[1], v[2]) }},
		{"normalize", "x", "centre scale", func(f *function, v []vec) vec { return f.fmul(f.fsub(v[0], v[1]), v[2]) }},
		{"blend", "x y", "a b", func(f *function, v []vec) vec { return f.twoProducts(v[0], v[2], v[1], v[3]) }},
		{"rotate", "x y cos sin", "", func(f *function, v []vec) vec { return f.twoProducts(v[0], v[2], v[1], v[3]) }},
	})
	o.mappings(2, []mapping{
		{"rotatePairs", "x cos sin", "", func(f *function, v []vec) vec { return f.twoProducts(v[0], v[1], f.swapPairs(v[0]), v[2]) }},
	})
}

func (o *file) activations() {
	o.mappings(1, []mapping{
		{"reLU", "x", "", func(f *function, v []vec) vec { return f.fmax(v[0], f.float(0)) }},
		{"siLU", "x", "", func(f *function, v []vec) vec { return f.gated(v[0], f.fneg(v[0])) }},
		{"swiGLU", "x y", "", func(f *function, v []vec) vec { return f.fmul(f.gated(v[0], f.fneg(v[0])), v[1]) }},
		{"geLU", "x", "", func(f *function, v []vec) vec { return f.geLU(v[0]) }},
		{"geLUErf", "x", "", func(f *function, v []vec) vec { return f.geLUErf(v[0]) }},
		{"tanh", "x", "", func(f *function, v []vec) vec { return f.tanh(v[0]) }},
	})
}

func (f *function) geLU(x vec) vec {
	const k = -2 * 0.7978845608028654
	return f.gated(x, f.fmul(f.polynomial(f.fmul(x, x), k*0.044715, k), x))
}

// geLUErf takes the normal distribution's tail from formula 7.1.26 of Abramowitz and Stegun.
func (f *function) geLUErf(x vec) vec {
	size := f.fmin(f.fabs(x), f.float(20))
	t := f.fdiv(f.float(1), f.polynomial(size, 0.3275911/math.Sqrt2, 1))
	series := f.polynomial(t, 1.061405429/2, -1.453152027/2, 1.421413741/2, -0.284496736/2, 0.254829592/2)
	tail := f.fmul(f.fmul(series, t), f.exp(f.fmul(f.fmul(size, size), f.float(-0.5))))
	return f.fsub(f.fmax(x, f.float(0)), f.fmul(size, tail))
}

func (f *function) tanh(x vec) vec {
	// exp(2x) − 1, without losing the digits of a small x.
	power, rest := f.expParts(f.fmin(f.fadd(x, x), f.float(40)))
	less := f.fsub(power, f.float(1))
	f.fmla(less, rest, power)
	return f.fdiv(less, f.fadd(less, f.float(2)))
}

// polynomial takes the highest power's coefficient first.
func (f *function) polynomial(x vec, coefficients ...float32) vec {
	sum := f.float(coefficients[0])
	for _, c := range coefficients[1:] {
		sum = f.mulAdd(sum, x, f.float(c))
	}
	return sum
}

// gated is x ÷ (1 + exp(u)).
func (f *function) gated(x, u vec) vec {
	power, rest := f.expParts(f.fmin(u, f.float(89)))
	return f.fdiv(x, f.mulAdd(f.fadd(rest, f.float(1)), power, f.float(1)))
}

// exp takes x up to 88.
func (f *function) exp(x vec) vec {
	power, rest := f.expParts(x)
	f.fmla(power, rest, power)
	return power
}

// expParts splits exp(x) into power × (1 + rest), where power is a power of 2,
// or 0 from about −88 down, or ∞ at 89. x must not be greater.
func (f *function) expParts(x vec) (power, rest vec) {
	// Adding this rounds to an integer, and leaves its biased exponent in the low bits.
	const rounder = 3<<22 + 127
	const ln2High = 0.693359375 // short enough that its multiples are exact
	r := f.fmax(x, f.float(-88))
	rounded := f.polynomial(r, math.Log2E, rounder)
	n := f.fsub(rounded, f.float(rounder))
	f.fmls(r, n, f.float(ln2High))
	f.fmls(r, n, f.float(math.Ln2-ln2High))
	series := f.polynomial(r, 1.0/720, 1.0/120, 1.0/24, 1.0/6, 1.0/2, 1)
	return f.shift(words4, rounded, 23), f.fmul(series, r)
}

// allow writes a kernel that takes whole words of the mask only.
func (o *file) allow() {
	o.define("allowARMv8", "(dst, x []float32, mask []int32)", func(f *function) {
		dst, x, mask := f.base("dst"), f.base("x"), f.base("mask")
		f.consume(f.length("dst"), 32, func() {
			word := f.broadcast(f.loadLow(4, mask.at(0)), 0)
			for slot := range 8 {
				c, bit := cursor{f, slot, vectorBytes}, uint32(1)<<(4*slot)
				v, allowed := c.read(x), f.binary("VCMTST", words4, word, f.words(bit, 2*bit, 4*bit, 8*bit))
				f.into("VBIF", bytes16, v, f.float(float32(math.Inf(-1))), allowed)
				c.write(v, dst)
			}
			f.advance(4*32, dst, x)
			f.advance(4, mask)
		})
	})
}

// conversions writes kernels that take multiples of 16 elements only.
func (o *file) conversions() {
	for _, t := range []floatType{f16, bf16} {
		o.define(fmt.Sprintf("from%sARMv8", t.name), "(dst []float32, x []uint16)", func(f *function) {
			f.convert(4, 2, func(dst, x mem) {
				for i, v := range t.load16(f, x) {
					f.store(v, dst.plus(i*vectorBytes))
				}
			})
		})
	}
	o.narrowing("toF16ARMv8", func(f *function, a, b vec) vec {
		halves := f.fcvtn(a)
		f.fcvtn2(halves, b)
		return halves
	})
	o.narrowing("toBF16ARMv8", func(f *function, a, b vec) vec { return f.odds(halves8, f.roundBF16(a), f.roundBF16(b)) })
}

func (f *function) convert(dstBytes, xBytes int, sixteen func(dst, x mem)) {
	dst, x := f.base("dst"), f.base("x")
	f.consume(f.length("dst"), 16, func() {
		sixteen(dst.at(0), x.at(0))
		f.advance(16*dstBytes, dst)
		f.advance(16*xBytes, x)
	})
}

func (o *file) narrowing(name string, narrow func(f *function, a, b vec) vec) {
	o.define(name, "(dst []uint16, x []float32)", func(f *function) {
		f.convert(2, 4, func(dst, x mem) {
			v := f32.load16(f, x)
			f.interleaved(2, func(i int) { f.store(narrow(f, v[2*i], v[2*i+1]), dst.plus(i*vectorBytes)) })
		})
	})
}

// roundBF16 leaves its results in the top halves of the lanes.
func (f *function) roundBF16(x vec) vec {
	odd := f.and(f.shift(words4, x, -16), f.words(1))
	result := f.or(x, f.words(0x40<<16)) // a NaN must not round to infinity
	f.insert(result, f.add(words4, f.add(words4, x, f.words(0x7fff)), odd), f.fcmeq(x, x))
	return result
}
