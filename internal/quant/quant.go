// Package quant is the specification, in plain Go, of how each element type
// stores its values. The layouts are ggml's, and little-endian.
package quant

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"

	"github.com/weft/weft/graph"
)

// format describes one type. Its functions take a single block or, for a type
// that is not quantised, any number of values.
type format struct {
	decode func(dst []float32, block []byte)
	encode func(block []byte, src []float32) // nil if weft only reads the type
	// tame turns a block of random bytes into one whose values have about the
	// given standard deviation, which may be negative to mirror them.
	tame func(block []byte, deviation float32)
}

var formats = [256]format{
	graph.F32:  {decodeF32, encodeF32, nil},
	graph.F16:  {decodeF16, encodeF16, nil},
	graph.BF16: {decodeBF16, encodeBF16, nil},
	graph.I32:  {decodeI32, encodeI32, nil},
	graph.Q4_0: {decodeQ40, encodeQ40, tameScale(0, 4.64)},
	graph.Q4_1: {decodeQ41, nil, tameScaleAndOffset(0, 4.61, -7.5)},
	graph.Q5_0: {decodeQ50, nil, tameScale(0, 9.25)},
	graph.Q5_1: {decodeQ51, nil, tameScaleAndOffset(0, 9.23, -15.5)},
	graph.Q8_0: {decodeQ80, encodeQ80, tameScale(0, 73.9)},
	graph.Q2_K: {decodeQ2K, nil, tameScaleAndOffset(80, 13.9, 1.5)},
	graph.Q3_K: {decodeQ3K, nil, tameScale(108, 43.3)},
	graph.Q4_K: {decodeQ4K, nil, tameScaleAndOffset(0, 258, 7.5)},
	graph.Q5_K: {decodeQ5K, nil, tameScaleAndOffset(0, 527, 15.5)},
	graph.Q6_K: {decodeQ6K, nil, tameScale(208, 1366)},

	graph.IQ4_NL: {decodeIQ4NL, nil, tameScale(0, 67.6)},
	graph.IQ4_XS: {decodeIQ4XS, nil, tameScale(0, 1249)},
	graph.MXFP4:  {decodeMXFP4, nil, tameExponent},
}

// Decode fills dst, which is a whole number of blocks long, from the start of src.
func Decode(t graph.Type, dst []float32, src []byte) {
	decode, n, size := formats[t].decode, int(t.BlockLen()), int(t.BlockBytes())
	if !t.Quantized() {
		decode(dst, src)
		return
	}
	for ; len(dst) > 0; dst, src = dst[n:], src[size:] {
		decode(dst[:n], src[:size])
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
		binary.LittleEndian.PutUint64(dst, rng.Uint64())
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
