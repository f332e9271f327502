// Package quant is the specification, in plain Go, of how each element type
// stores its values. The layouts are ggml's, and little-endian.
//
// A type is its row in package graph and its decoder here. The CPU's kernels, the
// device tests and random weights all follow from those two.
package quant

import (
	"fmt"
	"math/rand/v2"

	"github.com/weft/weft/graph"
)

// format describes one type. Its functions take a single block or, for a type
// that is not quantised, any number of values.
type format struct {
	// A type needs one of these. With unpack, products are computed on integers.
	unpack func(dst *Block, block []byte)
	decode func(dst []float32, block []byte)

	hasOffset bool                              // unpack sets Offset
	encode    func(block []byte, src []float32) // nil if weft only reads the type
	// tame turns a block of random bytes into one whose values have about the
	// given standard deviation, which may be negative to mirror them.
	tame func(block []byte, deviation float32)
}

// formats joins the tables that stand beside each file's decoders.
var formats = func() (all [256]format) {
	for _, table := range []map[graph.Type]format{scalars, blocksOf32, blocksOf256, lookups, codeBooks, lowBits, smallFloats} {
		for t, f := range table {
			all[t] = f
		}
	}
	return all
}()

// Decode fills dst, which is a whole number of blocks long, from the start of src.
func Decode(t graph.Type, dst []float32, src []byte) {
	f, n, size := &formats[t], int(t.BlockLen()), int(t.BlockBytes())
	switch {
	case !t.Quantized():
		f.decode(dst, src)
	case f.decode != nil:
		for ; len(dst) > 0; dst, src = dst[n:], src[size:] {
			f.decode(dst[:n], src[:size])
		}
	default:
		b := spareBlocks.Get().(*Block)
		for ; len(dst) > 0; dst, src = dst[n:], src[size:] {
			f.unpack(b, src[:size])
			b.floats(dst[:n], f.hasOffset)
		}
		spareBlocks.Put(b)
	}
}

// CanEncode reports whether Encode supports t.
func CanEncode(t graph.Type) bool { return formats[t].encode != nil }

// Encode stores src at the start of dst, rounding as ggml's reference code does.
func Encode(t graph.Type, dst []byte, src []float32) error {
	encode, n, size := formats[t].encode, int(t.BlockLen()), int(t.BlockBytes())
	switch {
	case encode == nil:
		return fmt.Errorf("cannot write type %s: use f32, f16, bf16, q8_0 or q4_0", t)
	case len(src)%n != 0:
		return fmt.Errorf("%d values are not whole %s blocks of %d", len(src), t, n)
	case len(dst) < len(src)/n*size:
		return fmt.Errorf("%d values of %s do not fit in %d bytes", len(src), t, len(dst))
	case !t.Quantized():
		encode(dst, src)
		return nil
	}
	for ; len(src) > 0; dst, src = dst[size:], src[n:] {
		encode(dst[:size], src[:n])
	}
	return nil
}

// Random fills dst with valid blocks whose values have a mean near zero and a
// standard deviation near magnitude. Every bit field takes its whole range.
func Random(t graph.Type, dst []byte, rng *rand.Rand, magnitude float32) {
	f, size := formats[t], int(t.BlockBytes())
	if !t.Quantized() {
		const uniformWidth = 3.4641016 // of a uniform distribution with deviation 1
		batch := make([]float32, min(len(dst)/size, 256))
		for len(dst) >= size {
			batch = batch[:min(len(batch), len(dst)/size)]
			for i := range batch {
				batch[i] = (rng.Float32() - 0.5) * uniformWidth * magnitude
			}
			f.encode(dst, batch)
			dst = dst[len(batch)*size:]
		}
		return
	}
	randomBytes(dst, rng)
	for ; len(dst) >= size; dst = dst[size:] {
		bits := rng.Uint32()
		sign := float32(int32(bits&2) - 1)
		f.tame(dst, sign*magnitude*(0.75+float32(bits>>16)/(1<<17)))
	}
}

func randomBytes(dst []byte, rng *rand.Rand) {
	for ; len(dst) >= 8; dst = dst[8:] {
		le.PutUint64(dst, rng.Uint64())
	}
	for i := range dst {
		dst[i] = byte(rng.Uint32())
	}
}

// tameScale suits blocks with one F16 scale at the given byte, whose random
// integers have the standard deviation spread.
func tameScale(at int, spread float32) func([]byte, float32) {
	return func(block []byte, deviation float32) { putHalf(block[at:], deviation/spread) }
}

// tameScaleAndOffset suits blocks with an F16 scale and an F16 offset at the
// given byte, whose values are centred when the offset is ratio times the scale.
func tameScaleAndOffset(at int, spread, ratio float32) func([]byte, float32) {
	return func(block []byte, deviation float32) {
		putHalf(block[at:], deviation/spread)
		putHalf(block[at+2:], deviation/spread*ratio)
	}
}
