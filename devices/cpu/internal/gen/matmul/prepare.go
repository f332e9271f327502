package main

import (
	"math"

	op "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/weft/weft/devices/cpu/internal/gen/layout"
)

const prepareSignature = "func(dst *byte, x *float32, blocks int)"

func low(x op.Op) op.Op { return x.(reg.VecVirtual).AsX() }

func (a *assembler) constantFloat(f float32) op.Mem { return a.constant32(math.Float32bits(f)) }

func (a *assembler) swapHalves(x op.Op) op.Op { return a.do(a.VPERMQ, op.U8(0x4e), x) }

// foldHalves combines the four lanes of each half of x, leaving the result in all four.
func (a *assembler) foldHalves(combine func(...op.Op), x op.Op) op.Op {
	x = a.do(combine, x, a.do(a.VPSHUFD, op.U8(0x4e), x))
	return a.do(combine, x, a.do(a.VPSHUFD, op.U8(0xb1), x))
}

// scales returns a block's scale and the factor that rounds it to bytes.
// Magnitudes are compared as integers, so that a NaN wins and spreads.
func (a *assembler) scales(x op.Mem, length int) (scale, factor op.Op) {
	magnitude := a.load(a.constant32(math.MaxInt32))
	var peak op.Op
	for at := 0; at < 4*length; at += a.vectorBytes {
		next := a.bitwise(a.VPAND, a.VPANDD, x.Offset(at), magnitude)
		if at > 0 {
			a.VPMAXSD(peak, next, next)
		}
		peak = next
	}
	peak = a.foldHalves(a.VPMAXSD, a.do(a.VPMAXSD, peak, a.swapHalves(peak)))
	limit := a.load(a.constantFloat(127))
	return a.do(a.VDIVPS, limit, peak), a.do(a.VDIVPS, a.do(a.VPMAXSD, a.constantFloat(1e-30), peak), limit)
}

// roundSpan stores 32 bytes. For each 16 of them, it returns the sums of the
// first two and of the last two of every four, as a pair of 16-bit numbers.
func (a *assembler) roundSpan(dst, x op.Mem, factor op.Op) op.Op {
	var ints [4]op.Op
	for i := range ints {
		ints[i] = a.do(a.VCVTPS2DQ, a.do(a.VMULPS, a.vectorOf(x, i), factor))
	}
	values := a.do(a.VPACKSSWB, a.do(a.VPACKSSDW, ints[3], ints[2]), a.do(a.VPACKSSDW, ints[1], ints[0]))
	var order []byte
	for _, lane := range []byte{0, 4, 1, 5, 2, 6, 3, 7} {
		order = append(order, lane, 0, 0, 0)
	}
	values = a.do(a.VPERMD, values, a.load(a.constant(order...)))
	a.VMOVUPS(values, dst)
	return a.foldHalves(a.VPADDW, a.do(a.VPMADDUBSW, values, a.load(a.constant(1))))
}

func (a *assembler) prepareNarrow() {
	a.begin("prepareNarrowAVX2", prepareSignature)
	dst, x := a.pointer("dst"), a.pointer("x")
	a.repeat(a.argument("blocks"), func() {
		scale, factor := a.scales(x, spanLen)
		pair := a.roundSpan(dst, x, factor)
		pair = a.do(a.VPADDW, pair, a.swapHalves(pair))
		sum := a.do(a.VCVTDQ2PS, a.do(a.VPMADDWD, a.constant16(1), pair))
		a.VMOVD(low(scale), dst.Offset(layout.NarrowScaleAt))
		a.VMOVD(low(a.do(a.VMULPS, scale, sum)), dst.Offset(layout.NarrowSumAt))
		a.VMOVD(low(a.do(a.VPMULLW, a.constant16(-8), pair)), dst.Offset(layout.NarrowCentre8At))
		a.VMOVD(low(a.do(a.VPMULLW, a.constant16(-16), pair)), dst.Offset(layout.NarrowCentre16At))
		a.advance(x, 4*spanLen)
		a.advance(dst, layout.NarrowBytes)
	})
	a.end()
}

func (a *assembler) prepareWide() {
	const spans = 8
	a.begin("prepareWideAVX2", prepareSignature)
	dst, x := a.pointer("dst"), a.pointer("x")
	trailer := dst.Offset(spans * layout.WideSpanBytes)
	a.repeat(a.argument("blocks"), func() {
		scale, factor := a.scales(x, spans*spanLen)
		a.VMOVD(low(scale), trailer.Offset(layout.WideScaleAt))
		for i := range spans {
			span := dst.Offset(i * layout.WideSpanBytes)
			first := a.roundSpan(span, x.Offset(4*spanLen*i), factor)
			second := a.swapHalves(first)
			centres := a.do(a.VPMULLW, a.constant16(-32), a.do(a.VPUNPCKLDQ, second, first))
			a.VMOVQ(low(centres), span.Offset(layout.WideCentre32At))
			halves := a.do(a.VPMADDWD, a.constant16(-1), a.do(a.VPUNPCKLDQ, second, first))
			halves = a.do(a.VPSHUFLW, op.U8(0x08), halves)
			a.VMOVD(low(halves), trailer.Offset(layout.WideHalfSumsAt+4*i))
			a.VPEXTRW(op.U8(0), low(a.do(a.VPMADDWD, a.constant16(1), halves)), trailer.Offset(layout.WideSumsAt+2*i))
		}
		a.advance(x, 4*spans*spanLen)
		a.advance(dst, spans*layout.WideSpanBytes+layout.WideTrailerBytes)
	})
	a.end()
}
