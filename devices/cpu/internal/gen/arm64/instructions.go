package main

import "fmt"

// Each helper is one instruction. Those that return nothing change their first operand.

// shape is how a vector is cut into lanes.
type shape string

const (
	bytes16 shape = "B16"
	halves8 shape = "H8"
	words4  shape = "S4"
)

// result emits an instruction whose last operand is a new vector.
func (f *function) result(format string, sources ...any) vec {
	d := f.vec()
	f.emit(format, append(sources, d)...)
	return d
}

var moves = map[int]string{4: "FMOVS", 8: "FMOVD", 16: "FMOVQ"}

// loadLow clears the rest of the vector.
func (f *function) loadLow(bytes int, from mem) vec {
	return f.result("%s %s, F%s", moves[bytes], from)
}
func (f *function) storeLow(bytes int, v vec, to mem) { f.emit("%s F%s, %s", moves[bytes], v, to) }
func (f *function) load(from mem) vec                 { return f.loadLow(vectorBytes, from) }
func (f *function) store(v vec, to mem)               { f.storeLow(vectorBytes, v, to) }
func (f *function) prefetchLine(at mem)               { f.emit("PRFM %s, PLDL1KEEP", at) }

func (f *function) loadPair(from mem) []vec {
	pair := []vec{f.vec(), f.vec()}
	f.emit("FLDPQ %s, (F%s, F%s)", from, pair[0], pair[1])
	return pair
}

func (f *function) into(name string, s shape, d, n, m vec) {
	f.emit("%s V%s.%s, V%s.%[3]s, V%[5]s.%[3]s", name, m, s, n, d)
}

func (f *function) binary(name string, s shape, n, m vec) vec {
	d := f.vec()
	f.into(name, s, d, n, m)
	return d
}

func (f *function) filled(b byte) vec             { return f.result("VMOVI $%d, V%s.B16", b) }
func (f *function) clone(n vec) vec               { return f.result("VMOV V%s.B16, V%s.B16", n) }
func (f *function) broadcast(n vec, lane int) vec { return f.result("VDUP V%s.S[%d], V%s.S4", n, lane) }
func (f *function) lookUp(table, indices vec) vec {
	return f.result("VTBL V%s.B16, [V%s.B16], V%s.B16", indices, table)
}
func (f *function) swapPairs(n vec) vec { return f.result("VREV64 V%s.S4, V%s.S4", n) }

func (f *function) and(n, m vec) vec               { return f.binary("VAND", bytes16, n, m) }
func (f *function) or(n, m vec) vec                { return f.binary("VORR", bytes16, n, m) }
func (f *function) xor(n, m vec) vec               { return f.binary("VEOR", bytes16, n, m) }
func (f *function) add(s shape, n, m vec) vec      { return f.binary("VADD", s, n, m) }
func (f *function) sub(s shape, n, m vec) vec      { return f.binary("VSUB", s, n, m) }
func (f *function) addPairs(s shape, n, m vec) vec { return f.binary("VADDP", s, n, m) }
func (f *function) evens(s shape, n, m vec) vec    { return f.binary("VUZP1", s, n, m) }
func (f *function) odds(s shape, n, m vec) vec     { return f.binary("VUZP2", s, n, m) }

func (f *function) insert(d, n, mask vec) { f.into("VBIT", bytes16, d, n, mask) }
func (f *function) fmla(d, n, m vec)      { f.into("VFMLA", words4, d, n, m) }
func (f *function) fmls(d, n, m vec)      { f.into("VFMLS", words4, d, n, m) }

// zip takes lanes from n and m in turn, from their first (0) or second (1) halves.
func (f *function) zip(s shape, half int, n, m vec) vec {
	return f.binary(fmt.Sprint("VZIP", half+1), s, n, m)
}

// rotate moves n's bytes down.
func (f *function) rotate(n vec, bytes int) vec {
	return f.result("VEXT $%d, V%s.B16, V%[2]s.B16, V%[3]s.B16", bytes, n)
}

// shift goes left, or right if bits is negative. A shift by 0 is n itself.
func (f *function) shift(s shape, n vec, bits int) vec {
	switch {
	case bits > 0:
		return f.result("VSHL $%d, V%s.%s, V%[4]s.%[3]s", bits, n, s)
	case bits < 0:
		return f.result("VUSHR $%d, V%s.%s, V%[4]s.%[3]s", -bits, n, s)
	}
	return n
}

// Go's assembler lacks the rest. To check one, give its comment in the output to llvm-mc.

func (f *function) encode(opcode uint32, format string, operands ...any) {
	f.body = append(f.body, instruction{text: fmt.Sprintf(format, operands...), opcode: opcode})
}

// encoded is encode for an instruction whose first operand is a new vector.
func (f *function) encoded(opcode uint32, format string, sources ...any) vec {
	d := f.vec()
	f.encode(opcode, format, append([]any{d}, sources...)...)
	return d
}

