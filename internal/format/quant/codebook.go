package quant

import (
	"math/bits"
	"strconv"
	"unsafe"

	"github.com/weft/weft/graph"
)

// The IQ types of one to three bits: 256 values to a block, of which each eight
// or four are an entry of a code book. A group's scale s stands for 2s+1.
//
// Prompts and answers wait for these decoders, so their inner loops are written out.
var codeBooks = map[graph.Type]format{
	graph.IQ1_S:   {unpack: unpackIQ1S, tame: tameScale(0, 7.35)},
	graph.IQ1_M:   {unpack: unpackIQ1M, tame: tameIQ1M},
	graph.IQ2_XXS: {unpack: unpackIQ2XXS, tame: tameScale(0, 55)},
	graph.IQ2_XS:  {unpack: unpackIQ2XS, tame: tameScale(0, 55)},
	graph.IQ2_S:   {unpack: unpackIQ2S, tame: tameScale(0, 55)},
	graph.IQ3_XXS: {unpack: unpackIQ3XXS, tame: tameScale(0, 146)},
	graph.IQ3_S:   {unpack: unpackIQ3S, tame: tameScale(0, 143)},
}

var (
	bookIQ2XXS = [256]uint64(readCodeBook[uint64](entriesIQ2XXS, 8, 8, 25, 43))
	bookIQ2XS  = [512]uint64(readCodeBook[uint64](entriesIQ2XS, 8, 8, 25, 43))
	bookIQ2S   = [1024]uint64(readCodeBook[uint64](entriesIQ2S, 8, 8, 25, 43))
	bookIQ3XXS = [256]uint32(readCodeBook[uint32](entriesIQ3XXS, 4, 4, 12, 20, 28, 36, 44, 52, 62))
	bookIQ3S   = [512]uint32(readCodeBook[uint32](entriesIQ3S, 4, 1, 3, 5, 7, 9, 11, 13, 15))
	// The levels −1, 0 and 1 are kept in eighths, plus 128 so that sums do not carry.
	bookIQ1 = [2048]uint64(readCodeBook[uint64](entriesIQ1, 8, 128-8, 128, 128+8))
)

// readCodeBook returns each entry as a word with a level in each byte.
func readCodeBook[W uint32 | uint64](entries string, values int, levels ...W) []W {
	width := bits.Len(uint(len(levels) - 1))
	digits := values * width / 4
	book := make([]W, len(entries)/digits)
	for n := range book {
		indices, _ := strconv.ParseUint(entries[n*digits:][:digits], 16, 16) // the entries are constants
		for i := range values {
			book[n] |= levels[indices>>(i*width)&(1<<width-1)] << (8 * i)
		}
	}
	return book
}

// signs negates some of eight positive bytes: −x is the complement of x−1.
type signs struct{ ones, mask uint64 }

func (s *signs) apply(eight uint64) uint64 { return (eight - s.ones) ^ s.mask }

// Bit i of an index negates value i. With seven bits, the eighth makes the number
// of negative values even.
var eightSigns, sevenSigns = func() (eight [256]signs, seven [128]signs) {
	for n, spread := range spreadBits {
		if eight[n] = (signs{spread, spread * 255}); bits.OnesCount(uint(n))%2 == 0 {
			seven[n&127] = eight[n]
		}
	}
	return eight, seven
}()

// set32 sets the gth 32 values.
func (b *Block) set32(g int, first, second, third, fourth uint64) {
	values := (*[32]byte)(b.bytes()[32*g:])
	le.PutUint64(values[0:], first)
	le.PutUint64(values[8:], second)
	le.PutUint64(values[16:], third)
	le.PutUint64(values[24:], fourth)
}

// setNibbleScales reads a scale for each 16 values from eight bytes, low half first.
func (b *Block) setNibbleScales(nibbles []byte) {
	for g, pair := range nibbles[:8] {
		b.Groups[2*g], b.Groups[2*g+1] = int8(pair&15*2+1), int8(pair>>4*2+1)
	}
}

