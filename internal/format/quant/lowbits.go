package quant

import "github.com/weft/weft/graph"

// The types of binary and ternary models, which have one F16 scale to a block.
var lowBits = map[graph.Type]format{
	graph.Q1_0:  {unpack: unpackQ10, tame: tameScale(0, 1)},
	graph.Q2_0:  {unpack: unpackQ20, tame: tameScale(0, 1.22)},
	graph.TQ1_0: {unpack: unpackTQ10, tame: tameScale(52, 0.82)},
	graph.TQ2_0: {unpack: unpackTQ20, tame: tameScale(64, 1.22)},
}

var evenGroups = [16]int8{1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1}

// Q1_0 is scale:f16, q:128×1 bit in order, and means scale·(2q−1).
func unpackQ10(dst *Block, block []byte) {
	dst.Scale = half(block)
	for n, q := range (*[16]byte)(block[2:]) {
		dst.setEight(n, ^(spreadBits[q] * 0xfe))
	}
}

// Q2_0 is scale:f16, q:64×2 bits in order, and means scale·(q−1).
func unpackQ20(dst *Block, block []byte) {
	dst.Scale = half(block)
	for n, q := range (*[16]byte)(block[2:]) {
		le.PutUint32(dst.bytes()[4*n:], fourOfQ20[q])
	}
}

var fourOfQ20 = func() (fours [256]uint32) {
	for q := range uint64(len(fours)) {
		fours[q] = uint32(less((q|q<<6|q<<12|q<<18)&(3*ones), 1))
	}
	return fours
}()

// TQ2_0 is q:256×2 bits as in Q2_K, scale:f16, and means scale·(q−1).
func unpackTQ20(dst *Block, block []byte) {
	dst.Scale, dst.Groups = half(block[64:]), evenGroups
	for part := range 2 {
		q := (*[32]byte)(block[32*part:])
		a, b, c, d := le.Uint64(q[0:]), le.Uint64(q[8:]), le.Uint64(q[16:]), le.Uint64(q[24:])
		for run := range 4 {
			dst.set32(4*part+run, less(a&(3*ones), 1), less(b&(3*ones), 1), less(c&(3*ones), 1), less(d&(3*ones), 1))
			a, b, c, d = a>>2, b>>2, c>>2, d>>2
		}
	}
}

// TQ1_0 is 52 bytes of base-3 digits q, scale:f16, and means scale·(q−1). A byte
// is a fraction of 256, whose digits come out at the top as it is tripled. The
// first 32 bytes hold five runs of 32 values, the next 16 five runs of 16, and the
// last 4 four runs of 4.
func unpackTQ10(dst *Block, block []byte) {
	dst.Scale, dst.Groups = half(block[52:]), evenGroups
	for i := range 6 {
		n, step := i, 4
		if i >= 4 {
			n, step = 16+i, 2
		}
		fractions := le.Uint64(block[8*i:])
		even, odd := fractions, fractions>>8
		for range 5 {
			even, odd = even&evenBytes*3, odd&evenBytes*3
			dst.setEight(n&31, less(even>>8&evenBytes|odd&^evenBytes, 1))
			n += step
		}
	}
	even := uint64(le.Uint32(block[48:]))
	odd := even >> 8
	for run := range 4 {
		even, odd = even&evenBytes*3, odd&evenBytes*3
		le.PutUint32(dst.bytes()[240+4*run:], uint32(less(even>>8&evenBytes|odd&^evenBytes, 1)))
	}
}

const evenBytes = 0x00ff00ff00ff00ff
