package gateway

import (
	"bytes"
	"slices"
	"sort"
)

// extent is a range of bytes.
type extent struct{ start, end int64 }

func (e extent) size() int64          { return e.end - e.start }
func (e extent) covers(o extent) bool { return e.start <= o.start && o.end <= e.end }
func (e extent) bounds() extent       { return e }

// overlapping finds the items that share bytes with e, in a list that is sorted
// and in which none overlap.
func overlapping[T interface{ bounds() extent }](list []T, e extent) (from, to int) {
	from = sort.Search(len(list), func(i int) bool { return list[i].bounds().end > e.start })
	if e.size() == 0 {
		return from, from
	}
	return from, sort.Search(len(list), func(i int) bool { return list[i].bounds().start >= e.end })
}

// extents is a set of bytes, as sorted ranges.
type extents []extent

func (s extents) overlaps(e extent) bool {
	from, to := overlapping(s, e)
	return from < to
}

func (s extents) with(e extent) extents {
	from, to := overlapping(s, e)
	if from < to {
		e = extent{min(e.start, s[from].start), max(e.end, s[to-1].end)}
	}
	return slices.Replace(s, from, to, e)
}

// segment is bytes of a buffer. They never change, so segments may share them.
type segment struct {
	extent
	data []byte
	pins int64 // the size of the allocation that data is part of
}

// bytes is what the segment has of e.
func (p segment) bytes(e extent) []byte {
	return p.data[max(e.start, p.start)-p.start : min(e.end, p.end)-p.start]
}

// part is a segment within p, which does not keep much more memory alive than it uses.
func (p segment) part(e extent) segment {
	if data := p.bytes(e); 2*e.size() > p.pins {
		return segment{e, data, p.pins}
	}
	return segment{e, bytes.Clone(p.bytes(e)), e.size()}
}

// segmentCost is what a segment counts for besides its bytes, which bounds their number.
const segmentCost = 16 << 10

// held is the segments of one buffer that are newer in the gateway than on the worker.
type held struct {
	segments []segment // sorted, and none overlap
	cost     int64
}

func (h *held) within(e extent) []segment {
	from, to := overlapping(h.segments, e)
	return h.segments[from:to]
}

func (h *held) covers(e extent) bool {
	at := e.start
	for _, p := range h.within(e) {
		if p.start <= at {
			at = p.end
		}
	}
	return at >= e.end
}

// put keeps data, which nobody may change from now on.
func (h *held) put(start int64, data []byte) {
	if len(data) > 0 {
		p := segment{extent{start, start + int64(len(data))}, data, int64(cap(data))}
		h.replace(p.extent, p)
	}
}

func (h *held) drop(e extent) { h.replace(e) }

func (h *held) replace(e extent, with ...segment) {
	from, to := overlapping(h.segments, e)
	if from < to {
		if first := h.segments[from]; first.start < e.start {
			with = slices.Insert(with, 0, first.part(extent{first.start, e.start}))
		}
		if last := h.segments[to-1]; last.end > e.end {
			with = append(with, last.part(extent{e.end, last.end}))
		}
	}
	for _, p := range h.segments[from:to] {
		h.cost -= p.pins + segmentCost
	}
	for _, p := range with {
		h.cost += p.pins + segmentCost
	}
	h.segments = slices.Replace(h.segments, from, to, with...)
}