func (f *function) fadd(n, m vec) vec {
	return f.encoded(0x4e20d400, "fadd v%s.4s, v%s.4s, v%s.4s", n, m)
}
func (f *function) fsub(n, m vec) vec {
	return f.encoded(0x4ea0d400, "fsub v%s.4s, v%s.4s, v%s.4s", n, m)
}
func (f *function) fmul(n, m vec) vec {
	return f.encoded(0x6e20dc00, "fmul v%s.4s, v%s.4s, v%s.4s", n, m)
}
func (f *function) fdiv(n, m vec) vec {
	return f.encoded(0x6e20fc00, "fdiv v%s.4s, v%s.4s, v%s.4s", n, m)
}
func (f *function) fmax(n, m vec) vec {
	return f.encoded(0x4e20f400, "fmax v%s.4s, v%s.4s, v%s.4s", n, m)
}
func (f *function) fmin(n, m vec) vec {
	return f.encoded(0x4ea0f400, "fmin v%s.4s, v%s.4s, v%s.4s", n, m)
}
func (f *function) fcmgt(n, m vec) vec {
	return f.encoded(0x6ea0e400, "fcmgt v%s.4s, v%s.4s, v%s.4s", n, m)
}
func (f *function) fcmeq(n, m vec) vec {
	return f.encoded(0x4e20e400, "fcmeq v%s.4s, v%s.4s, v%s.4s", n, m)
}
func (f *function) smax(n, m vec) vec {
	return f.encoded(0x4ea06400, "smax v%s.4s, v%s.4s, v%s.4s", n, m)
}

func (f *function) faddTo(d, n vec) { f.encode(0x4e20d400, "fadd v%s.4s, v%s.4s, v%s.4s", d, d, n) }
func (f *function) mla(d, n, m vec) { f.encode(0x4ea09400, "mla v%s.4s, v%s.4s, v%s.4s", d, n, m) }

func (f *function) fabs(n vec) vec        { return f.encoded(0x4ea0f800, "fabs v%s.4s, v%s.4s", n) }
func (f *function) fneg(n vec) vec        { return f.encoded(0x6ea0f800, "fneg v%s.4s, v%s.4s", n) }
func (f *function) scvtf(n vec) vec       { return f.encoded(0x4e21d800, "scvtf v%s.4s, v%s.4s", n) }
func (f *function) fcvtns(n vec) vec      { return f.encoded(0x4e21a800, "fcvtns v%s.4s, v%s.4s", n) }
func (f *function) fcvtn(n vec) vec       { return f.encoded(0x0e216800, "fcvtn v%s.4h, v%s.4s", n) }
func (f *function) fcvtn2(d, n vec)       { f.encode(0x4e216800, "fcvtn2 v%s.8h, v%s.4s", d, n) }
func (f *function) umaxv(n vec) vec       { return f.encoded(0x6eb0a800, "umaxv s%s, v%s.4s", n) }
func (f *function) negHalves(n vec) vec   { return f.encoded(0x6e60b800, "neg v%s.8h, v%s.8h", n) }
func (f *function) saddlpBytes(n vec) vec { return f.encoded(0x4e202800, "saddlp v%s.8h, v%s.16b", n) }
func (f *function) saddlp(n vec) vec      { return f.encoded(0x4e602800, "saddlp v%s.4s, v%s.8h", n) }
func (f *function) sadalp(d, n vec)       { f.encode(0x4e606800, "sadalp v%s.4s, v%s.8h", d, n) }

func (f *function) sshr(n vec, bits int) vec {
	return f.encoded(0x4f000400|uint32(64-bits)<<16, "sshr v%s.4s, v%s.4s, #%d", n, bits)
}

// laneBits picks a lane of 32 bits from the last operand.
func laneBits(lane int) uint32 { return uint32(lane&1<<21 | lane>>1<<11) }

func (f *function) sdot(d, n, m vec, lane int) {
	f.encode(0x4f80e000|laneBits(lane), "sdot v%s.4s, v%s.16b, v%s.4b[%d]", d, n, m, lane)
}

func (f *function) fmlaLane(d, n, m vec, lane int) {
	f.encode(0x4f801000|laneBits(lane), "fmla v%s.4s, v%s.4s, v%s.s[%d]", d, n, m, lane)
}

func (f *function) fmulFirst(n, m vec) vec {
	return f.encoded(0x4f809000, "fmul v%s.4s, v%s.4s, v%s.s[0]", n, m)
}

// These widen the first (0) or the second (1) half of their sources.

func halfBit(half int) uint32 { return uint32(half) << 30 }

var halfSuffix, halfOfBytes, halfOfHalves = [2]string{"", "2"}, [2]string{"8b", "16b"}, [2]string{"4h", "8h"}

func (f *function) fcvtl(half int, n vec) vec {
	return f.encoded(0x0e217800|halfBit(half), "fcvtl"+halfSuffix[half]+" v%s.4s, v%s.%s", n, halfOfHalves[half])
}

func (f *function) sxtlBytes(half int, n vec) vec {
	return f.encoded(0x0f08a400|halfBit(half), "sxtl"+halfSuffix[half]+" v%s.8h, v%s.%s", n, halfOfBytes[half])
}

func (f *function) sxtl(half int, n vec) vec {
	return f.encoded(0x0f10a400|halfBit(half), "sxtl"+halfSuffix[half]+" v%s.4s, v%s.%s", n, halfOfHalves[half])
}

func (f *function) smull(half int, n, m vec) vec {
	return f.encoded(0x0e20c000|halfBit(half), "smull"+halfSuffix[half]+" v%s.8h, v%s.%s, v%s.%[3]s", n, halfOfBytes[half], m)
}

func (f *function) smlal(half int, d, n, m vec) {
	f.encode(0x0e208000|halfBit(half), "smlal"+halfSuffix[half]+" v%s.8h, v%s.%s, v%s.%[3]s", d, n, halfOfBytes[half], m)
}

// smlalLane multiplies by a lane of 16 bits, whose number takes a bit from m's.
func (f *function) smlalLane(half int, d, n, m vec, lane int) {
	f.low[m] = true
	f.encode(0x0f402000|halfBit(half)|laneBits(lane>>1)|uint32(lane&1)<<20,
		"smlal"+halfSuffix[half]+" v%s.4s, v%s.%s, v%s.h[%d]", d, n, halfOfHalves[half], m, lane)
}
