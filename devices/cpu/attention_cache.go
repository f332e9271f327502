package cpu

import (
	"encoding/binary"

	"github.com/weft/weft/devices/cpu/internal/vector"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/quant"
)

// A page of the cache holds, for each kv head, the keys as [head size][slot] and
// then the values as [slot][head size]. Scores and outputs are then both sums of
// whole rows of the page, with no sums across a vector. In a Q8_0 cache, the keys
// and the values are bytes, and each are followed by their scales as [block][slot].
// A latent cache is laid out otherwise: see attention_latent.go.

// The lengths of a Q8_0 block.
const q8Len, q8Bytes = 32, 34

// page returns a kv head's keys and values in one page of a sequence, or nil after
// failing the task.
func (k *attention) page(sequence int32, index, kvHead int) (keys, values []byte) {
	page := k.pages.ints(coordinates{i1: int(sequence)})[index]
	if !k.inRange("page", page, k.cache.n[3]) {
		return nil, nil
	}
	both := k.cache.from(coordinates{0, kvHead, int(page)})[:k.cache.stride[2]]
	if k.latent {
		return both, both
	}
	return both[:k.keyBytes], both[k.keyBytes:]
}

// scalesOf is those of the keys or the values of a Q8_0 page.
func scalesOf(half []byte) []uint16 { return as[uint16](half[len(half)/q8Bytes*q8Len:]) }

// storing is the task of writing each kv head's new keys and values.
type storing attention

func (st *storing) Do(thread, from, to int) {
	for head := from; head < to; head++ {
		(*attention)(st).store(st.device.scratch[thread], head)
	}
}

func (k *attention) store(s *scratch, head int) {
	for row, position := range k.position {
		keys, values := k.page(k.sequence[row], int(position)/graph.PageSize, head)
		if keys == nil {
			return
		}
		at, slot := coordinates{i1: head, i2: row}, int(position)%graph.PageSize
		if k.latent {
			k.storeLatent(keys, slot, k.keys.floats(at))
			continue
		}
		if k.cache.typ == graph.Q8_0 {
			k.storeBlocks(s, keys, slot, k.keys.floats(at), slot, graph.PageSize)
			k.storeBlocks(s, values, slot, k.values.floats(at), slot*k.valueSize, 1)
			continue
		}
		key, column := as[uint16](s.gathered[:])[:k.keySize], as[uint16](keys)[slot:]
		k.vector.ToF16(key, k.keys.floats(at))
		for i, half := range key {
			column[i*graph.PageSize] = half
		}
		k.vector.ToF16(as[uint16](values)[slot*k.valueSize:][:k.valueSize], k.values.floats(at))
	}
}

// storeBlocks rounds x, and puts its bytes a step apart from start on.
func (k *attention) storeBlocks(s *scratch, half []byte, slot int, x []float32, start, step int) {
	_ = quant.Encode(graph.Q8_0, s.gathered[:], x) // x is whole blocks, and they fit
	for b := range len(x) / q8Len {
		block := s.gathered[b*q8Bytes:][:q8Bytes]
		scalesOf(half)[b*graph.PageSize+slot] = binary.LittleEndian.Uint16(block)
		for i, value := range block[2:] {
			half[start+(b*q8Len+i)*step] = value
		}
	}
}

// score fills a page's columns of the scores, and prefetches as much from ahead.
// Those that a row does not see may get anything.
func (t *tile) score(keys []byte, column, slots int, ahead [2][]byte) {
	p, cols := &t.s.product, ceilDiv(slots, vector.ProductStep)*vector.ProductStep
	if t.latent {
		t.scoreLatent(keys, column, cols, ahead)
		return
	}
	if t.cache.typ == graph.F16 {
		*p = vector.Product{
			Out: &t.s.scores[column], OutStride: scoreStride, Fresh: true,
			A: &t.s.queries[0], AStride: t.keySize,
			B: &keys[0], BStride: 2 * graph.PageSize, Ahead: &ahead[0][0], Beyond: &ahead[1][0],
			Depth: t.keySize, Cols: cols,
		}
		t.vector.Multiply(p, t.rows*t.heads)
		return
	}
	t.widenScales(keys, ahead)
	for i := 0; i < t.keySize; i += q8Len {
		*p = vector.Product{
			Out: &t.s.scores[column], OutStride: scoreStride, Fresh: i == 0,
			A: &t.s.queries[i], AStride: t.keySize,
			B: &keys[i*graph.PageSize], BStride: graph.PageSize,
			Ahead: blockOf(ahead[0], i), Beyond: blockOf(ahead[1], i),
			Format: vector.ColumnScaled, Scales: &t.s.scales[i/q8Len*graph.PageSize],
			Depth: q8Len, Cols: cols,
		}
		t.vector.Multiply(p, t.rows*t.heads)
	}
}

// blockOf is where to prefetch from while the block at element i is read. Keys and
// values may differ in size, so it stays inside ahead.
func blockOf(ahead []byte, i int) *byte { return &ahead[min(i*graph.PageSize/2, len(ahead)-1)] }

// widenScales readies those of a Q8_0 page, and prefetches those of the next.
func (t *tile) widenScales(half []byte, ahead [2][]byte) {
	scales := scalesOf(half)
	t.vector.FromF16(t.s.scales[:len(scales)], scales)
	t.vector.Prefetch(ahead[0][max(len(ahead[0])-2*len(scales), 0):])
}

// addValues adds the weighted values of some positions in one page to the
// partials of some rows.
func (t *tile) addValues(values []byte, ahead [2][]byte, partials []float32, row, rows, from, to int) {
	if from >= to {
		return
	}
	p, q, slot := &t.s.product, row*t.heads, from%graph.PageSize
	partials, weights := partials[q*t.partialLen():], &t.s.scores[q*scoreStride+from%segmentLen]
	stride, start, blockStep := t.valueSize, 0, q8Len // in a Q8_0 page
	if t.cache.typ == graph.F16 {
		stride = 2 * t.valueSize
	}
	if t.latent {
		stride, start, blockStep = t.keyBytes/graph.PageSize, q8Bytes-q8Len, q8Bytes
	}
	if t.cache.typ == graph.F16 {
		*p = vector.Product{
			Out: &partials[0], OutStride: t.partialLen(), A: weights, AStride: scoreStride,
			B: &values[slot*stride], BStride: stride, Ahead: &ahead[0][0], Beyond: &ahead[1][0],
			Depth: to - from, Cols: t.valueSize,
		}
		t.vector.Multiply(p, rows*t.heads)
		return
	}
	for i := 0; i < t.valueSize; i += q8Len {
		*p = vector.Product{
			Out: &partials[i], OutStride: t.partialLen(), A: weights, AStride: scoreStride,
			B: &values[slot*stride+start+i/q8Len*blockStep], BStride: stride,
			Ahead: blockOf(ahead[0], i), Beyond: blockOf(ahead[1], i),
			Format: vector.RowScaled, Scales: &t.s.scales[i/q8Len*graph.PageSize+slot],
			Depth: to - from, Cols: q8Len,
		}
		t.vector.Multiply(p, rows*t.heads)
	}
}
