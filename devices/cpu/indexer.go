package cpu

import (
	"math"

	"github.com/weft/weft/graph"
)

// maxIndexScores bounds the floats that hold the scores of rows that are ranked together,
// unless one row has more.
const maxIndexScores = 1 << 22

// indexer takes as many rows at a time as it has room for. It scores them by chunks,
// so that one row keeps all threads busy, and then ranks each.
type indexer struct {
	entries
	out, weights tensor
	room         int // floats for scores

	// The rows in progress.
	row    int
	chunks int       // that the longest has
	scores []float32 // by row, chunk and entry
}

func compileIndexer(c *compiler, n *graph.Node) kernel {
	k := &indexer{entries: c.entries(n, n.Attrs().Ratio), out: c.tensor(n), weights: c.operand(n, graph.PagedOthers)}
	longest := ceilDiv(k.pages.most(0)*graph.PageSize/k.ratio, chunkLen) * chunkLen
	k.room = max(longest, min(min(longest, maxIndexScores)*k.out.most(1), maxIndexScores))
	c.needWork(k.rowsBytes() + 4*k.room)
	return k
}

// contested is how many blocks a row must score, which is none if all will be selected.
func (k *indexer) contested(row int) int {
	if blocks := k.ended(row); blocks > k.out.n[0] {
		return blocks
	}
	return 0
}

func (k *indexer) run() error {
	if err := k.storeKeys(); err != nil {
		return err
	}
	k.scores, k.chunks = as[float32](k.work[k.rowsBytes():]), 0
	for row := range k.position {
		k.chunks = max(k.chunks, ceilDiv(k.contested(row), chunkLen))
	}
	together := len(k.position)
	if k.chunks > 0 {
		together = k.room / (k.chunks * chunkLen)
	}
	for k.row = 0; k.row < len(k.position); k.row += together {
		rows := min(together, len(k.position)-k.row)
		if k.chunks > 0 {
			if err := k.spread(k, rows*k.chunks, chunkLen*float64(k.size)*(2*byteCost+productCost*float64(k.queries.n[1]))); err != nil {
				return err
			}
		}
		if err := k.spread((*ranking)(k), rows, float64(4*k.chunks*chunkLen+k.out.n[0])); err != nil {
			return err
		}
	}
	return nil
}

// Do scores chunks. Neighbouring units have the same entries, if their rows are of one sequence.
func (k *indexer) Do(thread, from, to int) {
	s, rows := k.device.scratch[thread], min(k.room/(k.chunks*chunkLen), len(k.position)-k.row)
	var held struct{ sequence, chunk, count int }
	for unit := from; unit < to; unit++ {
		row, chunk := k.row+unit%rows, unit/rows
		count := min(k.contested(row)-chunk*chunkLen, chunkLen)
		if count <= 0 {
			continue
		}
		if held.sequence != int(k.sequence[row]) || held.chunk != chunk {
			held.sequence, held.chunk, held.count = int(k.sequence[row]), chunk, 0
		}
		for ; held.count < count; held.count++ {
			if !k.gather(s, held.count, row, chunk*chunkLen+held.count) {
				return
			}
		}
		k.sumHeads(s, k.scores[(unit%rows*k.chunks+chunk)*chunkLen:][:chunkLen], count, row)
	}
}

// sumHeads works on whole chunks, so that an entry's score does not depend on count.
func (k *indexer) sumHeads(s *scratch, dst []float32, count, row int) {
	weights := k.weights.floats(coordinates{i1: row})
	clear(dst)
	for head := 0; head < len(weights); head += chunkHeads {
		heads := min(chunkHeads, len(weights)-head)
		scores := s.entry.scores[:heads*chunkLen]
		k.score(s, count, row, head, heads)
		k.vector.ReLU(scores, scores)
		for i, weight := range weights[head:][:heads] {
			k.vector.Blend(dst, scores[i*chunkLen:], dst, weight, 1)
		}
	}
}

// ranking is the task of selecting each row's blocks.
type ranking indexer

func (r *ranking) Do(_, from, to int) {
	k := (*indexer)(r)
	for i := from; i < to; i++ {
		row := k.row + i
		dst := k.out.ints(coordinates{i1: row})
		if blocks := k.contested(row); blocks > 0 {
			selectGreatest(dst, k.scores[i*k.chunks*chunkLen:][:blocks])
			continue
		}
		blocks := k.ended(row)
		for block := range dst {
			if dst[block] = int32(block); block >= blocks {
				dst[block] = -1
			}
		}
	}
}

// rankOf orders scores as unsigned integers, with NaN as −∞ and the two zeros alike.
func rankOf(score float32) uint32 {
	if math.IsNaN(float64(score)) {
		score = minusInfinity
	}
	const sign = 1 << 31
	bits := math.Float32bits(score)
	if bits > sign {
		return -bits
	}
	return bits | sign
}

// selectGreatest fills dst with the indices of the greatest scores, in ascending order.
// It finds the rank of the least of them a digit at a time, by counting.
func selectGreatest(dst []int32, scores []float32) {
	const digitBits = 11
	var least uint64
	ties := int32(len(dst)) // how many to take of those that begin as least does
	for shift := 2 * digitBits; shift >= 0; shift -= digitBits {
		var counts [1 << digitBits]int32
		for _, score := range scores {
			if digits := uint64(rankOf(score)) >> shift; digits>>digitBits == least {
				counts[digits%(1<<digitBits)]++
			}
		}
		digit := len(counts) - 1
		for ; counts[digit] < ties; digit-- {
			ties -= counts[digit]
		}
		least = least<<digitBits | uint64(digit)
	}
	dst = dst[:0]
	for i, score := range scores {
		if rank := uint64(rankOf(score)); rank > least {
			dst = append(dst, int32(i))
		} else if rank == least && ties > 0 {
			dst, ties = append(dst, int32(i)), ties-1
		}
	}
}
