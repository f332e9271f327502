package quant

import (
	"encoding/binary"
	"math"
)

// The types with 32 values to a block. Where values take four bits, byte i of
// 16 holds value i in its low half and value i+16 in its high half. Where they
// take five, bit i of a 32-bit word is the top bit of value i.
//
// Products are converted to float32 before an addition so that no platform
// fuses the two, and all give the same bits.

// Q8_0 is scale:f16, q:32×int8, and means scale·q.
func decodeQ80(dst []float32, block []byte) {
	scale := half(block)
	for i, q := range block[2:34] {
		dst[i] = scale * float32(int8(q))
	}
}

func encodeQ80(block []byte, src []float32) {
	scale := abs(extreme(src)) / 127
	putHalf(block, scale)
	inverse := reciprocal(scale)
	for i, x := range src {
		scaled := float64(x * inverse)
		block[2+i] = byte(int32(scaled + math.Copysign(0.5, scaled)))
	}
}

// Q4_0 is scale:f16, q:32×4 bits, and means scale·(q−8).
func decodeQ40(dst []float32, block []byte) {
	decodeCentred(dst, block[2:], 0, half(block), 8)
}

func encodeQ40(block []byte, src []float32) {
	scale := extreme(src) / -8
	putHalf(block, scale)
	inverse := reciprocal(scale)
	level := func(x float32) byte { return byte(min(15, int32(float32(x*inverse)+8.5))) }
	for i := range 16 {
		block[2+i] = level(src[i]) | level(src[i+16])<<4
	}
}

// Q5_0 is scale:f16, top bits:32, q:32×4 bits, and means scale·(q−16).
func decodeQ50(dst []float32, block []byte) {
	decodeCentred(dst, block[6:], binary.LittleEndian.Uint32(block[2:]), half(block), 16)
}

// Q4_1 is scale:f16, offset:f16, q:32×4 bits, and means scale·q + offset.
func decodeQ41(dst []float32, block []byte) {
	decodeCentred(dst, block[4:], 0, half(block), 0)
	addOffset(dst, half(block[2:]))
}

// Q5_1 is scale:f16, offset:f16, top bits:32, q:32×4 bits, and means scale·q + offset.
func decodeQ51(dst []float32, block []byte) {
	decodeCentred(dst, block[8:], binary.LittleEndian.Uint32(block[4:]), half(block), 0)
	addOffset(dst, half(block[2:]))
}

func decodeCentred(dst []float32, nibbles []byte, topBits uint32, scale float32, centre int32) {
	for i, b := range nibbles[:16] {
		first := int32(b&15) | int32(topBits>>i&1)<<4
		second := int32(b>>4) | int32(topBits>>(i+16)&1)<<4
		dst[i] = scale * float32(first-centre)
		dst[i+16] = scale * float32(second-centre)
	}
}

func addOffset(values []float32, offset float32) {
	for i := range values {
		values[i] += offset
	}
}

// extreme returns the first of the values that lie farthest from zero.
func extreme(values []float32) float32 {
	var best, distance float32
	for _, x := range values {
		if a := abs(x); a > distance {
			best, distance = x, a
		}
	}
	return best
}

func abs(x float32) float32 { return math.Float32frombits(math.Float32bits(x) &^ (1 << 31)) }

func reciprocal(x float32) float32 {
	if x == 0 {
		return 0
	}
	return 1 / x
}
