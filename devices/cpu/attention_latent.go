package cpu

import (
	"encoding/binary"
	"unsafe"

	"github.com/weft/weft/devices/cpu/internal/matmul"
	"github.com/weft/weft/devices/cpu/internal/vector"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/quant"
)

// A page of a latent cache is an ordinary matrix with a key in each row. The values
// are its first columns, and the scores are a matrix product.

// preparedStride is room for a query in the format of any kernel of matmul.
const preparedStride = 4*graph.MaxHeadSize + cacheLine

// transposedLen is how many elements of a page's keys are transposed at a time. They
// stay in the L1 cache, with those of the queries.
const transposedLen = 96

func (k *attention) storeLatent(page []byte, slot int, key []float32) {
	size := k.keyBytes / graph.PageSize
	if row := page[slot*size:][:size]; k.cache.typ == graph.F16 {
		k.vector.ToF16(as[uint16](row), key)
	} else {
		_ = quant.Encode(graph.Q8_0, row, key) // the key is whole blocks, and they fit
	}
}

func (t *tile) prepareLatentQueries() {
	if t.dot.Format() == matmul.Float {
		return
	}
	stride := t.dot.InputStride(t.keySize)
	for q := range t.rows * t.heads {
		t.dot.Prepare(t.s.prepared[q*stride:][:stride], t.s.queries[q*t.keySize:][:t.keySize])
	}
}

func (t *tile) scoreLatent(page []byte, column, slots int, ahead [2][]byte) {
	if t.cache.typ == graph.F16 && t.vector.Transpose != nil && t.keySize%8 == 0 {
		t.scoreTransposed(as[uint16](page), column, slots, ahead)
		return
	}
	queries := matmul.Input{Data: t.s.prepared[:], Rows: t.rows * t.heads, Stride: t.dot.InputStride(t.keySize)}
	if t.dot.Format() == matmul.Float {
		queries.Data, queries.Stride = unsafe.Slice((*byte)(unsafe.Pointer(&t.s.queries[0])), 4*len(t.s.queries)), 4*t.keySize
	}
	keys := matmul.Matrix{Data: page, Cols: t.keySize, Rows: graph.PageSize, Stride: t.keyBytes / graph.PageSize}
	t.dot.Multiply(t.s.scores[column:], scoreStride, keys, 0, slots, queries, t.thread.matmul)
}

// scoreTransposed lays the keys out as an ordinary cache has them, for its faster kernel.
func (t *tile) scoreTransposed(page []uint16, column, slots int, ahead [2][]byte) {
	keys := t.s.transposed[:]
	for i := 0; i < t.keySize; i += transposedLen {
		depth := min(transposedLen, t.keySize-i)
		for slot := 0; slot < slots; slot += vector.ProductStep {
			t.vector.Transpose(keys[slot:], page[slot*t.keySize+i:], graph.PageSize, t.keySize, depth)
		}
		t.s.product = vector.Product{
			Out: &t.s.scores[column], OutStride: scoreStride, Fresh: i == 0,
			A: &t.s.queries[i], AStride: t.keySize,
			B: (*byte)(unsafe.Pointer(&keys[0])), BStride: 2 * graph.PageSize,
			Ahead: &ahead[0][i*graph.PageSize], Beyond: &ahead[1][i*graph.PageSize],
			Depth: depth, Cols: slots,
		}
		t.vector.Multiply(&t.s.product, t.rows*t.heads)
	}
}

// gatherScales readies those of the values in a Q8_0 page, as [block][slot].
func (t *tile) gatherScales(page []byte) {
	scales, stride := as[uint16](t.thread.gathered[:])[:t.valueSize/q8Len*graph.PageSize], t.keyBytes/graph.PageSize
	for i := range scales {
		scales[i] = binary.LittleEndian.Uint16(page[i%graph.PageSize*stride+i/graph.PageSize*q8Bytes:])
	}
	t.vector.FromF16(t.s.scales[:len(scales)], scales)
}
