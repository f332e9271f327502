package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// form is one of vector's formats of B.
type form struct {
	name string
	size int // of an element
}

var (
	halves       = form{"halves", 2}
	columnScaled = form{"columnScaled", 1}
	rowScaled    = form{"rowScaled", 1}
)

// product is the registers of a kernel for vector.Product. Strides are in bytes.
type product struct {
	*generator
	format           form
	rows             int
	p, column, ahead reg.Register
	aStride, bStride reg.Register
	aheadGap         reg.Register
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

// at is the address of the band in one of the operands.
func (k *product) at(name string, size int) reg.Register {
	r := k.copyOf(k.field(name))
	k.LEAQ(operand.Mem{Base: r, Index: k.column, Scale: uint8(size)}, r)
	return r
}

func (g *generator) products() {
	for _, f := range []form{halves, columnScaled, rowScaled} {
		for rows := 1; rows <= 6; rows++ {
			g.beginAs(fmt.Sprint(f.name, rows), "(p *Product)", "(p *byte)")
			k := &product{generator: g, format: f, rows: rows, p: g.Load(g.Param("p"), g.GP64()), column: g.counter()}
			k.ahead, k.aStride, k.bStride = k.copyOf(k.field("Ahead")), k.stride("AStride", 2), k.copyOf(k.field("BStride"))
			k.aheadGap = k.copyOf(k.field("Beyond"))
			k.SUBQ(k.ahead, k.aheadGap)
			widest := 64
			if !g.wide() { // 12 sums at most fit in its 16 registers
				widest = []int{1: 64, 2: 32, 3: 32, 4: 16, 5: 16, 6: 16}[rows]
			}
			if f == rowScaled {
				widest = min(widest, 32)
			}
			if f == rowScaled && rows == 3 && !g.wide() { // the scale needs a register
				widest = 16
			}
			for cols := widest; cols >= 16; cols /= 2 {
				k.bands(cols)
			}
			g.end()
		}
	}
}

// bands computes bands of a width for as long as they fit.
func (k *product) bands(cols int) {
	band, summing, narrower, end := k.label("band"), k.label("sum"), k.label("narrower"), k.GP64()
	k.Label(string(band))
	k.LEAQ(operand.Mem{Base: k.column, Disp: cols}, end)
	k.CMPQ(end, k.field("Cols"))
	k.JGT(narrower)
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
	k.ADDQ(operand.U8(cols), k.column)
	k.JMP(band)
	k.Label(string(narrower))
}

func (k *product) eachSum(sums [][]vec, visit func(vec, operand.Mem)) {
	row, stride := k.at("Out", 4), k.stride("OutStride", 2)
	for r := range sums {
		if r > 0 {
			k.ADDQ(stride, row)
		}
		for i, sum := range sums[r] {
			visit(sum, operand.Mem{Base: row, Disp: 4 * k.lanes * i})
		}
	}
}

// walk is the pointers that move along the depth. Each into A reaches three rows.
type walk struct {
	a         []reg.Register
	b, scales reg.Register
}

func (k *product) accumulate(sums [][]vec) {
	w := walk{a: []reg.Register{k.copyOf(k.field("A"))}, b: k.at("B", k.format.size)}
	if k.rows > 3 {
		w.a = append(w.a, k.GP64())
		k.LEAQ(operand.Mem{Base: w.a[0], Index: k.aStride, Scale: 2}, w.a[1])
		k.ADDQ(k.aStride, w.a[1])
	}
	switch k.format {
	case columnScaled:
		w.scales = k.at("Scales", 4)
	case rowScaled:
		w.scales = k.copyOf(k.field("Scales"))
	}
	depth := k.copyOf(k.field("Depth"))
	// The main loop reads at least two lines in a turn, one for each stream of prefetches.
	for _, steps := range []int{max(4, 128/(k.format.size*k.lanes*len(sums[0]))), 1} {
		loop, done := k.label("depth"), k.label("done")
		k.SUBQ(operand.U8(steps), depth)
		k.JLT(done)
		k.Label(string(loop))
		k.turn(w, sums, steps)
		k.SUBQ(operand.U8(steps), depth)
		k.JGE(loop)
		k.Label(string(done))
		k.ADDQ(operand.U8(steps), depth)
	}
}

// turn takes some steps of depth, and prefetches as many bytes as it reads.
func (k *product) turn(w walk, sums [][]vec, steps int) {
	width := len(sums[0])
	consumed := k.format.size * k.lanes * width
	for t := range steps {
		fromA := func(r int) vec {
			at := operand.Mem{Base: w.a[r/3], Disp: 4 * t}
			if r%3 > 0 {
				at.Index, at.Scale = k.aStride, uint8(r%3)
			}
			return k.apply(k.VBROADCASTSS, at)
		}
		if fromB := k.loader(w, t); k.rows <= width {
			k.outer(k.rows, width, fromA, fromB, func(r, i int) vec { return sums[r][i] })
		} else {
			k.outer(width, k.rows, fromB, fromA, func(i, r int) vec { return sums[r][i] })
		}
		for line := (t*consumed + 63) &^ 63; line < (t+1)*consumed; line += 64 {
			at := operand.Mem{Base: k.ahead, Disp: line / 128 * 64}
			if line%128 > 0 {
				at.Index, at.Scale = k.aheadGap, 1
			}
			k.PREFETCHT0(at)
		}
		k.ADDQ(k.bStride, w.b)
	}
	k.ADDQ(operand.U32(steps*consumed/2), k.ahead)
	for _, pointer := range w.a {
		k.ADDQ(operand.U8(4*steps), pointer)
	}
	if k.format == rowScaled {
		k.ADDQ(operand.U8(4*steps), w.scales)
	}
}

// loader widens the vectors of one row of B.
func (k *product) loader(w walk, t int) func(i int) vec {
	var rowScale vec
	if k.format == rowScaled {
		rowScale = k.apply(k.VBROADCASTSS, operand.Mem{Base: w.scales, Disp: 4 * t})
	}
	return func(i int) vec {
		at := operand.Mem{Base: w.b, Disp: k.format.size * k.lanes * i}
		if k.format == halves {
			return k.apply(k.VCVTPH2PS, at)
		}
		whole := k.apply(k.VCVTDQ2PS, k.apply(k.VPMOVSXBD, at))
		if k.format == rowScaled {
			return k.mul(whole, rowScale)
		}
		return k.mul(whole, operand.Mem{Base: w.scales, Disp: 4 * k.lanes * i})
	}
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
