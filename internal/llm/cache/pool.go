package cache

import "container/list"

// pool hands out numbered blocks of one kind: pages, or slots of recurrent state.
// A block that has no users stays as it is until its room is needed.
type pool struct {
	free []int32
	// Idle blocks go in the order in which they became idle, and the kept ones last.
	idle, kept list.List
}

type block struct {
	pool   *pool
	index  int32
	users  int
	keep   bool          // a sequence is likely to resume from it
	place  *list.Element // in the pool's lists, while it is idle
	gone   bool          // it has been evicted, and its index may be another block's
	unread int           // pieces that have it and are not settled
	// evicted tells the prefix tree that the block is gone. A block that the tree
	// does not know has none, and is freed as soon as it has no users.
	evicted func()
}

func newPool(blocks int) *pool {
	p := new(pool)
	for i := range blocks {
		p.free = append(p.free, int32(blocks-1-i))
	}
	return p
}

func (p *pool) available() int { return len(p.free) + p.idle.Len() + p.kept.Len() }

// take returns a block with one user. One must be available.
func (p *pool) take() *block {
	if len(p.free) == 0 {
		oldest := p.idle.Front()
		if oldest == nil {
			oldest = p.kept.Front()
		}
		oldest.Value.(*block).evict()
	}
	b := &block{pool: p, index: p.free[len(p.free)-1], users: 1}
	p.free = p.free[:len(p.free)-1]
	return b
}

func (b *block) retain() {
	b.users++
	b.unlist()
}

func (b *block) release() {
	switch b.users--; {
	case b.users > 0:
	case b.evicted == nil:
		b.evict()
	case b.keep:
		b.place = b.pool.kept.PushBack(b)
	default:
		b.place = b.pool.idle.PushBack(b)
	}
}

// evict frees a block that has no users.
func (b *block) evict() {
	b.unlist()
	b.gone = true
	b.pool.free = append(b.pool.free, b.index)
	if b.evicted != nil {
		b.evicted()
	}
}

func (b *block) unlist() {
	if b.place != nil {
		// Remove passes over an element of another list.
		b.pool.idle.Remove(b.place)
		b.pool.kept.Remove(b.place)
		b.place = nil
	}
}
