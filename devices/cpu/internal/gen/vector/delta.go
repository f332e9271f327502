package main

import (
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// delta is the registers of the kernel for vector.Delta. Strides are in bytes.
type delta struct {
	*generator
	d, column, fromStride, toStride reg.Register
	decay                           vec
}

func (k *delta) field(name string) operand.Mem {
	return operand.Mem{Symbol: operand.Symbol{Name: "Delta_" + name}, Base: k.d}
}

func (k *delta) load(name string) reg.Register {
	r := k.GP64()
	k.MOVQ(k.field(name), r)
	return r
}

// at is the address of the band in one of the operands.
func (k *delta) at(name string) reg.Register {
	r := k.load(name)
	k.LEAQ(operand.Mem{Base: r, Index: k.column, Scale: 4}, r)
	return r
}

func (k *delta) vector(row reg.Register, i int) operand.Mem {
	return operand.Mem{Base: row, Disp: 4 * k.lanes * i}
}

func (g *generator) delta() {
	g.beginAs("delta", "(d *Delta)", "(d *byte)")
	k := &delta{generator: g, d: g.Load(g.Param("d"), g.GP64()), column: g.counter()}
	k.fromStride, k.toStride, k.decay = k.load("FromStride"), k.load("ToStride"), g.apply(g.VBROADCASTSS, k.field("Decay"))
	k.SHLQ(operand.U8(2), k.fromStride)
	k.SHLQ(operand.U8(2), k.toStride)
	widest := 32 // a vector of columns takes two registers
	if g.wide() {
		widest = 128
	}
	for cols := widest; cols >= 16; cols /= 2 {
		k.bands(cols)
	}
	g.end()
}

// bands computes bands of a width for as long as they fit.
func (k *delta) bands(cols int) {
	band, narrower, update, end := k.label("band"), k.label("narrower"), k.label("update"), k.GP64()
	k.Label(string(band))
	k.LEAQ(operand.Mem{Base: k.column, Disp: cols}, end)
	k.CMPQ(end, k.field("Cols"))
	k.JGT(narrower)
	changes, value := make([]vec, cols/k.lanes), k.at("Value")
	for i := range changes {
		changes[i] = k.apply(k.VMOVUPS, k.vector(value, i))
	}
	k.CMPB(k.field("Corrects"), operand.U8(0))
	k.JEQ(update)
	k.correct(changes)
	k.Label(string(update))
	k.update(changes)
	k.ADDQ(operand.U8(cols/2), k.column) // twice, since 128 is no signed byte
	k.ADDQ(operand.U8(cols/2), k.column)
	k.JMP(band)
	k.Label(string(narrower))
}

func (k *delta) zeros(n int) []vec {
	sums := make([]vec, n)
	for i := range sums {
		sums[i] = k.zero()
	}
	return sums
}

// eachRow visits the rows of the band of From, each with its index and its element of the key.
func (k *delta) eachRow(visit func(from, t reg.Register, key vec)) {
	from, key, t, loop := k.at("From"), k.load("Key"), k.counter(), k.label("row")
	k.Label(string(loop))
	visit(from, t, k.apply(k.VBROADCASTSS, operand.Mem{Base: key, Index: t, Scale: 4}))
	k.ADDQ(k.fromStride, from)
	k.INCQ(t)
	k.CMPQ(t, k.field("Depth"))
	k.JLT(loop)
}

// correct turns values into their weighted differences from what the state recalls.
func (k *delta) correct(changes []vec) {
	recalled := k.zeros(len(changes))
	k.eachRow(func(from, _ reg.Register, key vec) {
		for i, sum := range recalled {
			k.VFMADD231PS(k.vector(from, i), key, sum)
		}
	})
	beta := k.apply(k.VBROADCASTSS, k.field("Beta"))
	for i, change := range changes {
		k.VFNMADD231PS(recalled[i], k.decay, change)
		k.VMULPS(beta, change, change)
	}
}

func (k *delta) update(changes []vec) {
	sums, to, queries := k.zeros(len(changes)), k.at("To"), k.load("Query")
	k.eachRow(func(from, t reg.Register, key vec) {
		query := k.apply(k.VBROADCASTSS, operand.Mem{Base: queries, Index: t, Scale: 4})
		for i, change := range changes {
			state := k.mul(k.decay, k.vector(from, i))
			k.VFMADD231PS(change, key, state)
			k.VMOVUPS(state, k.vector(to, i))
			k.VFMADD231PS(state, query, sums[i])
		}
		k.ADDQ(k.toStride, to)
	})
	out := k.at("Out")
	for i, sum := range sums {
		k.VMOVUPS(sum, k.vector(out, i))
	}
}
