package cpu

import (
	"math"

	"github.com/weft/weft/devices/cpu/internal/vector"
	"github.com/weft/weft/graph"
)

// A partial is one query's softmax over some positions: the weighted sum of the
// values, then the greatest score and the sum of the weights, padded to a line.
const partialExtra = cacheLine / 4

func (k *attention) partialLen() int { return k.valueSize + partialExtra }

// scoreStride is no power of two, so that rows do not share sets of the cache.
const scoreStride = segmentLen + cacheLine/4

type attentionScratch struct {
	scores           [tileQueries * scoreStride]float32
	queries          [tileQueries * graph.MaxHeadSize]float32
	partials, totals [tileQueries * (graph.MaxHeadSize + partialExtra)]float32
	prepared         [tileQueries * preparedStride]byte     // queries, in the format that scores a latent cache
	transposed       [transposedLen * graph.PageSize]uint16 // a part of the keys of a latent page
	scales           [graph.MaxHeadSize / q8Len * graph.PageSize]float32
	factors          [tileQueries]float32
	product          vector.Product
}

// tile numbers its queries by row, and within a row by head.
type tile struct {
	*attention
	s           *attentionScratch
	thread      *scratch
	kvHead      int
	head, heads int
	row, rows   int
	from, to    int // the positions that any row sees
	start       int // the position of the first row
}

// tile puts the stretches of one kv head together, as they read the same pages.
// The late ones, which see the most, go first.
func (k *attention) tile(unit int, s *scratch) tile {
	stretches, blocks := len(k.stretches)-1, k.headBlocks()
	stretch, block := stretches-1-unit%stretches, unit/stretches
	t := tile{attention: k, s: &s.attention, thread: s, kvHead: block / blocks, row: int(k.stretches[stretch])}
	inGroup := block % blocks * k.tileHeads
	t.head, t.heads = t.kvHead*k.group+inGroup, min(k.tileHeads, k.group-inGroup)
	t.rows, t.start = int(k.stretches[stretch+1])-t.row, int(k.position[t.row])
	t.from, t.to = k.oldest(t.start), int(k.newest[t.row+t.rows-1])+1
	return t
}

// visible narrows a range of positions to those that a row sees.
func (t *tile) visible(row, from, to int) (int, int) {
	return max(from, t.oldest(t.start+row)), min(to, int(t.newest[t.row+row])+1)
}

func (t *tile) loadQueries() {
	dst, scale := t.s.queries[:], t.scale
	if t.softCap != 0 {
		scale /= t.softCap
	}
	for row := range t.rows {
		for head := range t.heads {
			t.vector.Normalize(dst[:t.keySize], t.queries.floats(coordinates{i1: t.head + head, i2: t.row + row}), 0, scale)
			dst = dst[t.keySize:]
		}
	}
	if t.latent {
		t.prepareLatentQueries()
	}
}

// attend computes each query's partial for one segment, unless a page is bad. On
// the way it prefetches next, the opening of what the thread does after it.
func (t *tile) attend(segment int, partials []float32, next [2][]byte) bool {
	base := segment * segmentLen
	from, to := max(t.from, base), min(t.to, base+segmentLen)
	low, pages := from/graph.PageSize, ceilDiv(to, graph.PageSize)-from/graph.PageSize

	// The keys and then the values, in the order that they are read, and two more
	// that will be read after them.
	var halves [2*segmentLen/graph.PageSize + 2][]byte
	for i := range pages {
		if halves[i], halves[pages+i] = t.page(t.sequence[t.row], low+i, t.kvHead); halves[i] == nil {
			return false
		}
	}
	if next[0] == nil || next[1] == nil {
		next = [2][]byte{halves[0], halves[0]}
	}
	copy(halves[2*pages:], next[:])

	for i := range pages {
		start := (low + i) * graph.PageSize
		t.score(halves[i], start-base, min(to-start, graph.PageSize), t.lookAhead(halves[:], i))
	}
	t.weigh(base, partials)
	for i := range pages {
		t.mix(halves[pages+i], (low+i)*graph.PageSize, partials, t.lookAhead(halves[:], pages+i))
	}
	return true
}

// opening is the first two halves of pages that attend reads in a segment, if any.
func (t *tile) opening(segment int) [2][]byte {
	from, to := max(t.from, segment*segmentLen), min(t.to, (segment+1)*segmentLen)
	if from >= to {
		return [2][]byte{}
	}
	index := from / graph.PageSize
	keys, then := t.page(t.sequence[t.row], index, t.kvHead)
	if (index+1)*graph.PageSize < to {
		then, _ = t.page(t.sequence[t.row], index+1, t.kvHead)
	}
	return [2][]byte{keys, then}
}

