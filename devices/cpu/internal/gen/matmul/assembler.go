package main

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"

	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/ir"
	op "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/weft/weft/devices/cpu/internal/gen/layout"
)

const (
	tileRows  = 16           // weight rows that are interleaved
	lineBytes = 4 * tileRows // a line is four bytes from each, and one cache line
)

// isa is what the kernels need to know about an instruction set.
type isa struct {
	suffix      string
	vectorBytes int
	registers   int
	// dotProduct is set if bytes multiply straight into 32-bit sums. Otherwise
	// they go through 16-bit sums, which must be widened before they overflow.
	dotProduct bool
	// The activation rows in the register tile of a matrix-matrix kernel.
	blockPanelRows, floatPanelRows int
	// pairRows, if set, is those of a kernel that takes two tiles at once.
	pairRows int
}

var (
	avx2    = isa{suffix: "AVX2", vectorBytes: 32, registers: 16, blockPanelRows: 4, floatPanelRows: 6}
	avxVNNI = isa{suffix: "AVXVNNI", vectorBytes: 32, registers: 16, dotProduct: true, blockPanelRows: 5}
	avx512  = isa{suffix: "AVX512", vectorBytes: 64, registers: 32, dotProduct: true, blockPanelRows: 8, floatPanelRows: 8, pairRows: 6}
	vbmi    = isa{suffix: "VBMI", vectorBytes: 64, registers: 32, dotProduct: true, pairRows: avx512.pairRows}
	amx     = isa{suffix: "AMX", vectorBytes: 64, registers: 32, dotProduct: true}
)

// assembler emits one file, and hides the width of a vector.
type assembler struct {
	*build.Context
	isa
	constants map[string]op.Mem
	masks     map[byte]op.Op // held in registers by the current function
	labels    int
	paired    bool // the current function takes a line from each of two panels
}

func newAssembler(set isa) *assembler {
	return &assembler{Context: build.NewContext(), isa: set, constants: map[string]op.Mem{}}
}

func (a *assembler) begin(name, signature string) string {
	a.masks, a.labels, a.paired = nil, 0, false
	a.Function(name)
	a.Attributes(attr.NOSPLIT)
	a.Pragma("noescape")
	a.SignatureExpr(signature)
	return name
}

func (a *assembler) end() {
	a.VZEROUPPER()
	a.RET()
}

// checkRegisters fails where avo, which knows 32 vector registers, used more than the CPU has.
func (a *assembler) checkRegisters(file *ir.File) error {
	for _, f := range file.Functions() {
		for _, instruction := range f.Instructions() {
			for _, r := range instruction.Registers() {
				if r.Kind() == reg.KindVector && int(reg.ToPhysical(r).PhysicalIndex()) >= a.registers {
					return fmt.Errorf("%s needs more than %d vector registers", f.Name, a.registers)
				}
			}
		}
	}
	return nil
}

func (a *assembler) argument(name string) reg.Register { return a.Load(a.Param(name), a.GP64()) }

func (a *assembler) pointer(name string) op.Mem { return op.Mem{Base: a.argument(name)} }

func (a *assembler) advance(p op.Mem, bytes int) { a.ADDQ(op.I32(bytes), p.Base) }

// repeat runs body count times, which is at least once.
func (a *assembler) repeat(count reg.Register, body func()) {
	label := a.newLabel("loop")
	body()
	a.DECQ(count)
	a.JNZ(label)
}

// unrolled has body do count things, many at a time and then one by one. It uses count up.
func (a *assembler) unrolled(count reg.Register, many int, body func(n int)) {
	a.JMP(op.LabelRef("test"))
	a.Label("many")
	body(many)
	a.Label("test")
	a.SUBQ(op.U8(many), count)
	a.JGE(op.LabelRef("many"))
	a.ADDQ(op.U8(many), count)
	a.JZ(op.LabelRef("done"))
	a.repeat(count, func() { body(1) })
	a.Label("done")
}

// newLabel marks this place with a name that the function has not used yet.
func (a *assembler) newLabel(name string) op.LabelRef {
	a.labels++
	name += strconv.Itoa(a.labels)
	a.Label(name)
	return op.LabelRef(name)
}

func (a *assembler) copyOf(r reg.Register) reg.Register {
	own := a.GP64()
	a.MOVQ(r, own)
	return own
}

// vectorsPerLine is the number of vectors that cover a tile's rows.
func (a *assembler) vectorsPerLine() int {
	if a.paired {
		return 2
	}
	return lineBytes / a.vectorBytes
}

// vectorOf is the address of vector v of a line.
func (a *assembler) vectorOf(line op.Mem, v int) op.Mem { return line.Offset(v * a.vectorBytes) }

