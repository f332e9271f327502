package cache

import (
	"container/list"
	"slices"

	"github.com/weft/weft/graph"
)

// A text can go on after a loss from any position whose state had been mirrored: its
// restore point. Pages of full attention stay anyway. A window's pages and a snapshot
// would soon be evicted, so a sequence guards them until a later point is mirrored.

const (
	// restoreInterval is the tokens between the snapshots that are taken for a mirror.
	// A snapshot is as large as hundreds of tokens' pages, and a loss repeats up to so many.
	restoreInterval = 8 * graph.PageSize
	// promptRestoreInterval is longer, since a prompt leaves no idle time for the copy, and no stream waits on it.
	promptRestoreInterval = 2 * restoreInterval
	// minMirroredSnapshot is the fewest tokens whose snapshot is worth copying, rather than computing again.
	minMirroredSnapshot = 2 * graph.PageSize
)

// guard keeps a block for the restore points up to a position.
type guard struct {
	block *block
	until int
	// disposable marks a snapshot that was taken for no other reason.
	disposable bool
}

// restorePoints is what a sequence keeps for them.
type restorePoints struct {
	guards       []guard
	guardedPages int // the windows of so many nodes have been seen to
	lastSnapshot int // the position of the latest that was guarded
}

// SetMirrored says whether sequences are to keep restore points from now on.
func (c *Cache) SetMirrored(mirrored bool) { c.mirrored = mirrored }

// Settled lists the blocks that are in use and not about to change. A text's earlier blocks come first.
func (c *Cache) Settled() (blocks []Block) {
	var visit func(n *node, start int)
	visit = func(n *node, start int) {
		for _, child := range n.children {
			if len(child.tokens) == graph.PageSize || child.page.users == 0 {
				blocks = child.appendPages(blocks)
			}
			for after, b := range child.snapshots {
				if start+after >= minMirroredSnapshot {
					blocks = append(blocks, Block{SlotPool, b.index})
				}
			}
			visit(child, start+graph.PageSize)
		}
	}
	visit(&c.root, 0)
	return blocks
}

func (n *node) appendPages(blocks []Block) []Block {
	blocks = append(blocks, Block{PagePool, n.page.index})
	for i, b := range n.windows {
		if b != nil {
			blocks = append(blocks, Block{WindowPool(i), b.index})
		}
	}
	return blocks
}

// Mirrored lets go of what comes before the sequence's latest restore point. behind has
// the blocks of [Cache.Settled] that are not yet mirrored.
func (s *Sequence) Mirrored(behind map[Block]bool) {
	if len(s.restore.guards) == 0 {
		return
	}
	point := 0
	var blocks []Block
	for i, n := range s.path[:s.length/graph.PageSize] {
		if blocks = n.appendPages(blocks[:0]); slices.ContainsFunc(blocks, func(b Block) bool { return behind[b] }) {
			break
		}
		if b := n.snapshots[graph.PageSize]; s.cache.layout.Slots == 0 || b != nil && !behind[Block{SlotPool, b.index}] {
			point = (i + 1) * graph.PageSize
		}
	}
	s.unguardBefore(point)
}

func (s *Sequence) guard(g guard) {
	g.block.guards++
	s.restore.guards = append(s.restore.guards, g)
	g.block.relist()
}

func (s *Sequence) unguardBefore(point int) {
	s.restore.guards = slices.DeleteFunc(s.restore.guards, func(g guard) bool {
		if g.until >= point {
			return false
		}
		b := g.block
		b.guards--
		if b.relist(); g.disposable && b.place != nil {
			b.pool.idle.MoveToFront(b.place) // so that it does not push out an idle prefix's
		}
		return true
	})
}

// guardWindows guards the pages that the sequence's windows have gained.
func (s *Sequence) guardWindows() {
	if !s.cache.mirrored {
		return
	}
	for i, w := range s.cache.layout.Windows {
		for page := max(s.restore.guardedPages, s.firstPages[i]); page < len(s.path); page++ {
			s.guard(guard{block: s.path[page].windows[i], until: (page+1)*graph.PageSize + max(w.Size-1, 1) - 1})
		}
	}
	s.restore.guardedPages = len(s.path)
}