// warm prefetches an opening that nothing before it could.
func (t *tile) warm(segment int) {
	for _, half := range t.opening(segment) {
		if half != nil {
			t.vector.Prefetch(half)
		}
	}
}

// lookAhead is what to prefetch while reading halves[i]: the end of the next, and
// the start of the one after it.
func (t *tile) lookAhead(halves [][]byte, i int) [2][]byte {
	middle := len(halves[i+1]) / 2
	if t.cache.typ == graph.Q8_0 { // the scales are prefetched apart
		middle = middle / q8Bytes * q8Len
	}
	return [2][]byte{halves[i+1][middle:], halves[i+2]}
}

// weigh turns scores into weights, and starts the partials.
func (t *tile) weigh(base int, partials []float32) {
	clear(partials[:t.rows*t.heads*t.partialLen()])
	for row := range t.rows {
		from, to := t.visible(row, base, base+segmentLen)
		for q := row * t.heads; q < (row+1)*t.heads && from < to; q++ {
			scores, stats := t.s.scores[q*scoreStride:][from-base:to-base], partials[q*t.partialLen()+t.valueSize:]
			if t.softCap != 0 {
				t.vector.Tanh(scores, scores)
				t.vector.Normalize(scores, scores, 0, t.softCap)
			}
			stats[0] = max(t.vector.Max(scores), -math.MaxFloat32)
			stats[1] = t.vector.ExpSum(scores, scores, stats[0])
		}
	}
}

// mix adds a page's weighted values to the partials. The rows go together over
// the slots that all of them see. No row touches another slot, which may hold NaN.
func (t *tile) mix(values []byte, start int, partials []float32, ahead [2][]byte) {
	if t.cache.typ == graph.Q8_0 && t.latent {
		t.gatherScales(values)
	} else if t.cache.typ == graph.Q8_0 {
		t.widenScales(values, ahead)
	}
	add := func(row, rows, from, to int) { t.addValues(values, ahead, partials, row, rows, from, to) }
	end := start + graph.PageSize
	sharedFrom, _ := t.visible(t.rows-1, start, end)
	_, sharedTo := t.visible(0, start, end)
	sharedTo = max(sharedTo, sharedFrom)
	for row := 0; row < t.rows && sharedFrom > start; row++ {
		from, to := t.visible(row, start, min(sharedFrom, end))
		add(row, 1, from, to)
	}
	add(0, t.rows, sharedFrom, sharedTo)
	for row := 0; row < t.rows && sharedTo < end; row++ {
		from, to := t.visible(row, sharedTo, end)
		add(row, 1, from, to)
	}
}

// merge folds one segment's partials into the totals.
func (t *tile) merge(segment int, partials []float32) {
	n, size := t.partialLen(), t.valueSize
	// Of a total and a partial, the one with the lesser maximum is scaled down.
	factors := t.s.factors[:t.rows*t.heads]
	for q := range factors {
		gap := t.s.totals[q*n+size] - partials[q*n+size]
		factors[q] = min(gap, -gap)
	}
	t.vector.ExpSum(factors, factors, 0)
	for row := range t.rows {
		from, to := t.visible(row, segment*segmentLen, (segment+1)*segmentLen)
		for q := row * t.heads; q < (row+1)*t.heads && from < to; q++ {
			total, part := t.s.totals[q*n:][:n], partials[q*n:][:n]
			if from == t.oldest(t.start+row) {
				copy(total, part)
				continue
			}
			keep, add := float32(1), factors[q]
			if part[size] > total[size] {
				keep, add, total[size] = add, keep, part[size]
			}
			t.vector.Blend(total[:size], total, part, keep, add)
			total[size+1] = total[size+1]*keep + part[size+1]*add
		}
	}
}

// prefetch asks for the tile's part of the queries or the result. Its rows lie
// too far apart for the processor to see them coming.
func (t *tile) prefetch(x tensor) {
	for row := range t.rows {
		for head := range t.heads {
			t.vector.Prefetch(x.row(coordinates{i1: t.head + head, i2: t.row + row}))
		}
	}
}

func (t *tile) finish() {
	total := t.s.totals[:]
	for row := range t.rows {
		for head := range t.heads {
			weights := total[t.valueSize+1]
			if t.sinks.layout != nil {
				weights += float32(math.Exp(float64(t.sinks.floats(first)[t.head+head] - total[t.valueSize])))
			}
			t.vector.Normalize(t.out.floats(coordinates{i1: t.head + head, i2: t.row + row}), total, 0, 1/weights)
			total = total[t.partialLen():]
		}
	}
}
