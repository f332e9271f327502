package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// product is the registers of a kernel for vector.Product. Strides are in bytes.
type product struct {
	*generator
	rows                        int
	p, out, b, ahead, cols      reg.Register
	outStride, aStride, bStride reg.Register
}

func (k *product) field(name string) operand.Mem {
	return operand.Mem{Symbol: operand.Symbol{Name: "Product_" + name}, Base: k.p}
}

func (k *product) copyOf(source operand.Op) reg.Register {
	r := k.GP64()
	k.MOVQ(source, r)
	return r
}

func (k *product) stride(name string, shift uint8) reg.Register {
	r := k.copyOf(k.field(name))
	k.SHLQ(operand.U8(shift), r)
	return r
}

func (g *generator) products() {
	for rows := 1; rows <= 6; rows++ {
		g.beginAs(fmt.Sprint("product", rows), "(p *Product)", "(p *byte)")
		k := &product{generator: g, rows: rows, p: g.Load(g.Param("p"), g.GP64())}
		k.out, k.b, k.ahead, k.cols = k.copyOf(k.field("Out")), k.copyOf(k.field("B")), k.copyOf(k.field("Ahead")), k.copyOf(k.field("Cols"))
		k.outStride, k.aStride, k.bStride = k.stride("OutStride", 2), k.stride("AStride", 2), k.stride("BStride", 1)
		widest := 64
		if !g.wide() { // 12 sums at most fit in its 16 registers
			widest = []int{1: 64, 2: 32, 3: 32, 4: 16, 5: 16, 6: 16}[rows]
		}
		for cols := widest; cols >= 16; cols /= 2 {
			k.bands(cols)
		}
		g.end()
	}
}

// bands computes bands of a width for as long as they fit.
func (k *product) bands(cols int) {
	band, summing, narrower := k.label("band"), k.label("sum"), k.label("narrower")
	k.Label(string(band))
	k.CMPQ(k.cols, operand.U8(cols))
	k.JLT(narrower)
	sums := make([][]vec, k.rows)
	for r := range sums {
		for range cols / k.lanes {
			sums[r] = append(sums[r], k.zero())
		}
	}
	k.CMPB(k.field("Fresh"), operand.U8(0))
	k.JNE(summing)
	k.eachSum(sums, func(sum vec, at operand.Mem) { k.VMOVUPS(at, sum) })
	k.Label(string(summing))
	k.accumulate(sums)
	k.eachSum(sums, func(sum vec, at operand.Mem) { k.VMOVUPS(sum, at) })
	k.ADDQ(operand.U32(4*cols), k.out)
	k.ADDQ(operand.U32(2*cols), k.b)
	k.SUBQ(operand.U8(cols), k.cols)
	k.JMP(band)
	k.Label(string(narrower))
}

func (k *product) eachSum(sums [][]vec, visit func(vec, operand.Mem)) {
	row := k.copyOf(k.out)
	for r := range sums {
		if r > 0 {
			k.ADDQ(k.outStride, row)
		}
		for i, sum := range sums[r] {
			visit(sum, operand.Mem{Base: row, Disp: 4 * k.lanes * i})
		}
	}
}

func (k *product) accumulate(sums [][]vec) {
	// Each pointer into A reaches three rows.
	a := []reg.Register{k.copyOf(k.field("A"))}
	if k.rows > 3 {
		a = append(a, k.GP64())
		k.LEAQ(operand.Mem{Base: a[0], Index: k.aStride, Scale: 2}, a[1])
		k.ADDQ(k.aStride, a[1])
	}
	b, depth, loop := k.copyOf(k.b), k.copyOf(k.field("Depth")), k.label("depth")
	fromA := func(r int) vec {
		at := operand.Mem{Base: a[r/3]}
		if r%3 > 0 {
			at.Index, at.Scale = k.aStride, uint8(r%3)
		}
		return k.apply(k.VBROADCASTSS, at)
	}
	fromB := func(i int) vec { return k.apply(k.VCVTPH2PS, operand.Mem{Base: b, Disp: 2 * k.lanes * i}) }

	k.Label(string(loop))
	if width := len(sums[0]); k.rows <= width {
		k.outer(k.rows, width, fromA, fromB, func(r, i int) vec { return sums[r][i] })
	} else {
		k.outer(width, k.rows, fromB, fromA, func(i, r int) vec { return sums[r][i] })
	}
	consumed := 2 * k.lanes * len(sums[0])
	for line := 0; line < consumed; line += 64 {
		k.PREFETCHT1(operand.Mem{Base: k.ahead, Disp: line})
	}
	k.ADDQ(operand.U32(consumed), k.ahead)
	k.ADDQ(k.bStride, b)
	for _, pointer := range a {
		k.ADDQ(operand.U8(4), pointer)
	}
	k.DECQ(depth)
	k.JNZ(loop)
}

// outer adds every product of a few vectors, which stay in registers, and many.
func (k *product) outer(few, many int, loadFew, loadMany func(int) vec, sum func(i, j int) vec) {
	held := make([]vec, few)
	for i := range held {
		held[i] = loadFew(i)
	}
	for j := range many {
		passing := loadMany(j)
		for i, v := range held {
			k.VFMADD231PS(v, passing, sum(i, j))
		}
	}
}

func (g *generator) prefetch() {
	g.begin("prefetch", "(x []byte)")
	at, end, loop := g.base("x"), g.length("x"), g.label("line")
	g.ADDQ(at, end)
	g.Label(string(loop))
	g.PREFETCHT1(operand.Mem{Base: at})
	g.ADDQ(operand.U8(64), at)
	g.CMPQ(at, end)
	g.JCS(loop)
	g.RET()
}
