package main

import op "github.com/mmcloughlin/avo/operand"

// The loops here do nothing useful as fast as the machine can, as yardsticks for benchmarks.

func (a *assembler) readLimit() {
	a.begin("readLimit", "func(data *byte, lines int)")
	a.Doc("readLimit loads cache lines.")
	data := a.pointer("data")
	a.repeat("line", a.argument("lines"), func() {
		a.PREFETCHT0(data.Offset(prefetchDistance))
		a.line(func(v int) op.Op { return a.vectorOf(data, v) })
		a.advance(data, lineBytes)
	})
	a.end()
}

func (a *assembler) multiplyLimit() {
	const products = 768
	name := a.begin("multiplyLimit"+a.suffix, "func(rounds int)")
	a.Doc(name + " multiplies and adds 768 pairs of bytes a round.")
	x := a.zero()
	sums := make([]op.Op, products/a.vectorBytes)
	const chains = 12
	for i := range sums {
		if i < chains {
			sums[i] = a.zero()
		} else {
			sums[i] = sums[i-chains]
		}
	}
	a.repeat("round", a.argument("rounds"), func() {
		for _, sum := range sums {
			if a.dotProduct {
				a.VPDPBUSD(x, x, sum)
			} else {
				a.VPADDW(a.do(a.VPMADDUBSW, x, x), sum, sum)
			}
		}
	})
	a.end()
}
