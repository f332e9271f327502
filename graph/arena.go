package graph

import (
	"cmp"
	"slices"
)

// Arena lays out a graph's inputs and results in one block of memory, reusing
// the space of each tensor after its last reader.
type Arena struct {
	// Offsets holds each node's first byte by its index, or −1 for a weight,
	// for state and for an alias of either.
	Offsets []int64
	// Size is the bytes that the block needs.
	Size int64
}

// Arena plans the memory for g's greatest extents, starting each tensor at a
// multiple of align, which must be positive. A result never shares memory with
// an operand of its node, unless it is an alias.
func (g *Graph) Arena(align int64) Arena {
	a := Arena{Offsets: make([]int64, len(g.nodes))}
	lastUse := make([]int, len(g.nodes)) // of each root, directly or through an alias
	for i, n := range g.nodes {
		lastUse[i] = i
		for _, operand := range n.operands {
			lastUse[operand.root.index] = i
		}
	}
	rounded := func(n *Node) int64 { return (n.MaxBytes() + align - 1) / align * align }
	expiring := make([][]*Node, len(g.nodes))
	var space freeList
	for i, n := range g.nodes {
		switch {
		case n.root.Resident():
			a.Offsets[i] = -1
		case n.root != n:
			a.Offsets[i] = a.Offsets[n.root.index] + n.offset
		default:
			a.Offsets[i] = space.take(rounded(n))
			expiring[lastUse[i]] = append(expiring[lastUse[i]], n)
		}
		for _, dead := range expiring[i] {
			space.give(span{a.Offsets[dead.index], a.Offsets[dead.index] + rounded(dead)})
			space.trim()
		}
	}
	a.Size = space.top
	return a
}

type span struct{ start, end int64 }

func (s span) size() int64 { return s.end - s.start }

// maxGaps keeps planning linear in the number of nodes, however a graph
// fragments its arena. A language model leaves a handful of gaps.
const maxGaps = 512

// freeList hands out ranges below top, which it raises when none fits.
type freeList struct {
	gaps []span // sorted, never adjacent
	top  int64
}

func (f *freeList) take(size int64) int64 {
	best := -1
	for i, gap := range f.gaps {
		if gap.size() >= size && (best < 0 || gap.size() < f.gaps[best].size()) {
			best = i
		}
	}
	if best < 0 {
		f.give(span{f.top, f.top + size})
		best = len(f.gaps) - 1
		f.top = f.gaps[best].start + size
		f.gaps[best].end = f.top
	}
	start := f.gaps[best].start
	if f.gaps[best].start += size; f.gaps[best].start == f.gaps[best].end {
		f.gaps = slices.Delete(f.gaps, best, best+1)
	}
	return start
}

// trim gives up the smallest gap if there are too many.
func (f *freeList) trim() {
	if len(f.gaps) <= maxGaps {
		return
	}
	smallest := 0
	for i, gap := range f.gaps {
		if gap.size() < f.gaps[smallest].size() {
			smallest = i
		}
	}
	f.gaps = slices.Delete(f.gaps, smallest, smallest+1)
}

func (f *freeList) give(s span) {
	i, _ := slices.BinarySearchFunc(f.gaps, s.start, func(gap span, start int64) int { return cmp.Compare(gap.start, start) })
	if i < len(f.gaps) && f.gaps[i].start == s.end {
		s.end = f.gaps[i].end
		f.gaps = slices.Delete(f.gaps, i, i+1)
	}
	if i > 0 && f.gaps[i-1].end == s.start {
		f.gaps[i-1].end = s.end
		return
	}
	f.gaps = slices.Insert(f.gaps, i, s)
}
