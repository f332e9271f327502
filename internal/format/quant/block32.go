package quant

import (
	"math"

	"github.com/weft/weft/graph"
)

// The types with 32 values to a block. Where values take four bits, byte i of
// 16 holds value i in its low half and value i+16 in its high half. Where they
// take five, bit i of a 32-bit word is the top bit of value i.
var blocksOf32 = map[graph.Type]format{
	graph.Q4_0: {unpack: unpackQ40, encode: encodeQ40, tame: tameScale(0, 4.64)},
	graph.Q4_1: {unpack: unpackQ41, hasOffset: true, tame: tameScaleAndOffset(0, 4.61, -7.5)},
	graph.Q5_0: {unpack: unpackQ50, tame: tameScale(0, 9.25)},
	graph.Q5_1: {unpack: unpackQ51, hasOffset: true, tame: tameScaleAndOffset(0, 9.23, -15.5)},
	graph.Q8_0: {unpack: unpackQ80, decode: decodeQ80, encode: encodeQ80, tame: tameScale(0, 73.9)},
}

// Q8_0 is scale:f16, q:32×int8, and means scale·q.
func unpackQ80(dst *Block, block []byte) {
	dst.Scale = half(block)
	copy(dst.bytes()[:], block[2:34])
}

// decodeQ80 saves a step for caches of keys and values, which are decoded often.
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
func unpackQ40(dst *Block, block []byte) {
	dst.Scale = half(block)
	dst.setNibbles(block[2:], 0, 8)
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
func unpackQ50(dst *Block, block []byte) {
	dst.Scale = half(block)
	dst.setNibbles(block[6:], le.Uint32(block[2:]), 16)
}

// Q4_1 is scale:f16, offset:f16, q:32×4 bits, and means scale·q + offset.
func unpackQ41(dst *Block, block []byte) {
	dst.Scale, dst.Offset = half(block), half(block[2:])
	dst.setNibbles(block[4:], 0, 0)
}

// Q5_1 is scale:f16, offset:f16, top bits:32, q:32×4 bits, and means scale·q + offset.
func unpackQ51(dst *Block, block []byte) {
	dst.Scale, dst.Offset = half(block), half(block[2:])
	dst.setNibbles(block[8:], le.Uint32(block[4:]), 0)
}

func (b *Block) setNibbles(nibbles []byte, topBits uint32, centre uint64) {
	for i := range 2 {
		eight := le.Uint64(nibbles[8*i:])
		b.setEight(i, less(eight&(15*ones)|spreadBits[byte(topBits>>(8*i))]<<4, centre))
		b.setEight(i+2, less(eight>>4&(15*ones)|spreadBits[byte(topBits>>(8*i+16))]<<4, centre))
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
