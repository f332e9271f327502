package matmul

import (
	"math"
	"unsafe"
)

// Format names a layout of prepared activations. Kernels with the same format
// can share them.
type Format uint8

const (
	// Float is F32 rows as they are, which need no preparing.
	Float Format = iota
	narrow
	wide
)

const (
	spanLen = 32
	wideLen = 256
)

// centre is what a kernel adds to a sum of products with unsigned weights to
// make them signed: minus their midpoint times the sum of the activations. The
// first two of every four activations and the last two are kept apart, as they
// are in 16-bit sums.
type centre [2]int16

// narrowBlock is 32 activations.
type narrowBlock struct {
	values            [spanLen]int8
	scale             float32
	sum               float32 // of the values, times scale
	centre8, centre16 centre
}

// wideBlock is 256 activations.
type wideBlock struct {
	spans [wideLen / spanLen]struct {
		values   [spanLen]int8
		centre32 [2]centre // for each 16 values
	}
	negatedSums     [wideLen / spanLen]int16
	scale           float32
	negatedHalfSums [wideLen / 16]int16
}

// Format is the layout of activations that k reads.
func (k Kernel) Format() Format {
	switch k.blockLen() {
	case spanLen:
		return narrow
	case wideLen:
		return wide
	}
	return Float
}

// PreparedBytes is the size of one prepared row.
func (k Kernel) PreparedBytes(cols int) int {
	switch k.Format() {
	case narrow:
		return cols / spanLen * int(unsafe.Sizeof(narrowBlock{}))
	case wide:
		return cols / wideLen * int(unsafe.Sizeof(wideBlock{}))
	}
	return 4 * cols
}

// InputStride is the best distance between prepared rows: an odd number of cache
// lines, so that many rows do not compete for the same places in a cache.
func (k Kernel) InputStride(cols int) int {
	return ((k.PreparedBytes(cols)+lineBytes-1)/lineBytes | 1) * lineBytes
}

// Prepare converts one row of activations. dst is aligned to four bytes.
func (k Kernel) Prepare(dst []byte, row []float32) {
	dst = dst[:k.PreparedBytes(len(row))]
	blocks := len(row) / k.blockLen()
	switch format := k.Format(); {
	case format == Float:
		copy(view[float32](dst, blocks), row)
	case k.fast != nil:
		prepareFast(format, &dst[0], &row[0], blocks)
	case format == narrow:
		for i := range blocks {
			view[narrowBlock](dst, blocks)[i].set(row[i*spanLen:][:spanLen])
		}
	default:
		for i := range blocks {
			view[wideBlock](dst, blocks)[i].set(row[i*wideLen:][:wideLen])
		}
	}
}

func (b *narrowBlock) set(x []float32) {
	scale, factor := scales(x)
	sums := round(b.values[:], x, factor)
	b.scale, b.sum = scale, scale*float32(sums[0]+sums[1])
	b.centre8, b.centre16 = sums.times(-8), sums.times(-16)
}

func (b *wideBlock) set(x []float32) {
	scale, factor := scales(x)
	b.scale = scale
	for i := range b.spans {
		span := &b.spans[i]
		first := round(span.values[:16], x[i*spanLen:], factor)
		second := round(span.values[16:], x[i*spanLen+16:], factor)
		span.centre32 = [2]centre{first.times(-32), second.times(-32)}
		b.negatedHalfSums[2*i], b.negatedHalfSums[2*i+1] = -first[0]-first[1], -second[0]-second[1]
		b.negatedSums[i] = b.negatedHalfSums[2*i] + b.negatedHalfSums[2*i+1]
	}
}

func (c centre) times(n int16) centre { return centre{c[0] * n, c[1] * n} }

// scales returns a block's scale and the factor that takes it to ±127.
// Magnitudes are compared as integers, so that a NaN wins and spreads.
func scales(x []float32) (scale, factor float32) {
	var bits uint32
	for _, v := range x {
		bits = max(bits, math.Float32bits(v)&math.MaxInt32)
	}
	peak := math.Float32frombits(bits)
	return peak / 127, 127 / max(peak, 1e-30)
}

func round(dst []int8, x []float32, factor float32) (sums centre) {
	for i := range dst {
		dst[i] = int8(math.RoundToEven(float64(x[i] * factor)))
		sums[i/2%2] += int16(dst[i])
	}
	return sums
}