func (a *assembler) vector() reg.VecVirtual {
	if a.vectorBytes == 64 {
		return a.ZMM()
	}
	return a.YMM()
}

// constant is a vector in memory that repeats a pattern.
func (a *assembler) constant(pattern ...byte) op.Mem {
	name := fmt.Sprintf("repeat%x", pattern)
	if len(pattern) > 16 {
		name = fmt.Sprintf("table%08x", crc32.ChecksumIEEE(pattern))
	}
	if _, ok := a.constants[name]; !ok {
		a.constants[name] = a.StaticGlobal(name)
		a.DataAttributes(attr.RODATA | attr.NOPTR)
		for word := range slices.Chunk(slices.Repeat(pattern, a.vectorBytes/len(pattern)), 8) {
			a.AppendDatum(op.U64(binary.LittleEndian.Uint64(word)))
		}
	}
	return a.constants[name]
}

func (a *assembler) constant16(n int) op.Mem { return a.constant(byte(n), byte(n>>8)) }

func (a *assembler) constant32(n uint32) op.Mem {
	return a.constant(binary.LittleEndian.AppendUint32(nil, n)...)
}

// do returns the result of an instruction in a new vector.
func (a *assembler) do(instruction func(...op.Op), operands ...op.Op) op.Op {
	result := a.vector()
	instruction(append(operands, result)...)
	return result
}

// load returns x in a register.
func (a *assembler) load(x op.Op) op.Op {
	if op.IsRegister(x) {
		return x
	}
	return a.do(a.VMOVUPS, x)
}

// move copies a vector, even from memory to memory.
func (a *assembler) move(from, to op.Op) {
	if op.IsMem(to) {
		from = a.load(from)
	}
	a.VMOVUPS(from, to)
}

// line loads each vector of a line.
func (a *assembler) line(vector func(v int) op.Op) []op.Op {
	line := make([]op.Op, a.vectorsPerLine())
	for v := range line {
		line[v] = a.load(vector(v))
	}
	return line
}

func (a *assembler) broadcast(x op.Mem) op.Op { return a.do(a.VBROADCASTSS, x) }

func (a *assembler) zero() op.Op {
	v := a.vector()
	a.VXORPS(v, v, v)
	return v
}

// bitwise applies an operation that is spelt differently at each width.
func (a *assembler) bitwise(narrow func(x, y, z op.Op), wide func(...op.Op), x, y op.Op) op.Op {
	if op.IsMem(y) {
		x, y = y, a.load(x)
	}
	if a.vectorBytes == 64 {
		return a.do(wide, x, y)
	}
	result := a.vector()
	narrow(x, y, result)
	return result
}

func (a *assembler) mask(m byte) op.Op {
	if held, ok := a.masks[m]; ok {
		return held
	}
	return a.constant(m)
}

func (a *assembler) and(x op.Op, m byte) op.Op { return a.bitwise(a.VPAND, a.VPANDD, x, a.mask(m)) }
func (a *assembler) xor(x op.Op, m byte) op.Op { return a.bitwise(a.VPXOR, a.VPXORD, x, a.mask(m)) }
func (a *assembler) or(x, y op.Op) op.Op       { return a.bitwise(a.VPOR, a.VPORD, x, y) }

// field shifts each byte of x left, or right if by is negative, and masks it.
func (a *assembler) field(x op.Op, by int, m byte) op.Op {
	switch {
	case by > 0:
		x = a.do(a.VPSLLW, op.U8(by), a.load(x))
	case by < 0:
		x = a.do(a.VPSRLW, op.U8(-by), a.load(x))
	}
	if m == 0xff {
		return x
	}
	return a.and(x, m)
}

// assemble joins pieces of some words.
func (a *assembler) assemble(pieces []layout.Piece, word func(n int) op.Op) (joined op.Op) {
	for i, p := range pieces {
		part := a.field(word(p.Word), p.Shift, p.Mask)
		if i > 0 {
			part = a.or(part, joined)
		}
		joined = part
	}
	return joined
}

// nibble is the low (0) or high (1) half of each byte.
func (a *assembler) nibble(x op.Op, which int) op.Op { return a.field(x, -4*which, 0x0f) }

// zeroByte makes pick write a zero.
const zeroByte = 0x80

// pick rearranges the four bytes of each lane.
func (a *assembler) pick(x op.Op, order ...byte) op.Op {
	var pattern []byte
	for lane := range byte(4) {
		for _, from := range order {
			pattern = append(pattern, from+4*lane)
		}
	}
	return a.do(a.VPSHUFB, a.constant(pattern...), x)
}
