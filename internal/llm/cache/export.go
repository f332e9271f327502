package cache

import (
	"container/list"
	"slices"

	"github.com/weft/weft/graph"
)

// Part names one block's worth of a text's state: the page in which its first End tokens
// end, or the recurrent state after them.
type Part struct {
	Pool Pool
	End  int
}

// Depends returns how many of a text's tokens the part's bytes depend on. That passes
// End where an image is only partly spelt, or sees its own later rows.
func (p Part) Depends(tokens []int32) int {
	end := p.End
	for joined(tokens, end) {
		end++
	}
	return end
}

// Piece is a part, and the block that has it. It does not keep the block from being reused.
type Piece struct {
	Part
	block  *block
	node   *node
	writes int // the node's, when the piece was made
}

// Block is where the part lies.
func (p Piece) Block() Block { return Block{p.Pool, p.block.index} }

// Intact reports whether no run has been planned that overwrites the part.
func (p Piece) Intact() bool { return !p.block.gone && p.node.writes == p.writes }

// Settle says that the piece has been read, or never will be. It must be called once.
func (p Piece) Settle() { p.block.unread-- }

// Export is Release, and returns what the cache then holds of the text, in the
// order in which it will be evicted: from the end.
func (s *Sequence) Export() (pieces []Piece) {
	path, length := s.path[:PagesFor(s.length)], s.length
	s.Release()
	for i, n := range slices.Backward(path) {
		end := min((i+1)*graph.PageSize, length)
		add := func(pool Pool, b *block) {
			if b != nil && s.cache.layout.BlockBytes(pool) > 0 {
				b.unread++
				pieces = append(pieces, Piece{Part{pool, end}, b, n, n.writes})
			}
		}
		add(SlotPool, n.snapshots[end-i*graph.PageSize])
		for w, b := range n.windows {
			if b != nil && b.keep {
				add(WindowPool(w), b)
			}
		}
		add(PagePool, n.page)
	}
	return pieces
}

// Endangers reports whether taking so many more pages could evict a piece that has yet to be read.
func (c *Cache) Endangers(pages int) bool {
	const slotsInARun = 2 // a sequence's own, and a snapshot
	for i, w := range c.layout.Windows {
		if c.windows[i].endangers(min(pages, w.Pages)) {
			return true
		}
	}
	return c.pages.endangers(pages) || c.slots.endangers(slotsInARun)
}

func (p *pool) endangers(blocks int) bool {
	blocks -= len(p.free)
	for _, e := range []*list.Element{p.idle.Front(), p.kept.Front()} {
		for ; e != nil && blocks > 0; e, blocks = e.Next(), blocks-1 {
			if e.Value.(*block).unread > 0 {
				return true
			}
		}
	}
	return false
}
