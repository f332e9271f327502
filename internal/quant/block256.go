package quant

// The "K" types: 256 values to a block, in groups whose own small integer
// scales multiply the block's F16 scale.

// Q2_K is 16 bytes of nibbles (s low, m high), q:256×2 bits, scale:f16,
// minScale:f16. Value i means scale·s[i/16]·q − minScale·m[i/16].
func decodeQ2K(dst []float32, block []byte) {
	scale, minScale := half(block[80:]), half(block[82:])
	for g, pair := range block[:16] {
		step, minimum := scale*float32(pair&15), float32(minScale*float32(pair>>4))
		for i := g * 16; i < g*16+16; i++ {
			dst[i] = float32(step*float32(TwoBits(block[16:], i))) - minimum
		}
	}
}

// TwoBits is value i of 256 that take two bits each. Each 32 bytes hold four runs
// of 32 values, the first in the lowest bits.
func TwoBits(packed []byte, i int) byte { return packed[i>>7<<5|i&31] >> (i >> 4 & 6) & 3 }

// Q3_K is high:256×1 bit, low:256×2 bits, s:16×6 bits, scale:f16. Value i means
// scale·s[i/16]·(q−4), and its high bit is bit i/32 of byte i%32.
func decodeQ3K(dst []float32, block []byte) {
	for g := range 16 {
		step := half(block[108:]) * float32(GroupScaleQ3K(block, g))
		for i := g * 16; i < g*16+16; i++ {
			dst[i] = step * float32(int32(TwoBits(block[32:], i)|block[i%32]>>(i/32)&1<<2)-4)
		}
	}
}

// GroupScaleQ3K is s[g] of a Q3_K block: a nibble of eight bytes under two bits
// of the next four, less 32.
func GroupScaleQ3K(block []byte, g int) int8 {
	return int8(block[96+g%8]>>(g/8*4)&15|block[104+g%4]>>(g/4*2)&3<<4) - 32
}

// Q4_K is scale:f16, minScale:f16, eight 6-bit pairs (s, m) in 12 bytes,
// q:256×4 bits. A value of group g means scale·s[g]·q − minScale·m[g].
func decodeQ4K(dst []float32, block []byte) {
	var noTopBits [32]byte
	decodeGroupsOf32(dst, block, noTopBits[:], block[16:])
}

// Q5_K is Q4_K with 32 more bytes before q: bit g of byte i is the fifth bit
// of value i in group g.
func decodeQ5K(dst []float32, block []byte) {
	decodeGroupsOf32(dst, block, block[16:48], block[48:])
}

// Each 32 bytes of nibbles hold two groups: the even one in the low halves.
func decodeGroupsOf32(dst []float32, block, topBits, nibbles []byte) {
	scale, minScale := half(block), half(block[2:])
	for g := range 8 {
		s, m := groupScaleAndMin(block[4:16], g)
		step, minimum := scale*float32(s), float32(minScale*float32(m))
		for i, b := range nibbles[g/2*32:][:32] {
			q := b>>(g%2*4)&15 | topBits[i]>>g&1<<4
			dst[g*32+i] = float32(step*float32(q)) - minimum
		}
	}
}

// Groups 0 to 3 have the low six bits of bytes 0-3 (s) and 4-7 (m). Groups 4
// to 7 have a nibble each of bytes 8-11, under the bits that those leave over.
func groupScaleAndMin(packed []byte, g int) (s, m byte) {
	if g < 4 {
		return packed[g] & 63, packed[g+4] & 63
	}
	return packed[g+4]&15 | packed[g-4]>>6<<4, packed[g+4]>>4 | packed[g]>>6<<4
}

// Q6_K is low:256×4 bits, high:256×2 bits, s:16×int8, scale:f16. Value i means
// scale·s[i/16]·(q−32). Each half of the block is four runs of 32 values, which
// share 64 bytes of low bits and 32 bytes of high bits.
func decodeQ6K(dst []float32, block []byte) {
	scales, scale := block[192:208], half(block[208:])
	for i := range 256 {
		part, run, lane := i/128, i/32%4, i%32
		low := block[part*64+run%2*32+lane] >> (run / 2 * 4) & 15
		high := block[128+part*32+lane] >> (run * 2) & 3
		dst[i] = scale * float32(int8(scales[i/16])) * float32(int32(low|high<<4)-32)
	}
}