// IQ2_XXS is scale:f16 and, for each 32 values, entry:4×8 bits, signs:4×7 bits,
// s:4 bits. A value means scale/8·(2s+1)·±level.
func unpackIQ2XXS(dst *Block, block []byte) {
	dst.Scale = half(block) / 8
	fields := (*[64]byte)(block[2:])
	for g := range 8 {
		entries := (*[8]byte)(fields[8*g:])
		rest := le.Uint32(entries[4:])
		dst.setScaleOf32(g, int8(rest>>28*2+1))
		dst.set32(g,
			sevenSigns[rest&127].apply(bookIQ2XXS[entries[0]]),
			sevenSigns[rest>>7&127].apply(bookIQ2XXS[entries[1]]),
			sevenSigns[rest>>14&127].apply(bookIQ2XXS[entries[2]]),
			sevenSigns[rest>>21&127].apply(bookIQ2XXS[entries[3]]))
	}
}

// IQ2_XS is scale:f16, 32×(entry:9 bits, signs:7 bits), s:16×4 bits. Value i means
// scale/8·(2s[i/16]+1)·±level.
func unpackIQ2XS(dst *Block, block []byte) {
	dst.Scale = half(block) / 8
	dst.setNibbleScales(block[66:])
	fields := (*[64]byte)(block[2:])
	for g := range 8 {
		four := le.Uint64(fields[8*g:])
		dst.set32(g,
			sevenSigns[four>>9&127].apply(bookIQ2XS[four&511]),
			sevenSigns[four>>25&127].apply(bookIQ2XS[four>>16&511]),
			sevenSigns[four>>41&127].apply(bookIQ2XS[four>>32&511]),
			sevenSigns[four>>57].apply(bookIQ2XS[four>>48&511]))
	}
}

// IQ2_S is scale:f16, entry's low bits:32×8, signs:32×8 bits, entry's high
// bits:32×2, s:16×4 bits, and means what IQ2_XS does.
func unpackIQ2S(dst *Block, block []byte) {
	dst.Scale = half(block) / 8
	dst.setNibbleScales(block[74:])
	fields := (*[72]byte)(block[2:])
	for g := range 8 {
		low, negate, high := (*[4]byte)(fields[4*g:]), (*[4]byte)(fields[32+4*g:]), uint(fields[64+g])
		dst.set32(g,
			eightSigns[negate[0]].apply(bookIQ2S[(uint(low[0])|high<<8&0x300)&1023]),
			eightSigns[negate[1]].apply(bookIQ2S[(uint(low[1])|high<<6&0x300)&1023]),
			eightSigns[negate[2]].apply(bookIQ2S[(uint(low[2])|high<<4&0x300)&1023]),
			eightSigns[negate[3]].apply(bookIQ2S[(uint(low[3])|high<<2&0x300)&1023]))
	}
}

func join(first, second uint32) uint64 { return uint64(first) | uint64(second)<<32 }

// IQ3_XXS is scale:f16, entry:64×8 bits and, for each 32 values, signs:4×7 bits,
// s:4 bits. A value means scale/4·(2s+1)·±level.
func unpackIQ3XXS(dst *Block, block []byte) {
	dst.Scale = half(block) / 4
	fields, book := (*[96]byte)(block[2:]), &bookIQ3XXS
	for g := range 8 {
		entries, rest := (*[8]byte)(fields[8*g:]), le.Uint32(fields[64+4*g:])
		dst.setScaleOf32(g, int8(rest>>28*2+1))
		dst.set32(g,
			sevenSigns[rest&127].apply(join(book[entries[0]], book[entries[1]])),
			sevenSigns[rest>>7&127].apply(join(book[entries[2]], book[entries[3]])),
			sevenSigns[rest>>14&127].apply(join(book[entries[4]], book[entries[5]])),
			sevenSigns[rest>>21&127].apply(join(book[entries[6]], book[entries[7]])))
	}
}

// IQ3_S is scale:f16, entry's low bits:64×8, entry's high bit:64×1, signs:32×8
// bits, s:8×4 bits. Value i means scale·(2s[i/32]+1)·±level.
func unpackIQ3S(dst *Block, block []byte) {
	dst.Scale = half(block)
	fields := (*[108]byte)(block[2:])
	for g, pair := range fields[104:] {
		dst.setScaleOf32(2*g, int8(pair&15*2+1))
		dst.setScaleOf32(2*g+1, int8(pair>>4*2+1))
	}
	for g := range 8 {
		low, high, negate := (*[8]byte)(fields[8*g:]), uint(fields[64+g]), (*[4]byte)(fields[72+4*g:])
		dst.set32(g,
			eightSigns[negate[0]].apply(join(entryIQ3S(low[0], high<<8), entryIQ3S(low[1], high<<7))),
			eightSigns[negate[1]].apply(join(entryIQ3S(low[2], high<<6), entryIQ3S(low[3], high<<5))),
			eightSigns[negate[2]].apply(join(entryIQ3S(low[4], high<<4), entryIQ3S(low[5], high<<3))),
			eightSigns[negate[3]].apply(join(entryIQ3S(low[6], high<<2), entryIQ3S(low[7], high<<1))))
	}
}

