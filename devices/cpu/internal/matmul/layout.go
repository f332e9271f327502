package matmul

import (
	"math/bits"
	"slices"
	"sync"

	"github.com/weft/weft/graph"
)

// layout says how a block is packed. A packed block is its scale, its groups'
// scales and then its spans of 32 values, so that kernels read it in order. The
// scales keep ggml's encoding.
type layout struct {
	scaleAt, scaleBytes  int // in ggml's block
	groupsAt, groupBytes int
	hasFifthBits         bool // in the first word of the span
	decoded              bool // the shared kernels multiply it
	// moves rebuilds the spans, where ggml has them share words.
	moves func() []move
}

var layouts = [256]layout{
	graph.F32:  {},
	graph.F16:  {scaleBytes: 2},
	graph.BF16: {scaleBytes: 2},

	graph.Q4_0:   {scaleBytes: 2},
	graph.Q4_1:   {scaleBytes: 4},
	graph.Q5_0:   {scaleBytes: 2, hasFifthBits: true},
	graph.Q5_1:   {scaleBytes: 4, hasFifthBits: true},
	graph.Q8_0:   {scaleBytes: 2},
	graph.IQ4_NL: {scaleBytes: 2},
	graph.MXFP4:  {scaleBytes: 1},

	graph.Q2_K:   {scaleAt: 80, scaleBytes: 4, groupBytes: 16, moves: recode(2, plainQ2K, twoBits)},
	graph.Q3_K:   {scaleAt: 108, scaleBytes: 2, groupsAt: 96, groupBytes: 12, moves: recode(3, plainQ3K, threeBits)},
	graph.Q4_K:   {scaleBytes: 4, groupsAt: 4, groupBytes: 12, moves: recode(4, plainQ4K, fourBits)},
	graph.Q5_K:   {scaleBytes: 4, groupsAt: 4, groupBytes: 12, moves: recode(5, plainQ5K, fiveBits)},
	graph.Q6_K:   {scaleAt: 208, scaleBytes: 2, groupsAt: 192, groupBytes: 16, moves: recode(6, plainQ6K, sixBits)},
	graph.IQ4_XS: {scaleBytes: 2, groupsAt: 2, groupBytes: 6},

	// These have a tileDecoder, and keep ggml's order.
	graph.IQ2_XXS: {scaleBytes: 2, decoded: true},
	graph.IQ2_XS:  {scaleBytes: 2, decoded: true},
	graph.IQ2_S:   {scaleBytes: 2, decoded: true},
	graph.IQ3_XXS: {scaleBytes: 2, decoded: true},
	graph.IQ3_S:   {scaleBytes: 2, decoded: true},
}

// hasOwnKernel reports whether t is multiplied as it is stored, on every tier.
func hasOwnKernel(t graph.Type) bool {
	return t == graph.F32 || layouts[t].scaleBytes > 0 && !layouts[t].decoded
}

const maxBlockBytes = 210

// fieldBytes is the size of the field at an offset of a packed block: four bytes
// except for scales, and IQ4_XS's high bits of scales.
func (l *layout) fieldBytes(at int) int {
	if at < l.scaleBytes+l.groupBytes%4 {
		return min(l.scaleBytes, 2)
	}
	return 4
}

// A step is four neighbouring values, and a span has eight. The values of a step
// are at the same place in the four bytes of a word.
type place struct{ word, bit int }

// These find a bit of a step in a packed span. They are chosen so that most steps
// take one mask, or a shift and a mask.

func twoBits(step, bit int) place  { return place{step / 4, step%4*2 + bit} }
func fourBits(step, bit int) place { return place{step % 4, step/4*4 + bit} }

func threeBits(step, bit int) place {
	half, n := step/4, step%4
	switch {
	case n < 2:
		return place{2 * half, 3*n + bit}
	case n == 2:
		return place{1, 3*half + bit}
	case bit < 2:
		return place{2 * half, 6 + bit}
	}
	return place{1, 6 + half}
}

func fiveBits(step, bit int) place {
	if bit == 4 {
		return place{0, step}
	}
	return place{1 + step%4, step/4*4 + bit}
}

func sixBits(step, bit int) place {
	if step%4 == 3 {
		return place{step/4*3 + bit/2, 6 + bit%2}
	}
	return place{step/4*3 + step%4, bit}
}

