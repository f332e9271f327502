package cache

import (
	"cmp"
	"container/list"
)

// pool hands out numbered blocks of one kind: pages, or slots of recurrent state.
// A block that has no users stays as it is until its room is needed.
type pool struct {
	free []int32
	// Idle blocks go in the order in which they became idle, then the kept ones, and the guarded ones last.
	idle, kept, guarded list.List
}

type block struct {
	pool   *pool
	index  int32
	users  int
	keep   bool          // a sequence is likely to resume from it
	guards int           // sequences whose restore points need it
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

func (p *pool) available() int { return len(p.free) + p.idle.Len() + p.kept.Len() + p.guarded.Len() }

// take returns a block with one user. One must be available.
func (p *pool) take() *block {
	if len(p.free) == 0 {
		cmp.Or(p.idle.Front(), p.kept.Front(), p.guarded.Front()).Value.(*block).evict()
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
	default:
		b.enlist()
	}
}

func (b *block) enlist() {
	switch {
	case b.guards > 0:
		b.place = b.pool.guarded.PushBack(b)
	case b.keep:
		b.place = b.pool.kept.PushBack(b)
	default:
		b.place = b.pool.idle.PushBack(b)
	}
}

// relist moves a block that is idle to the list that it now belongs in.
func (b *block) relist() {
	if b.place != nil {
		b.unlist()
		b.enlist()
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
		b.pool.guarded.Remove(b.place)
		b.place = nil
	}
}