func entryIQ3S(low byte, high uint) uint32 { return bookIQ3S[high&0x100+uint(low)] }

// IQ1_S is scale:f16, entry's low bits:32×8 and, for each 32 values, entry's high
// bits:4×3, s:3 bits, down:1 bit. A value means scale·(2s+1)·(level ± 1/8).
func unpackIQ1S(dst *Block, block []byte) {
	dst.Scale = half(block) / 8
	fields := (*[48]byte)(block[2:])
	for g := range 8 {
		low, rest := (*[4]byte)(fields[4*g:]), uint(le.Uint16(fields[32+2*g:]))
		delta := deltas[rest>>15]
		dst.setScaleOf32(g, int8(rest>>12&7*2+1))
		dst.set32(g, entryIQ1(low[0], rest<<8, delta), entryIQ1(low[1], rest<<5, delta),
			entryIQ1(low[2], rest<<2, delta), entryIQ1(low[3], rest>>1, delta))
	}
}

// deltas add an eighth to each of eight values, or subtract it.
var deltas = [2]uint64{ones, 1<<64 - ones}

func entryIQ1(low byte, high uint, delta uint64) uint64 {
	return (bookIQ1[high&0x700+uint(low)] + delta) ^ signBits
}

// IQ1_M is entry's low bits:32×8, 32×(entry's high bits:3, down:1 bit), and
// 4×(s:4×3 bits, four bits of scale:f16). Value i means scale·(2s[i/16]+1)·(level ± 1/8).
func unpackIQ1M(dst *Block, block []byte) {
	fields := (*[56]byte)(block)
	var scale uint16
	for i := range 4 {
		word := le.Uint16(fields[48+2*i:])
		scale = scale>>4 | word&0xf000
		*(*[4]int8)(dst.Groups[4*i:]) = [4]int8{int8(word&7*2 + 1), int8(word>>3&7*2 + 1), int8(word>>6&7*2 + 1), int8(word>>9&7*2 + 1)}
	}
	dst.Scale = F16ToF32(scale) / 8
	for g := range 8 {
		low, rest := (*[4]byte)(fields[4*g:]), uint(le.Uint16(fields[32+2*g:]))
		dst.set32(g, entryIQ1(low[0], rest<<8, deltas[rest>>3&1]), entryIQ1(low[1], rest<<4, deltas[rest>>7&1]),
			entryIQ1(low[2], rest, deltas[rest>>11&1]), entryIQ1(low[3], rest>>4, deltas[rest>>15]))
	}
}

func tameIQ1M(block []byte, deviation float32) {
	scale := F32ToF16(deviation / 7.35)
	for i := range 4 {
		block[49+2*i] = block[49+2*i]&15 | byte(scale>>(4*i))<<4
	}
}

// CodeBook returns the entries of an IQ2 or IQ3 type, each as its values' magnitudes, or of an IQ1
// type, each as its levels in eighths plus 128. It returns nil for another type.
func CodeBook(t graph.Type) [][]byte {
	switch t {
	case graph.IQ1_S, graph.IQ1_M:
		return entriesOf(bookIQ1[:])
	case graph.IQ2_XXS:
		return entriesOf(bookIQ2XXS[:])
	case graph.IQ2_XS:
		return entriesOf(bookIQ2XS[:])
	case graph.IQ2_S:
		return entriesOf(bookIQ2S[:])
	case graph.IQ3_XXS:
		return entriesOf(bookIQ3XXS[:])
	case graph.IQ3_S:
		return entriesOf(bookIQ3S[:])
	}
	return nil
}

func entriesOf[W uint32 | uint64](book []W) (entries [][]byte) {
	for _, entry := range book {
		entries = append(entries, le.AppendUint64(nil, uint64(entry))[:unsafe.Sizeof(entry)])
	}
	return entries
}
