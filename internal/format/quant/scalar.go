package quant

import (
	"encoding/binary"
	"math"

	"github.com/weft/weft/graph"
)

var scalars = map[graph.Type]format{
	graph.F32:  {decode: decodeF32, encode: encodeF32},
	graph.F16:  {decode: decodeF16, encode: encodeF16},
	graph.BF16: {decode: decodeBF16, encode: encodeBF16},
	graph.I32:  {decode: decodeI32, encode: encodeI32},
}

// F16ToF32 widens an IEEE 754 half-precision number, exactly.
func F16ToF32(h uint16) float32 {
	sign, rest := uint32(h&0x8000)<<16, uint32(h&0x7fff)
	switch {
	case rest >= 0x7c00: // infinity or NaN
		return math.Float32frombits(sign | 0x7f800000 | rest<<13)
	case rest < 0x400: // zero or subnormal
		return math.Float32frombits(sign | math.Float32bits(float32(rest)*0x1p-24))
	}
	return math.Float32frombits(sign | (rest<<13 + (127-15)<<23))
}

// F32ToF16 rounds to the nearest half-precision number, ties to even.
func F32ToF16(f float32) uint16 {
	bits := math.Float32bits(f)
	sign, rest := uint16(bits>>16)&0x8000, bits&0x7fffffff
	switch {
	case rest > 0x7f800000: // NaN
		return sign | 0x7e00
	case rest >= (127+16)<<23:
		return sign | 0x7c00
	case rest < (127-14)<<23:
		// Floats near 0.5 are spaced as half subnormals are, so the sum rounds for us.
		return sign | uint16(math.Float32bits(math.Float32frombits(rest)+0.5))
	}
	return sign | uint16((rest-(127-15)<<23+0xfff+rest>>13&1)>>13)
}

// BF16ToF32 widens a bfloat16 number, exactly.
func BF16ToF32(b uint16) float32 { return math.Float32frombits(uint32(b) << 16) }

// F32ToBF16 rounds to the nearest bfloat16 number, ties to even.
func F32ToBF16(f float32) uint16 {
	bits := math.Float32bits(f)
	if bits&0x7fffffff > 0x7f800000 {
		return uint16(bits>>16) | 0x40 // a NaN must not round to infinity
	}
	return uint16((bits + 0x7fff + bits>>16&1) >> 16)
}

var le = binary.LittleEndian

func half(b []byte) float32       { return F16ToF32(le.Uint16(b)) }
func putHalf(b []byte, f float32) { le.PutUint16(b, F32ToF16(f)) }

func decodeF32(dst []float32, src []byte) {
	for i := range dst {
		dst[i] = math.Float32frombits(le.Uint32(src[4*i:]))
	}
}

func encodeF32(dst []byte, src []float32) {
	for i, x := range src {
		le.PutUint32(dst[4*i:], math.Float32bits(x))
	}
}

func decodeF16(dst []float32, src []byte) {
	for i := range dst {
		dst[i] = half(src[2*i:])
	}
}

func encodeF16(dst []byte, src []float32) {
	for i, x := range src {
		putHalf(dst[2*i:], x)
	}
}

func decodeBF16(dst []float32, src []byte) {
	for i := range dst {
		dst[i] = BF16ToF32(le.Uint16(src[2*i:]))
	}
}

func encodeBF16(dst []byte, src []float32) {
	for i, x := range src {
		le.PutUint16(dst[2*i:], F32ToBF16(x))
	}
}

func decodeI32(dst []float32, src []byte) {
	for i := range dst {
		dst[i] = float32(int32(le.Uint32(src[4*i:])))
	}
}

func encodeI32(dst []byte, src []float32) {
	for i, x := range src {
		le.PutUint32(dst[4*i:], uint32(int32(x)))
	}
}
