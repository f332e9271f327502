package backend

import (
	"fmt"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/ggml/wire"
)

const (
	// chunkElements bounds the scratch of a lowering that can work on a few rows at a time.
	chunkElements = 4 << 20
	// maxTableBytes bounds the tables that a run keeps. Past it, each layer uploads them again.
	maxTableBytes = 128 << 20
)

// room is the memory that any run of a program needs besides its tensors. Dry runs find it.
type room struct {
	scratch              int64
	tables, largestTable int64
	// For each function: the most bytes that the back end uses after its result, and its largest result.
	overruns, results map[wire.Op]int64
}

func newRoom() *room { return &room{overruns: map[wire.Op]int64{}, results: map[wire.Op]int64{}} }

func (m *room) noteOverrun(function wire.Op, result, allocated int64) {
	m.overruns[function], m.results[function] = max(m.overruns[function], allocated-result), max(m.results[function], result)
}

func (m *room) overrunBytes() (most int64) {
	for function, extra := range m.overruns {
		if extra > 0 {
			most = max(most, m.results[function]+extra)
		}
	}
	return most
}

func (m *room) tableBytes() int64 { return max(m.largestTable, min(m.tables, maxTableBytes)) }

// temporary is scratch that lasts until the end of the node, or of the enclosing scope.
// How much a lowering takes may depend on shapes, but on no value.
func (r *run) temporary(t graph.Type, lengths ...int64) view {
	v := packedAt(r.scratch.plus(r.scratchUsed), t, lengths...)
	if r.scratchUsed += r.device.aligned(v.shape.Bytes(t)); r.dry() {
		r.measured.scratch = max(r.measured.scratch, r.scratchUsed)
	} else if r.scratchUsed > r.room.scratch {
		r.fail(fmt.Errorf("%s: a run needs more scratch memory than was reserved: please report this", r.device.name))
	}
	return v
}

func (r *run) floats(lengths ...int64) view { return r.temporary(graph.F32, lengths...) }

func (r *run) like(v view) view { return r.floats(v.shape[:]...) }

// scope releases the scratch that do takes.
func (r *run) scope(do func()) {
	mark := r.scratchUsed
	do()
	r.scratchUsed = mark
}

// inChunks goes through items, each of which takes about so many elements of scratch and of any one table.
func (r *run) inChunks(total, each int64, do func(first, count int64)) {
	step := max(chunkElements/max(each, 1), 1)
	if r.dry() && total > step {
		// Smaller items may fill a chunk better than these do, as may those of a loop within.
		most := 4 * max(chunkElements, each)
		r.measured.scratch = max(r.measured.scratch, r.scratchUsed+3*most)
		r.mayUpload(0, most)
		total = step
	}
	for first := int64(0); first < total && r.err == nil; first += step {
		r.scope(func() { do(first, min(step, total-first)) })
	}
}

// fits reports whether every back end's kernels take v as it lies.
func (r *run) fits(v view) bool { return !v.hasGaps() && r.device.isAligned(v.place) }

// copied is v in scratch, without gaps.
func (r *run) copied(v view) view {
	packed := r.temporary(v.typ, v.shape[:]...)
	r.copy(packed, v)
	return packed
}

// widened is v in scratch, as F32.
func (r *run) widened(v view) view {
	wide := r.like(v)
	r.copy(wide, v)
	return wide
}

// packed is v without gaps and aligned: a copy, unless it is so already.
func (r *run) packed(v view) view {
	if r.dry() || !r.fits(v) {
		return r.copied(v)
	}
	return v.reshaped(v.shape[:]...)
}

// into has compute write out, by way of scratch unless out is packed and aligned.
func (r *run) into(out view, compute func(out view)) {
	if !r.dry() && r.fits(out) {
		compute(out.reshaped(out.shape[:]...))
		return
	}
	packed := r.temporary(out.typ, out.shape[:]...)
	compute(packed)
	r.copy(out, packed)
}

// table is data that the host works out for a run's nodes to read.
type table struct {
	view
	bytes func() []byte // not called in a dry run
}

func newTable(t graph.Type, bytes func() []byte, lengths ...int64) *table {
	return &table{packedAt(place{}, t, lengths...), bytes}
}

func tableOf(data graph.Data) *table {
	return newTable(data.Type, func() []byte { return data.Bytes }, data.Shape...)
}

// mayUpload tells a dry run of tables that it does not make itself: their sum, and the largest.
func (r *run) mayUpload(total, largest int64) {
	r.measured.tables += r.device.aligned(total)
	r.measured.largestTable = max(r.measured.largestTable, r.device.aligned(largest))
}

// upload returns a table on the server. It is valid until the next upload.
func (r *run) upload(t *table) view {
	at, there := r.uploaded[t]
	switch size := r.device.aligned(t.shape.Bytes(t.typ)); {
	case there:
	case r.dry():
		r.mayUpload(size, size)
		r.uploaded[t] = at
	case size > r.room.tableBytes():
		r.fail(fmt.Errorf("%s: a run needs a larger table than was reserved: please report this", r.device.name))
	default:
		if r.tablesUsed+size > r.room.tableBytes() {
			r.send()
			r.tablesUsed = 0
			clear(r.uploaded)
		}
		at = r.tables.plus(r.tablesUsed)
		r.uploaded[t], r.tablesUsed = at, r.tablesUsed+size
		data := t.bytes()
		r.talk(func(c *wire.Client) error { return at.write(c, data) })
	}
	v := t.view
	v.place = at
	return v
}
