package main

import op "github.com/mmcloughlin/avo/operand"

// The loops here do nothing useful as fast as the machine can, as yardsticks for benchmarks.

func (a *assembler) readLimit() {
	a.begin("readLimit", "func(data *byte, size int)")
	a.Doc("readLimit loads a multiple of 256 bytes, as four streams: more than one keeps memory busier.")
	data, quarter, lines := a.pointer("data"), a.argument("size"), a.argument("size")
	a.SHRQ(op.U8(2), quarter)
	a.SHRQ(op.U8(8), lines)
	second := op.Mem{Base: a.GP64()}
	a.LEAQ(data.Idx(quarter, 2), second.Base)
	a.repeat(lines, func() {
		for _, half := range []op.Mem{data, second} {
			for _, stream := range []op.Mem{half, half.Idx(quarter, 1)} {
				a.line(func(v int) op.Op { return a.vectorOf(stream, v) })
			}
			a.advance(half, lineBytes)
		}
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
	a.repeat(a.argument("rounds"), func() {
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
