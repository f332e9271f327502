package cache

import (
	"slices"

	"github.com/weft/weft/graph"
)

// partsAt lists the parts of one page that a text needs in order to go on after end tokens.
func (l Layout) partsAt(page, end int) (parts []Part) {
	last := min((page+1)*graph.PageSize, end)
	parts = append(parts, Part{PagePool, last})
	for i, w := range l.Windows {
		if page >= w.firstPage(end) {
			parts = append(parts, Part{WindowPool(i), last})
		}
	}
	if last == end && l.Slots > 0 {
		parts = append(parts, Part{SlotPool, last})
	}
	return parts
}

// Stored returns the greatest length, up to most, after which a text can go on if it has
// its first have tokens, and the parts that has reports. It is have if there is none.
func (l Layout) Stored(tokens []int32, have, most int, has func(Part) bool) int {
	paged := l.BlockBytes(PagePool) > 0
	lacks := func(p Part) bool { return (paged || p.Pool != PagePool) && !has(p) }
	first := have / graph.PageSize
	whole := first
	for (whole+1)*graph.PageSize <= most && !lacks(Part{PagePool, (whole + 1) * graph.PageSize}) {
		whole++
	}
	for end := min((whole+1)*graph.PageSize-1, most); end > have; end-- {
		page := (end - 1) / graph.PageSize
		for !joined(tokens, end) && page >= first && !slices.ContainsFunc(l.partsAt(page, end), lacks) {
			page--
		}
		if page < first {
			return end
		}
	}
	return have
}

// Import is blocks that are being filled from outside. No text finds them until it is finished.
type Import struct {
	// Parts go into the Blocks of the same index.
	Parts  []Part
	Blocks []Block

	holder Sequence
	tokens []int32 // that the blocks add
	state  *block
}

// Import takes blocks for the state of tokens, which go on from the sequence's, and releases
// the sequence. The pages that it lacks must be available, and so must a slot. Only one
// import at a time is sure to find room for its windows.
func (s *Sequence) Import(tokens []int32) *Import {
	c, end, first := s.cache, len(tokens), s.length/graph.PageSize
	m := &Import{holder: *c.NewSequence(), tokens: slices.Clone(tokens[first*graph.PageSize:])}
	h := &m.holder
	h.Owner, h.length, h.path = s.Owner, first*graph.PageSize, slices.Clone(s.path[:first])
	for page, n := range h.path {
		n.page.retain()
		for i, w := range c.layout.Windows {
			if page >= w.firstPage(end) {
				n.windows[i].retain()
			}
		}
	}
	for i, w := range c.layout.Windows {
		h.firstPages[i] = w.firstPage(end)
	}
	s.Release()
	for page := first; page < PagesFor(end); page++ {
		parent := &c.root
		if page > 0 {
			parent = h.path[page-1]
		}
		n := c.growPage(parent, s.Owner)
		h.path = append(h.path, n)
		for _, p := range c.layout.partsAt(page, end) {
			b := n.page
			if p.Pool == SlotPool {
				m.state = c.slots.take()
				b = m.state
			} else if p.Pool != PagePool {
				b = c.growWindow(n, int(p.Pool-firstWindowPool))
			}
			if c.layout.BlockBytes(p.Pool) > 0 {
				m.Parts, m.Blocks = append(m.Parts, p), append(m.Blocks, Block{p.Pool, b.index})
			}
		}
	}
	return m
}

// CanImport reports whether there is a slot for an import, if it needs one.
func (c *Cache) CanImport() bool { return c.layout.Slots == 0 || c.slots.available() > 0 }

// Pages is how many pages the import holds.
func (m *Import) Pages() int { return len(m.holder.path) }

// Finish leaves the blocks to the cache as a prefix if they were filled, and else frees them.
func (m *Import) Finish(filled bool) {
	if filled {
		m.holder.record(m.tokens)
		m.holder.state = m.state
	} else if m.state != nil {
		m.state.release()
	}
	m.holder.Release()
}