// These find it in ggml's block.

func plainQ2K(span, step, bit int) place { return place{4 + span/4*8 + step, span%4*2 + bit} }
func plainQ4K(span, step, bit int) place { return place{4 + span/2*8 + step, span%2*4 + bit} }

func plainQ3K(span, step, bit int) place {
	if bit == 2 {
		return place{step, span}
	}
	return place{8 + span/4*8 + step, span%4*2 + bit}
}

func plainQ5K(span, step, bit int) place {
	if bit == 4 {
		return place{4 + step, span}
	}
	return place{12 + span/2*8 + step, span%2*4 + bit}
}

func plainQ6K(span, step, bit int) place {
	if bit >= 4 {
		return place{32 + span/4*8 + step, span%4*2 + bit - 4}
	}
	return place{span/4*16 + span%2*8 + step, span%4/2*4 + bit}
}

// move takes some bits from a word of ggml's block to a word of the spans.
type move struct {
	from, to int // in bytes
	rotation int
	mask     uint32 // after the rotation
}

func recode(width int, plain func(span, step, bit int) place, packed func(step, bit int) place) func() []move {
	const steps = spanLen / 4
	return sync.OnceValue(func() (moves []move) {
		for n := range wideLen / 4 * width {
			span, step, bit := n/width/steps, n/width%steps, n%width
			from, to := plain(span, step, bit), packed(step, bit)
			m := move{from: 4 * from.word, to: 4 * (span*width + to.word), rotation: to.bit - from.bit}
			i := slices.IndexFunc(moves, func(o move) bool { o.mask = 0; return o == m })
			if i < 0 {
				i, moves = len(moves), append(moves, m)
			}
			moves[i].mask |= 0x01010101 << to.bit
		}
		return moves
	})
}

// arrange turns ggml's block into a packed one.
func (l *layout) arrange(packed, plain []byte) {
	spans := packed[l.scaleBytes+l.groupBytes:]
	if l.moves == nil {
		copy(packed, plain)
		if l.hasFifthBits {
			le.PutUint32(spans, regroupFifthBits(le.Uint32(spans)))
		}
		return
	}
	copy(packed[:l.scaleBytes], plain[l.scaleAt:])
	copy(packed[l.scaleBytes:][:l.groupBytes], plain[l.groupsAt:])
	clear(spans)
	for _, m := range l.moves() {
		le.PutUint32(spans[m.to:], le.Uint32(spans[m.to:])|bits.RotateLeft32(le.Uint32(plain[m.from:]), m.rotation)&m.mask)
	}
}

// restore undoes arrange.
func (l *layout) restore(plain, packed []byte) {
	spans := packed[l.scaleBytes+l.groupBytes:]
	if l.moves == nil {
		copy(plain, packed)
		if l.hasFifthBits {
			le.PutUint32(plain[l.scaleBytes:], restoreFifthBits(le.Uint32(spans)))
		}
		return
	}
	clear(plain)
	copy(plain[l.scaleAt:], packed[:l.scaleBytes])
	copy(plain[l.groupsAt:], packed[l.scaleBytes:][:l.groupBytes])
	for _, m := range l.moves() {
		le.PutUint32(plain[m.from:], le.Uint32(plain[m.from:])|bits.RotateLeft32(le.Uint32(spans[m.to:])&m.mask, -m.rotation))
	}
}

// regroupFifthBits moves bit 4i+b to 8b+i, in the byte where its value is multiplied.
func regroupFifthBits(x uint32) uint32 {
	x = swapBits(x, 3, 0x0a0a0a0a)
	x = swapBits(x, 6, 0x00cc00cc)
	x = swapBits(x, 12, 0x0000f0f0)
	return swapBits(x, 8, 0x0000ff00)
}

func restoreFifthBits(x uint32) uint32 {
	x = swapBits(x, 8, 0x0000ff00)
	x = swapBits(x, 12, 0x0000f0f0)
	x = swapBits(x, 6, 0x00cc00cc)
	return swapBits(x, 3, 0x0a0a0a0a)
}

// swapBits exchanges the bits in mask with those distance above them.
func swapBits(x uint32, distance int, mask uint32) uint32 {
	differ := (x ^ x>>distance) & mask
	return x ^ differ ^ differ<<distance
}
