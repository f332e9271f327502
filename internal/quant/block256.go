package quant

// The "K" types: 256 values to a block, in groups whose own small integer
// scales multiply the block's F16 scale.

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
