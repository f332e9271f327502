package cpu

import (
	"fmt"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu/internal/matmul"
	"github.com/weft/weft/graph"
)

const (
	// segmentLen is the run of absolute positions that one softmax covers. The
	// segments of a query merge in order, wherever each was computed.
	segmentLen = 4 * graph.PageSize
	// tileQueries is the most queries that share a pass over keys and values.
	tileQueries = 24
	// leastTileHeads keeps the widening of keys and values a small part of a tile's work.
	leastTileHeads = 4
	// maxPartials bounds the floats that hold segments computed apart.
	maxPartials = 1 << 22
	// storeCost is the time to store an element of a key and of a value.
	storeCost = 4
)

// attention splits its work into tiles. A tile is the queries of one kv head in
// a stretch, which is neighbouring rows that continue one sequence.
type attention struct {
	*program
	out, queries, keys, values, cache tensor
	positions, sequences, pages       tensor
	sinks, last                       tensor // like keys and values, the zero tensor if absent

	scale, softCap     float32
	window             int // 0 if there is none
	bidirectional      bool
	keySize, valueSize int
	keyBytes           int // of one kv head in a page
	latent             bool
	dot                matmul.Kernel // scores the keys of a latent cache
	kvHeads            int
	group              int // heads for each kv head
	tileHeads          int
	room               int // floats for partials

	// The run in progress, in the work buffer.
	position, sequence []int32
	newest             []int32   // by row: the last position that it sees
	stretches          []int32   // the first row of each, and then the number of rows
	partials           []float32 // by tile, segment and query
	segments           int       // the most that a tile has
	tiles              int
	tilesStore         bool // each kv head is one tile, which stores its keys and values
	longest            int  // the most rows that a stretch has
}

func compileAttention(c *compiler, n *graph.Node) kernel {
	var in [graph.AttentionLast + 1]tensor
	for i, role := range n.AttentionRoles() {
		in[role] = c.operand(n, i)
	}
	attrs := n.Attrs()
	k := &attention{
		program: c.program, out: c.tensor(n),
		queries: in[graph.AttentionQueries], keys: in[graph.AttentionKeys], values: in[graph.AttentionValues], cache: in[graph.AttentionCache],
		positions: in[graph.AttentionPositions], sequences: in[graph.AttentionSequences], pages: in[graph.AttentionPages],
		sinks: in[graph.AttentionSinks], last: in[graph.AttentionLast],
		scale: attrs.Scale, softCap: attrs.SoftCap, window: int(attrs.Window), bidirectional: attrs.Bidirectional, latent: attrs.Latent != 0,
	}
	heads, rows := k.out.most(1), k.out.most(2)
	k.keySize, k.valueSize, k.kvHeads = k.queries.most(0), k.out.most(0), k.cache.most(2)
	k.group, k.keyBytes = heads/k.kvHeads, int(k.cache.typ.RowBytes(int64(k.keySize*graph.PageSize)))
	if k.latent {
		k.dot = matmul.For(c.device.tier, k.cache.typ, false)
	}
	segments := ceilDiv(k.pages.most(0)*graph.PageSize, segmentLen)
	k.room = min(min(heads*min(rows, tileQueries)*k.partialLen(), maxPartials)*segments, maxPartials)
	c.needWork(indexBytes(rows, k.pages.most(1)) + 4*k.room)
	return k
}

func indexBytes(rows, sequences int) int { return wholeLines(4 * (4*rows + 1 + sequences)) }

func (k *attention) run() error {
	if err := k.readRows(); err != nil {
		return err
	}
	k.tileHeads = ceilDiv(k.group, ceilDiv(k.group, tileQueries))
	seen := k.findStretches()
	// One row of a short text has few tiles, and with a latent cache only one. Threads then share a tile's heads.
	if units := k.kvHeads * k.headBlocks() * (len(k.stretches) - 1) * k.segments; units < len(k.device.scratch) {
		k.tileHeads = max(ceilDiv(k.tileHeads, ceilDiv(len(k.device.scratch), units)), min(k.tileHeads, leastTileHeads))
	}
	k.tiles = k.kvHeads * k.headBlocks() * (len(k.stretches) - 1)
	queries := k.longest * k.tileHeads
	cost := float64(seen) / float64(len(k.stretches)-1) * float64(k.keySize+k.valueSize) * (2*byteCost + productCost*float64(queries))

	// With too few tiles to keep the threads level, each segment is a unit.
	whole := k.segments == 1 || k.tiles >= 16*len(k.device.scratch) || k.tiles*k.segments*queries*k.partialLen() > k.room
	stores := k.keys.layout != nil
	if k.tilesStore = stores && whole && k.tiles == k.kvHeads; stores && !k.tilesStore {
		if err := k.spread((*storing)(k), k.kvHeads, storeCost*float64(len(k.position)*k.keySize)); err != nil {
			return err
		}
	}
	if whole {
		return k.spread(k, k.tiles, cost+callCost)
	}
	if err := k.spread((*segmenting)(k), k.tiles*k.segments, cost/float64(k.segments)); err != nil {
		return err
	}
	return k.spread((*merging)(k), k.tiles, float64(k.segments*queries)*3*callCost)
}