// guardSnapshots guards those at the ends of pages from start on, and has the run store
// one more if it is due. stores is that of the rows from start on.
func (s *Sequence) guardSnapshots(start int, stores []int32) {
	if !s.cache.mirrored {
		return
	}
	end := s.length - s.length%graph.PageSize
	for at := max(PagesFor(start), 1) * graph.PageSize; at <= end; at += graph.PageSize {
		if b := s.path[at/graph.PageSize-1].snapshots[graph.PageSize]; b != nil && at > s.restore.lastSnapshot {
			s.guard(guard{block: b, until: at})
			s.restore.lastSnapshot = at
		}
	}
	interval := restoreInterval
	if s.length-start > 1 {
		interval = promptRestoreInterval
	}
	switch slots := s.cache.slots; {
	case end <= start || !s.snapshotDue(end, interval):
	case end == s.length:
		s.snapshot(end, s.state)
	case slots.available() > slots.guarded.Len():
		b := slots.take()
		stores[end-start-1] = b.index
		s.cache.retire(b)
		s.snapshot(end, b)
	}
}

// snapshotDraft keeps the state after an accepted draft token, if that ends a page and one is due.
func (s *Sequence) snapshotDraft(accepted int) {
	end := s.length - s.length%graph.PageSize
	if i := accepted - 1 - (s.length - end); s.cache.mirrored && i >= 0 && i < len(s.draftStates) && s.snapshotDue(end, restoreInterval) {
		s.snapshot(end, s.draftStates[i])
	}
}

// snapshotDue allows one restore point that is mirrored and one that is on its way, so a slow link gets fewer.
func (s *Sequence) snapshotDue(at, interval int) bool {
	held := 0
	for _, g := range s.restore.guards {
		if g.block.pool == s.cache.slots && (g.block.users > 0 || g.block.place != nil) {
			held++
		}
	}
	return at-s.restore.lastSnapshot >= interval && held < 2 && s.path[at/graph.PageSize-1].snapshots[graph.PageSize] == nil
}

func (s *Sequence) snapshot(at int, b *block) {
	s.path[at/graph.PageSize-1].addSnapshot(graph.PageSize, b)
	s.guard(guard{block: b, until: at, disposable: true})
	s.restore.lastSnapshot = at
}

// Survivors returns a cache with the prefixes that c still has without the lost
// blocks. Sequences must have been released: a block that is in use counts as lost.
func (c *Cache) Survivors(lost []Block) *Cache {
	next := New(c.layout)
	next.mirrored = c.mirrored
	gone, copies := map[Block]bool{}, map[*block]*block{}
	for _, b := range lost {
		gone[b] = true
	}
	carry := func(b *block, from Pool, to *pool, evicted func()) *block {
		if b == nil || b.users > 0 || gone[Block{from, b.index}] {
			return nil
		}
		copies[b] = &block{pool: to, index: b.index, users: 1, keep: b.keep, evicted: evicted}
		return copies[b]
	}
	var visit func(old, parent *node)
	visit = func(old, parent *node) {
		n := &node{owner: old.owner, tokens: slices.Clone(old.tokens), parent: parent, windows: make([]*block, len(old.windows))}
		if n.page = carry(old.page, PagePool, next.pages, n.detach); n.page == nil {
			return
		}
		parent.children = append(parent.children, n)
		for i, b := range old.windows {
			n.windows[i] = carry(b, WindowPool(i), next.windows[i], func() { n.windows[i] = nil })
		}
		for after, b := range old.snapshots {
			if b = carry(b, SlotPool, next.slots, nil); b != nil {
				n.addSnapshot(after, b)
			}
		}
		for _, child := range old.children {
			visit(child, n)
		}
	}
	for _, child := range c.root.children {
		visit(child, &next.root)
	}
	next.pages.adopt(c.pages, copies)
	next.slots.adopt(c.slots, copies)
	for i, p := range next.windows {
		p.adopt(c.windows[i], copies)
	}
	return next
}

// adopt makes the copies of another pool's blocks idle in an empty pool, in their old order.
func (p *pool) adopt(old *pool, copies map[*block]*block) {
	taken := map[int32]bool{}
	for _, l := range []*list.List{&old.idle, &old.kept, &old.guarded} {
		for e := l.Front(); e != nil; e = e.Next() {
			if b := copies[e.Value.(*block)]; b != nil {
				taken[b.index] = true
				b.release()
			}
		}
	}
	p.free = slices.DeleteFunc(p.free, func(index int32) bool { return taken[index] })
}
