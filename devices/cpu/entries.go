package cpu

import (
	"unsafe"

	"github.com/weft/weft/devices/cpu/internal/vector"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/quant"
)

const (
	// chunkLen is how many entries are gathered, wherever they lie, and scored together.
	chunkLen = 64
	// chunkHeads is the most heads that are scored together.
	chunkHeads = 64
)

type entryScratch struct {
	entries [chunkLen * graph.MaxHeadSize]uint16
	scores  [chunkHeads * chunkLen]float32
	// Of each head's softmax so far: the greatest score, and the sum of the weights.
	peaks, sums [chunkHeads]float32
}

// entries is the cache and the operands that graph.Paging describes.
type entries struct {
	*program
	queries, keys, cache        tensor
	positions, sequences, pages tensor
	ratio, size                 int

	position, sequence []int32 // of the run in progress, in the work buffer
}

func (c *compiler) entries(n *graph.Node, ratio int64) entries {
	e := entries{
		program: c.program, queries: c.operand(n, graph.PagedQueries), keys: c.operand(n, graph.PagedKeys), cache: c.operand(n, graph.PagedCache),
		positions: c.operand(n, graph.PagedPositions), sequences: c.operand(n, graph.PagedSequences), pages: c.operand(n, graph.PagedPages),
		ratio: int(ratio),
	}
	e.size = e.cache.most(0)
	c.needWork(e.rowsBytes())
	return e
}

// rowsBytes is the part of the work buffer that readRows takes.
func (e *entries) rowsBytes() int { return wholeLines(2 * 4 * e.positions.most(0)) }

func (e *entries) readRows() (err error) {
	ints := as[int32](e.work)
	if e.position, err = checkedCopy(ints, e.positions.ints(first), "position", e.pages.n[0]*graph.PageSize); err != nil {
		return err
	}
	e.sequence, err = checkedCopy(ints[len(e.position):], e.sequences.ints(first), "sequence", e.pages.n[1])
	return err
}

// ended is how many blocks have ended by a row's position.
func (e *entries) ended(row int) int { return (int(e.position[row]) + 1) / e.ratio }

// entry is that of a block that has ended in a row's sequence, or nil after failing the task.
func (e *entries) entry(row, block int) []byte {
	last := (block+1)*e.ratio - 1
	page := e.pages.ints(coordinates{i1: int(e.sequence[row])})[last/graph.PageSize]
	if !e.inRange("page", page, e.cache.n[2]) {
		return nil
	}
	return e.cache.row(coordinates{i1: last % graph.PageSize / e.ratio, i2: int(page)})
}

// storeKeys reads the rows, and stores the keys of those that end a block.
func (e *entries) storeKeys() error {
	if err := e.readRows(); err != nil {
		return err
	}
	return e.spread((*keyStoring)(e), 1, 0)
}

// keyStoring is a task of one unit, so that of two rows with one place the later wins.
type keyStoring entries

func (ks *keyStoring) Do(_, _, _ int) {
	e := (*entries)(ks)
	for row, position := range e.position {
		if (int(position)+1)%e.ratio != 0 {
			continue
		}
		switch entry, key := e.entry(row, int(position)/e.ratio), e.keys.floats(coordinates{i1: row}); {
		case entry == nil:
			return
		case e.cache.typ == graph.F16:
			e.vector.ToF16(as[uint16](entry), key)
		default:
			_ = quant.Encode(graph.Q8_0, entry, key) // the key is whole blocks, and they fit
		}
	}
}

// gather makes a block's entry the i-th of the thread's chunk, unless its page is bad.
func (e *entries) gather(s *scratch, i, row, block int) bool {
	entry, dst := e.entry(row, block), s.entry.entries[i*e.size:][:e.size]
	switch {
	case entry == nil:
		return false
	case e.cache.typ == graph.F16:
		copy(dst, as[uint16](entry))
	default:
		quant.Decode(graph.Q8_0, s.block[:e.size], entry)
		e.vector.ToF16(dst, s.block[:e.size])
	}
	return true
}

// score multiplies the first count entries of the chunk by some heads of a row's queries.
// The scores of the others may get anything.
func (e *entries) score(s *scratch, count, row, head, heads int) {
	queries, cols := as[float32](e.queries.from(coordinates{i1: head, i2: row})), ceilDiv(count, vector.ProductStep)*vector.ProductStep
	keys, p := s.attention.transposed[:], &s.attention.product
	for i := 0; i < e.size; i += transposedLen {
		depth, start := min(transposedLen, e.size-i), (*byte)(unsafe.Pointer(&keys[0]))
		e.transpose(keys, s.entry.entries[i:], cols, depth)
		*p = vector.Product{
			Out: &s.entry.scores[0], OutStride: chunkLen, Fresh: i == 0,
			A: &queries[i], AStride: e.queries.stride[1] / 4,
			B: start, BStride: 2 * chunkLen, Ahead: start, Beyond: start,
			Depth: depth, Cols: cols,
		}
		e.vector.Multiply(p, heads)
	}
}

// transpose lays out depth elements of count entries as [element][entry].
func (e *entries) transpose(dst, src []uint16, count, depth int) {
	done := 0
	if e.vector.Transpose != nil && depth >= 8 {
		done = depth / 8 * 8
		for i := 0; i < count; i += vector.ProductStep {
			e.vector.Transpose(dst[i:], src[i*e.size:], chunkLen, e.size, done)
		}
	}
	for i := 0; i < count && done < depth; i++ {
		for j, half := range src[i*e.size:][done:depth] {
			dst[(done+j)*chunkLen+i] = half
		}
	}
}