func (k *attention) readRows() (err error) {
	rows, ints := k.out.n[2], as[int32](k.work)
	if k.position, err = checkedCopy(ints, k.positions.ints(first), "position", k.pages.n[0]*graph.PageSize); err != nil {
		return err
	}
	k.stretches, k.partials = ints[2*rows:][:0], as[float32](k.work[indexBytes(rows, k.pages.n[1]):])
	if k.sequence, err = checkedCopy(ints[rows:], k.sequences.ints(first), "sequence", k.pages.n[1]); err != nil {
		return err
	}
	switch k.newest = ints[3*rows+1:][:rows]; {
	case k.last.layout != nil:
		return k.readLast()
	case k.bidirectional:
		k.lookToEnds(ints[4*rows+1:][:k.pages.n[1]])
	default:
		k.newest = k.position
	}
	return nil
}

func (k *attention) readLast() error {
	if _, err := checkedCopy(k.newest, k.last.ints(first), "last position", k.pages.n[0]*graph.PageSize); err != nil {
		return err
	}
	for row, last := range k.newest {
		if last < k.position[row] {
			return fmt.Errorf("%w: last position %d is before its row's own, %d", devices.ErrIndex, last, k.position[row])
		}
	}
	return nil
}

// lookToEnds lets each row see to the end of its sequence or its window.
func (k *attention) lookToEnds(ends []int32) {
	clear(ends)
	for row, sequence := range k.sequence {
		ends[sequence] = max(ends[sequence], k.position[row])
	}
	for row, sequence := range k.sequence {
		if k.newest[row] = ends[sequence]; k.window > 0 {
			k.newest[row] = int32(min(int(ends[sequence]), int(k.position[row])+k.window-1))
		}
	}
}

// findStretches returns the number of positions that they see, all told.
func (k *attention) findStretches() (seen int) {
	k.segments, k.longest = 0, 0
	for row, end := 0, 0; row < len(k.position); row = end {
		for end++; end < min(row+tileQueries/k.tileHeads, len(k.position)); end++ {
			if k.sequence[end] != k.sequence[row] || k.position[end]-1 != k.position[end-1] || k.newest[end] < k.newest[end-1] {
				break
			}
		}
		from, to := k.oldest(int(k.position[row])), int(k.newest[end-1])
		k.stretches = append(k.stretches, int32(row))
		k.segments, k.longest = max(k.segments, to/segmentLen-from/segmentLen+1), max(k.longest, end-row)
		seen += to + 1 - from
	}
	k.stretches = append(k.stretches, int32(len(k.position)))
	return seen
}

// oldest is the first position that a query sees.
func (k *attention) oldest(position int) int {
	if k.window == 0 {
		return 0
	}
	return max(position+1-k.window, 0)
}

func (k *attention) headBlocks() int { return ceilDiv(k.group, k.tileHeads) }

// Do computes whole tiles.
func (k *attention) Do(thread, from, to int) {
	s := k.device.scratch[thread]
	next := k.tile(from, s)
	next.warm(next.from / segmentLen)
	for unit := from; unit < to; unit++ {
		t := next
		if k.tilesStore {
			k.store(s, t.kvHead)
		}
		t.loadQueries()
		t.prefetch(k.out)
		if unit+1 < to {
			next = k.tile(unit+1, s)
			next.prefetch(k.queries)
		}
		for segment := t.from / segmentLen; segment*segmentLen < t.to; segment++ {
			ahead := t.opening(segment + 1)
			if ahead[0] == nil {
				ahead = next.opening(next.from / segmentLen)
			}
			if !t.attend(segment, t.s.partials[:], ahead) || k.ctx.Err() != nil {
				return
			}
			t.merge(segment, t.s.partials[:])
		}
		t.finish()
	}
}

// slot is where the partials of a tile's i-th segment wait to be merged.
func (k *attention) slot(tile, i int) []float32 {
	size := k.longest * k.tileHeads * k.partialLen()
	return k.partials[(tile*k.segments+i)*size:][:size]
}

// segmenting is the task of computing each segment of each tile. Neighbouring
// units have the same segment, since the heads of a page lie together in memory.
type segmenting attention

func (sg *segmenting) Do(thread, from, to int) {
	k := (*attention)(sg)
	find := func(unit int) (t tile, segment int) {
		t = k.tile(unit%k.tiles, k.device.scratch[thread])
		return t, t.from/segmentLen + unit/k.tiles
	}
	next, nextSegment := find(from)
	next.warm(nextSegment)
	for unit := from; unit < to; unit++ {
		t, segment := next, nextSegment
		if next, nextSegment = find(unit + 1); segment*segmentLen >= t.to {
			continue
		}
		t.loadQueries()
		if !t.attend(segment, k.slot(unit%k.tiles, unit/k.tiles), next.opening(nextSegment)) {
			return
		}
	}
}

// merging is the task of finishing the tiles after segmenting.
type merging attention

func (m *merging) Do(thread, from, to int) {
	k := (*attention)(m)
	for unit := from; unit < to; unit++ {
		t := k.tile(unit, k.device.scratch[thread])
		for i, segment := 0, t.from/segmentLen; segment*segmentLen < t.to; i, segment = i+1, segment+1 {
			t.merge(segment, k.slot(unit, i))
		}
		t.finish()
	}
}
