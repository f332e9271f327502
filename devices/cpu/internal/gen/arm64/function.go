package main

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"
)

const (
	vectorBytes = 16
	lineBytes   = 64
)

// gp is a general register. They are handed out once each.
type gp int

// scratch holds a value for an instruction or two.
const scratch gp = 16

// generalRegisters leaves out R18 (the platform's), R27 (the assembler's) and R28 to R30 (Go's).
var generalRegisters = []gp{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 17, 19, 20, 21, 22, 23, 24, 25}

func (r gp) String() string    { return fmt.Sprintf("R%d", int(r)) }
func (r gp) at(offset int) mem { return mem{r, offset} }

type mem struct {
	base   gp
	offset int
}

func (m mem) String() string     { return fmt.Sprintf("%d(%s)", m.offset, m.base) }
func (m mem) plus(bytes int) mem { return m.base.at(m.offset + bytes) }

// function is the body of one routine, with vector registers yet to be chosen.
type function struct {
	offsets       map[string]int // of arguments, and of the result as "ret"
	argumentBytes int

	prologue, body   []instruction
	constants        map[[2]uint64]vec // set in the prologue
	low              map[vec]bool      // must be one of the first 16 registers
	vectors, general int
	labels           int
}

// newFunction takes a signature such as "(dst, x []float32, bar float32) int".
func newFunction(signature string) *function {
	f := &function{offsets: map[string]int{}, constants: map[[2]uint64]vec{}, low: map[vec]bool{}}
	parameters, result, _ := strings.Cut(signature[1:], ")")
	var names []string
	for parameter := range strings.SplitSeq(parameters, ",") {
		words := strings.Fields(parameter)
		if names = append(names, words[0]); len(words) == 1 {
			continue
		}
		for _, name := range names {
			f.declare(name, words[1])
		}
		names = nil
	}
	if result != "" {
		f.argumentBytes = roundUp(f.argumentBytes, 8)
		f.declare("ret", strings.TrimSpace(result))
	}
	return f
}

func (f *function) declare(name, typ string) {
	size := 8
	switch {
	case typ == "bool":
		size = 1
	case typ == "float32":
		size = 4
	case strings.HasPrefix(typ, "[]"):
		size = 24
	}
	f.offsets[name] = roundUp(f.argumentBytes, min(size, 8))
	f.argumentBytes = f.offsets[name] + size
}

func roundUp(n, step int) int { return (n + step - 1) / step * step }

// emit adds a line of Go assembly, in which the result is the last operand.
func (f *function) emit(format string, operands ...any) {
	f.body = append(f.body, instruction{text: fmt.Sprintf(format, operands...)})
}

func (f *function) gp() gp {
	f.general++
	return generalRegisters[f.general-1]
}

// word puts an operand in a new general register.
func (f *function) word(operand string) gp {
	r := f.gp()
	f.emit("MOVD %s, %s", operand, r)
	return r
}

func (f *function) slot(name string) string { return fmt.Sprintf("%s+%d(FP)", name, f.offsets[name]) }
func (f *function) argument(name string) gp { return f.word(f.slot(name)) }
func (f *function) number(n int) gp         { return f.word(fmt.Sprint("$", n)) }
func (f *function) copyOf(r gp) gp          { return f.word(r.String()) }

func (f *function) base(slice string) gp {
	return f.word(fmt.Sprintf("%s_base+%d(FP)", slice, f.offsets[slice]))
}

func (f *function) length(slice string) gp {
	return f.word(fmt.Sprintf("%s_len+%d(FP)", slice, f.offsets[slice]+8))
}

// scalar broadcasts an argument.
func (f *function) scalar(name string) vec {
	return f.broadcast(f.result("FMOVS %s, F%s", f.slot(name)), 0)
}

func (f *function) advance(bytes int, pointers ...gp) {
	for _, p := range pointers {
		f.emit("ADD $%d, %s", bytes, p)
	}
}

// rowsFrom returns first, and pointers to the rows that follow it.
func (f *function) rowsFrom(first, stride gp, count int) []gp {
	rows := []gp{first}
	for len(rows) < count {
		next := f.gp()
		f.emit("ADD %s, %s, %s", stride, rows[len(rows)-1], next)
		rows = append(rows, next)
	}
	return rows
}

func (f *function) newLabel(name string) string {
	f.labels++
	return fmt.Sprint(name, f.labels)
}

func (f *function) mark(label string) { f.emit("%s:", label) }

// repeat counts down from at least 1.
func (f *function) repeat(count gp, body func()) {
	loop := f.newLabel("loop")
	f.mark(loop)
	body()
	f.emit("SUBS $1, %s", count)
	f.emit("BNE %s", loop)
}

// consume runs body while it can take step from left.
func (f *function) consume(left gp, step int, body func()) {
	loop, test := f.newLabel("loop"), f.newLabel("test")
	f.emit("B %s", test)
	f.mark(loop)
	body()
	f.mark(test)
	f.emit("SUBS $%d, %s", step, left)
	f.emit("BGE %s", loop)
	f.advance(step, left)
}

// interleaved writes independent pieces of straight code, an instruction of each
// in turn, so that one fills the other's delays.
func (f *function) interleaved(count int, piece func(i int)) {
	before, pieces, longest := f.body, make([][]instruction, count), 0
	for i := range pieces {
		f.body = nil
		piece(i)
		pieces[i], longest = f.body, max(longest, len(f.body))
	}
	f.body = before
	for n := range longest {
		for _, p := range pieces {
			if n < len(p) {
				f.body = append(f.body, p[n])
			}
		}
	}
}

// constant is a pattern, repeated to fill a register from the function's start.
// It must not be overwritten.
func (f *function) constant(pattern ...byte) vec {
	all := slices.Repeat(pattern, vectorBytes/len(pattern))
	key := [2]uint64{binary.LittleEndian.Uint64(all), binary.LittleEndian.Uint64(all[8:])}
	v, found := f.constants[key]
	if !found {
		v = f.vec()
		f.constants[key] = v
		f.prologue = append(f.prologue, instruction{text: fmt.Sprintf("VMOVQ $0x%016x, $0x%016x, V%s", key[0], key[1], v)})
	}
	return v
}

func (f *function) words(lanes ...uint32) vec {
	var pattern []byte
	for _, lane := range lanes {
		pattern = binary.LittleEndian.AppendUint32(pattern, lane)
	}
	return f.constant(pattern...)
}

func (f *function) float(x float32) vec { return f.words(math.Float32bits(x)) }
