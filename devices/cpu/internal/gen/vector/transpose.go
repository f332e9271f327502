package main

import (
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// transpose writes the kernel that turns 16 rows of 16-bit numbers into columns. Each
// half of a register does a block of 8 × 8. Wider registers shuffle no faster.
func (g *generator) transpose() {
	g.begin("transpose", "(dst, src []uint16, dstStride, srcStride, cols int)")
	dst, src, left := g.base("dst"), g.base("src"), g.Load(g.Param("cols"), g.GP64())
	dstStride, srcStride := g.Load(g.Param("dstStride"), g.GP64()), g.Load(g.Param("srcStride"), g.GP64())
	g.ADDQ(dstStride, dstStride)
	g.ADDQ(srcStride, srcStride)
	block, upper, lower := g.label("block"), g.GP64(), g.GP64()
	g.Label(string(block))
	g.MOVQ(src, upper)
	g.LEAQ(operand.Mem{Base: src, Index: srcStride, Scale: 8}, lower)
	// The allocator would pick registers that AVX2 lacks.
	rows := []reg.VecPhysical{reg.Y0, reg.Y1, reg.Y2, reg.Y3, reg.Y4, reg.Y5, reg.Y6, reg.Y7}
	shuffled := []reg.VecPhysical{reg.Y8, reg.Y9, reg.Y10, reg.Y11, reg.Y12, reg.Y13, reg.Y14, reg.Y15}
	for i := range rows {
		g.VMOVDQU(operand.Mem{Base: upper}, rows[i].AsX())
		g.VINSERTI128(operand.U8(1), operand.Mem{Base: lower}, rows[i], rows[i])
		g.ADDQ(srcStride, upper)
		g.ADDQ(srcStride, lower)
	}
	// Three perfect shuffles of a block's 64 elements swap its rows and columns.
	for range 3 {
		for i := range 4 {
			g.VPUNPCKLWD(rows[i+4], rows[i], shuffled[2*i])
			g.VPUNPCKHWD(rows[i+4], rows[i], shuffled[2*i+1])
		}
		rows, shuffled = shuffled, rows
	}
	for _, row := range rows {
		g.VMOVDQU(row, operand.Mem{Base: dst})
		g.ADDQ(dstStride, dst)
	}
	g.ADDQ(operand.U8(16), src)
	g.SUBQ(operand.U8(8), left)
	g.JGT(block)
	g.end()
}
