package quant

import "github.com/weft/weft/graph"

// The "K" types: 256 values to a block, in groups whose own small integer
// scales multiply the block's F16 scale.
var blocksOf256 = map[graph.Type]format{
	graph.Q2_K: {unpack: unpackQ2K, hasOffset: true, tame: tameScaleAndOffset(80, 13.9, 1.5)},
	graph.Q3_K: {unpack: unpackQ3K, tame: tameScale(108, 43.3)},
	graph.Q4_K: {unpack: unpackQ4K, hasOffset: true, tame: tameScaleAndOffset(0, 258, 7.5)},
	graph.Q5_K: {unpack: unpackQ5K, hasOffset: true, tame: tameScaleAndOffset(0, 527, 15.5)},
	graph.Q6_K: {unpack: unpackQ6K, tame: tameScale(208, 1366)},
}

// Q2_K is 16 bytes of nibbles (s low, m high), q:256×2 bits, scale:f16,
// minScale:f16. Value i means scale·s[i/16]·q − minScale·m[i/16].
func unpackQ2K(dst *Block, block []byte) {
	dst.Scale, dst.Offset = half(block[80:]), half(block[82:])
	for g, pair := range block[:16] {
		dst.Groups[g], dst.Mins[g] = int8(pair&15), int8(pair>>4)
	}
	for n := range 32 {
		dst.setEight(n, twoBits(block[16:], n))
	}
}

// twoBits is the nth eight of 256 values that take two bits each. Each 32 bytes
// hold four runs of 32 values, the first in the lowest bits.
func twoBits(packed []byte, n int) uint64 {
	return le.Uint64(packed[n/16*32+n%4*8:]) >> (n / 4 % 4 * 2) & (3 * ones)
}

// oneBit is the nth eight of 256 bits, where value i has bit i/32 of byte i%32.
func oneBit(packed []byte, n int) uint64 { return le.Uint64(packed[n%4*8:]) >> (n / 4) & ones }

// Q3_K is high:256×1 bit, low:256×2 bits, s:16×6 bits, scale:f16. Value i means
// scale·(s[i/16]−32)·(q−4). An s is a nibble of eight bytes under two bits of the
// next four.
func unpackQ3K(dst *Block, block []byte) {
	dst.Scale = half(block[108:])
	for g := range dst.Groups {
		dst.Groups[g] = int8(block[96+g%8]>>(g/8*4)&15|block[104+g%4]>>(g/4*2)&3<<4) - 32
	}
	for n := range 32 {
		dst.setEight(n, less(twoBits(block[32:], n)|oneBit(block, n)<<2, 4))
	}
}

// Q4_K is scale:f16, minScale:f16, eight 6-bit pairs (s, m) in 12 bytes,
// q:256×4 bits. A value of the gth 32 means scale·s[g]·q − minScale·m[g].
func unpackQ4K(dst *Block, block []byte) {
	dst.setScalesAndMins(block)
	for n := range 32 {
		dst.setEight(n, fourBits(block[16:], n))
	}
}

// Q5_K is Q4_K with the fifth bits in 32 more bytes before q.
func unpackQ5K(dst *Block, block []byte) {
	dst.setScalesAndMins(block)
	for n := range 32 {
		dst.setEight(n, fourBits(block[48:], n)|oneBit(block[16:], n)<<4)
	}
}

// fourBits is the nth eight of 256 nibbles. Each 32 bytes hold two runs of 32
// values, the first in the low halves.
func fourBits(packed []byte, n int) uint64 {
	return le.Uint64(packed[n/8*32+n%4*8:]) >> (n / 4 % 2 * 4) & (15 * ones)
}

// Pairs 0 to 3 have the low six bits of bytes 0-3 (s) and 4-7 (m). Pairs 4
// to 7 have a nibble each of bytes 8-11, under the bits that those leave over.
func (b *Block) setScalesAndMins(block []byte) {
	b.Scale, b.Offset = half(block), half(block[2:])
	packed := block[4:16]
	for g := range 8 {
		s, m := packed[g]&63, packed[g+4]&63
		if g >= 4 {
			s, m = packed[g+4]&15|packed[g-4]>>6<<4, packed[g+4]>>4|packed[g]>>6<<4
		}
		b.setScaleOf32(g, int8(s))
		b.Mins[2*g], b.Mins[2*g+1] = int8(m), int8(m)
	}
}

// Q6_K is low:256×4 bits, high:256×2 bits, s:16×int8, scale:f16. Value i means
// scale·s[i/16]·(q−32). Each 64 bytes of low bits hold two runs of 64 values,
// the first in the low halves.
func unpackQ6K(dst *Block, block []byte) {
	dst.Scale = half(block[208:])
	for g, s := range block[192:208] {
		dst.Groups[g] = int8(s)
	}
	for n := range 32 {
		low := le.Uint64(block[n/16*64+n%8*8:]) >> (n / 8 % 2 * 4) & (15 * ones)
		dst.setEight(n, less(low|twoBits(block[128:], n)<<4, 32))
	}
}
