package main

import (
	"fmt"
	"math"
	"slices"

	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

type vec = reg.VecVirtual

// generator writes one tier's kernels. Operands go in Go's order, the result last.
type generator struct {
	*build.Context
	tier         string
	lanes        int
	declarations string
	constants    [][]uint32
	labels       int
}

func (g *generator) wide() bool { return g.lanes == 16 }

func (g *generator) vec() vec {
	if g.wide() {
		return g.ZMM()
	}
	return g.YMM()
}

func (g *generator) zero() vec {
	v := g.vec()
	g.VXORPS(v, v, v)
	return v
}

// apply returns a new register that holds an instruction's result.
func (g *generator) apply(instruction func(...operand.Op), sources ...operand.Op) vec {
	v := g.vec()
	instruction(append(sources, v)...)
	return v
}

func (g *generator) label(name string) operand.LabelRef {
	g.labels++
	return operand.LabelRef(fmt.Sprint(name, g.labels))
}

func (g *generator) begin(name, signature string) {
	g.beginAs(name, signature, signature)
}

// beginAs declares a signature with types that avo cannot see, in place of one
// of the same sizes.
func (g *generator) beginAs(name, declared, signature string) {
	g.declarations += fmt.Sprintf("\n//go:noescape\nfunc %s%s%s\n", name, g.tier, declared)
	g.labels = 0
	g.Function(name + g.tier)
	g.Attributes(attr.NOSPLIT)
	g.SignatureExpr("func" + signature)
}

func (g *generator) end() {
	g.VZEROUPPER()
	g.RET()
}

func (g *generator) base(slice string) reg.Register { return g.Load(g.Param(slice).Base(), g.GP64()) }
func (g *generator) length(slice string) reg.Register {
	return g.Load(g.Param(slice).Len(), g.GP64())
}

// scalar broadcasts a parameter.
func (g *generator) scalar(name string) vec {
	return g.apply(g.VBROADCASTSS, g.address(name))
}

func (g *generator) address(parameter string) operand.Mem {
	resolved, err := g.Param(parameter).Resolve()
	if err != nil {
		panic(err)
	}
	return resolved.Addr
}

// table is a constant vector in memory.
func (g *generator) table(lanes []uint32) operand.Mem {
	i := slices.IndexFunc(g.constants, func(c []uint32) bool { return slices.Equal(c, lanes) })
	if i < 0 {
		i, g.constants = len(g.constants), append(g.constants, lanes)
	}
	return operand.NewDataAddr(operand.NewStaticSymbol("constants"), i*4*g.lanes)
}

func (g *generator) bits(b uint32) operand.Mem   { return g.table(slices.Repeat([]uint32{b}, g.lanes)) }
func (g *generator) float(f float32) operand.Mem { return g.bits(math.Float32bits(f)) }
func (g *generator) splat(f float32) vec         { return g.apply(g.VMOVUPS, g.float(f)) }

func (g *generator) emitConstants() {
	g.StaticGlobal("constants")
	g.DataAttributes(attr.RODATA | attr.NOPTR)
	for pair := range slices.Chunk(slices.Concat(g.constants...), 2) {
		g.AppendDatum(operand.U64(uint64(pair[0]) | uint64(pair[1])<<32))
	}
}

// cursor is the place of one vector in a sweep over slices.
type cursor struct {
	*generator
	index reg.Register
	slot  int          // among the vectors of an unrolled step
	mask  reg.Register // of the lanes that exist, or nil if all do
}

func (c cursor) at(base reg.Register, size int) operand.Mem {
	return operand.Mem{Base: base, Index: c.index, Scale: uint8(size), Disp: c.slot * c.lanes * size}
}

// load gives zeros in lanes that do not exist.
func (c cursor) load(base reg.Register) vec {
	v := c.vec()
	switch {
	case c.mask == nil:
		c.VMOVUPS(c.at(base, 4), v)
	case c.wide():
		c.VMOVUPS_Z(c.at(base, 4), c.mask, v)
	default:
		c.VMASKMOVPS(c.at(base, 4), c.mask, v)
	}
	return v
}

func (c cursor) store(v vec, base reg.Register) {
	switch {
	case c.mask == nil:
		c.VMOVUPS(v, c.at(base, 4))
	case c.wide():
		c.VMOVUPS(v, c.mask, c.at(base, 4))
	default:
		c.VMASKMOVPS(v, c.mask, c.at(base, 4))
	}
}

// or replaces the lanes of v that do not exist.
func (c cursor) or(v vec, filler float32) vec {
	if c.mask == nil {
		return v
	}
	return c.choose(c.mask, v, c.splat(filler))
}

func (g *generator) choose(mask reg.Register, yes, no vec) vec {
	v := g.vec()
	if g.wide() {
		g.VBLENDMPS(yes, no, mask, v)
	} else {
		g.VBLENDVPS(mask, yes, no, v)
	}
	return v
}

func (g *generator) newMask() reg.Register {
	if g.wide() {
		return g.K()
	}
	return g.YMM()
}

// steps visits unroll vectors at a time while as many are left before n.
func (g *generator) steps(index, n reg.Register, unroll int, visit func(cursor)) {
	loop, test, last := g.label("loop"), g.label("test"), g.GP64()
	g.LEAQ(operand.Mem{Base: n, Disp: -unroll * g.lanes}, last)
	g.JMP(test)
	g.Label(string(loop))
	for slot := range unroll {
		visit(cursor{generator: g, index: index, slot: slot})
	}
	g.ADDQ(operand.U8(unroll*g.lanes), index)
	g.Label(string(test))
	g.CMPQ(index, last)
	g.JLE(loop)
}

func (g *generator) counter() reg.Register {
	index := g.GP64()
	g.XORQ(index, index)
	return index
}

// sweep visits n elements. The last few go through the same instructions under a
// mask, so an element's result does not depend on its place.
func (g *generator) sweep(n reg.Register, unroll int, visit func(cursor)) {
	index, done := g.counter(), g.label("done")
	if unroll > 1 {
		g.steps(index, n, unroll, visit)
	}
	g.steps(index, n, 1, visit)
	g.SUBQ(index, n)
	g.JZ(done)
	order := make([]uint32, g.lanes)
	for i := range order {
		order[i] = uint32(i)
	}
	left, mask := g.XMM(), g.newMask()
	g.VMOVQ(n, left)
	g.VPCMPGTD(g.table(order), g.apply(g.VPBROADCASTD, left), mask)
	visit(cursor{generator: g, index: index, mask: mask})
	g.Label(string(done))
}
