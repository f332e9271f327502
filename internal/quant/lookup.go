package quant

import (
	"encoding/binary"
	"math"
)

// The types whose four bits pick a level from a table. In each 16 bytes, byte i
// holds value i in its low half and value i+16 in its high half.

// NonLinearLevels are the levels of IQ4_NL and IQ4_XS.
var NonLinearLevels = [16]int8{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}

// FP4Levels are twice the values of the 4-bit float E2M1.
var FP4Levels = [16]int8{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}

// IQ4_NL is scale:f16, q:32×4 bits, and means scale·level[q].
func decodeIQ4NL(dst []float32, block []byte) {
	decodeLevels(dst, block[2:], half(block), &NonLinearLevels)
}

// IQ4_XS is scale:f16, high:8×2 bits, low:8×4 bits, q:256×4 bits. A value of the
// gth 32 means scale·s[g]·level[q].
func decodeIQ4XS(dst []float32, block []byte) {
	for g := range 8 {
		decodeLevels(dst[g*32:], block[8+g*16:], half(block)*float32(GroupScaleIQ4XS(block, g)), &NonLinearLevels)
	}
}

// GroupScaleIQ4XS is s[g] of an IQ4_XS block: six bits, less 32.
func GroupScaleIQ4XS(block []byte, g int) int8 {
	high := byte(binary.LittleEndian.Uint16(block[2:])>>(2*g)) & 3
	return int8(block[4+g/2]>>(g%2*4)&15|high<<4) - 32
}

// MXFP4 is exponent:8 bits, q:32×4 bits, and means 2^(exponent−128)·level[q].
func decodeMXFP4(dst []float32, block []byte) {
	decodeLevels(dst, block[1:], ScaleMXFP4(block[0]), &FP4Levels)
}

// ScaleMXFP4 is 2^(exponent−128).
func ScaleMXFP4(exponent byte) float32 {
	if exponent < 2 { // subnormal
		return math.Float32frombits(1 << (21 + exponent))
	}
	return math.Float32frombits(uint32(exponent-1) << 23)
}

func decodeLevels(dst []float32, nibbles []byte, scale float32, levels *[16]int8) {
	for i, b := range nibbles[:16] {
		dst[i], dst[i+16] = scale*float32(levels[b&15]), scale*float32(levels[b>>4])
	}
}

// tameExponent picks one of the two powers of two around the scale, at the odds
// that keep the mean square. The block's random first byte is the dice.
func tameExponent(block []byte, deviation float32) {
	const spread = 5.85
	fraction, exponent := math.Frexp(float64(abs(deviation)) / spread)
	if float64(block[0])/256 >= (4*fraction*fraction-1)/3 {
		exponent--
	}
	block[0] = byte(min(max(exponent+128, 0), 254))
}
