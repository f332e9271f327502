package quant

import (
	"sync"
	"unsafe"

	"github.com/weft/weft/graph"
)

const groupLen = 16

// Block is a block of a quantised type, as the integers and scales that define it.
// In a block of 256, value i belongs to group g = i/16 and means
//
//	Scale·Groups[g]·Values[i] − Offset·Mins[g]
//
// A shorter block has no groups, and value i means Scale·Values[i] + Offset.
// Offset and Mins count only for a type that HasOffset.
type Block struct {
	Scale  float32
	Groups [256 / groupLen]int8
	Values [256]int8
	Offset float32
	Mins   [256 / groupLen]int8
}

// Unpacker returns the function that unpacks one block of t, or nil if t's values
// are not integers times scales.
func Unpacker(t graph.Type) func(dst *Block, block []byte) { return formats[t].unpack }

// HasOffset reports whether t's blocks add something to their scaled integers.
func HasOffset(t graph.Type) bool { return formats[t].hasOffset }

// spareBlocks keeps Decode from allocating.
var spareBlocks = sync.Pool{New: func() any { return new(Block) }}

// floats converts products to float32 before an addition, so that no platform
// fuses the two and all give the same bits.
func (b *Block) floats(dst []float32, hasOffset bool) {
	if len(dst) < len(b.Values) {
		scaleValues(dst, b.Values[:], b.Scale)
		for i := 0; hasOffset && i < len(dst); i++ {
			dst[i] += b.Offset
		}
		return
	}
	for g, s := range b.Groups {
		group := dst[g*groupLen:][:groupLen]
		scaleValues(group, b.Values[g*groupLen:], b.Scale*float32(s))
		if hasOffset {
			minimum := float32(b.Offset * float32(b.Mins[g]))
			for i := range group {
				group[i] -= minimum
			}
		}
	}
}

func scaleValues(dst []float32, values []int8, scale float32) {
	for i, q := range values[:len(dst)] {
		dst[i] = float32(scale * float32(q))
	}
}

// Decoders work on eight values at once, as the bytes of a word.
const (
	ones     = 0x0101010101010101
	signBits = 0x80 * ones
)

// spreadBits[n] has bit i of n in byte i.
var spreadBits = func() (words [256]uint64) {
	for n := range words {
		for i := range 8 {
			words[n] |= uint64(n>>i&1) << (8 * i)
		}
	}
	return words
}()

// less subtracts n from each of eight bytes that are below 128.
func less(eight, n uint64) uint64 { return (eight + (0x80-n)*ones) ^ signBits }

func (b *Block) bytes() *[256]byte { return (*[256]byte)(unsafe.Pointer(&b.Values)) }

// setEight sets the nth eight values.
func (b *Block) setEight(n int, eight uint64) { le.PutUint64(b.bytes()[8*n:8*n+8], eight) }

// setScaleOf32 gives the gth 32 values one scale.
func (b *Block) setScaleOf32(g int, s int8) { b.Groups[2*g], b.Groups[2*g+1] = s, s }
