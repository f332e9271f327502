package quant

import (
	"math"

	"github.com/weft/weft/graph"
)

// The types whose four bits pick a level from a table. In each 16 bytes, byte i
// holds value i in its low half and value i+16 in its high half.
var lookups = map[graph.Type]format{
	graph.IQ4_NL: {unpack: unpackIQ4NL, tame: tameScale(0, 67.6)},
	graph.IQ4_XS: {unpack: unpackIQ4XS, tame: tameScale(0, 1249)},
	graph.MXFP4:  {unpack: unpackMXFP4, tame: tameExponent},
}

// nonLinearLevels are the levels of IQ4_NL and IQ4_XS.
var nonLinearLevels = [16]int8{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}

// fp4Levels are twice the values of the 4-bit float E2M1.
var fp4Levels = [16]int8{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}

// IQ4_NL is scale:f16, q:32×4 bits, and means scale·level[q].
func unpackIQ4NL(dst *Block, block []byte) {
	dst.Scale = half(block)
	dst.setLevels(0, block[2:], &nonLinearLevels)
}

// IQ4_XS is scale:f16, high:8×2 bits, low:8×4 bits, q:256×4 bits. A value of the
// gth 32 means scale·(s[g]−32)·level[q], where s joins the high and low bits.
func unpackIQ4XS(dst *Block, block []byte) {
	dst.Scale = half(block)
	for g := range 8 {
		high := byte(le.Uint16(block[2:])>>(2*g)) & 3
		dst.setScaleOf32(g, int8(block[4+g/2]>>(g%2*4)&15|high<<4)-32)
		dst.setLevels(g, block[8+g*16:], &nonLinearLevels)
	}
}

// MXFP4 is exponent:8 bits, q:32×4 bits, and means 2^(exponent−128)·level[q].
func unpackMXFP4(dst *Block, block []byte) {
	if exponent := block[0]; exponent < 2 { // subnormal
		dst.Scale = math.Float32frombits(1 << (21 + exponent))
	} else {
		dst.Scale = math.Float32frombits(uint32(exponent-1) << 23)
	}
	dst.setLevels(0, block[1:], &fp4Levels)
}

// setLevels sets the gth 32 values.
func (b *Block) setLevels(g int, nibbles []byte, levels *[16]int8) {
	values := (*[32]int8)(b.Values[32*g:])
	for i, pair := range nibbles[:16] {
		values[i], values[i+16] = levels[pair&15], levels[pair>>4]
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
