package cache

import (
	"slices"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/user"
)

// node is the state of up to a page of tokens. That depends on all the tokens before
// them, so nodes form a tree, and a text is a path from the root. Whoever uses a node
// uses all before it. So the node that has been idle longest has no children.
type node struct {
	owner    user.ID
	tokens   []int32
	parent   *node
	children []*node
	writes   int // counts the tokens that were ever added

	page      *block
	windows   []*block       // by window; nil once evicted
	snapshots map[int]*block // the recurrent state after so many of the tokens
}

// grow adds an empty node after parent. A page must be available.
func (c *Cache) grow(parent *node, owner user.ID) *node {
	n := c.growPage(parent, owner)
	for i := range c.windows {
		c.growWindow(n, i)
	}
	return n
}

// growPage is grow without the windows.
func (c *Cache) growPage(parent *node, owner user.ID) *node {
	n := &node{owner: owner, parent: parent, page: c.pages.take(), windows: make([]*block, len(c.windows))}
	n.page.evicted = n.detach
	parent.children = append(parent.children, n)
	return n
}

func (c *Cache) growWindow(n *node, i int) *block {
	n.windows[i] = c.windows[i].take()
	n.windows[i].evicted = func() { n.windows[i] = nil }
	return n.windows[i]
}

// detach frees the rest of a node whose page is gone.
func (n *node) detach() {
	n.parent.children = slices.DeleteFunc(n.parent.children, func(child *node) bool { return child == n })
	n.truncate(0)
	for _, b := range n.windows {
		if b != nil {
			b.evict()
		}
	}
}

func (n *node) truncate(length int) {
	n.tokens = n.tokens[:length]
	for after, b := range n.snapshots {
		if after > length {
			b.evict()
		}
	}
}

// addSnapshot records that b is the recurrent state after so many of n's tokens,
// unless another block is.
func (n *node) addSnapshot(after int, b *block) {
	if n.snapshots[after] != nil {
		return
	}
	if n.snapshots == nil {
		n.snapshots = map[int]*block{}
	}
	n.snapshots[after], b.evicted = b, func() { delete(n.snapshots, after) }
}

// match is what the tree holds of a text.
type match struct {
	last   *node
	length int // of the longest prefix whose state is whole, which ends in last
	// seen is the length of the longest prefix that was computed before, in whole pages.
	seen int
}

// search looks for tokens[start:] below n. It does not even compare them with another user's.
func (c *Cache) search(n *node, owner user.ID, tokens []int32, start int) (best match) {
	for _, child := range n.children {
		if child.owner != owner {
			continue
		}
		shared := CommonPrefix(child.tokens, tokens[start:])
		var m match
		if shared == graph.PageSize {
			m = c.search(child, owner, tokens, start+shared)
			best.seen = max(best.seen, m.seen, start+shared)
		}
		if m.last == nil {
			m.last, m.length = child, c.resumable(child, tokens, start, shared)
		}
		if m.length > best.length {
			best.last, best.length = m.last, m.length
		}
	}
	return best
}

// resumable is the last position at which a text can go on from n, if it shares so
// many of n's tokens, or 0. A whole page can be shared. A part of one will be
// written over, so it is taken only if nothing else depends on it.
func (c *Cache) resumable(n *node, tokens []int32, start, shared int) int {
	alone := n.page.users == 0 && len(n.children) == 0
	for after := shared; after > 0 && (alone || after == graph.PageSize); after-- {
		if !joined(tokens, start+after) && (c.layout.Slots == 0 || n.snapshots[after] != nil) && c.hasWindows(n, start+after) {
			return start + after
		}
	}
	return 0
}

// hasWindows reports whether each window still has what the token after length
// others will see. The last of those is in n.
func (c *Cache) hasWindows(n *node, length int) bool {
	for i, w := range c.layout.Windows {
		at := n
		for range PagesFor(length) - w.firstPage(length) {
			if at.windows[i] == nil {
				return false
			}
			at = at.parent
		}
	}
	return true
}

// firstPage is the first that a sequence of so many tokens must keep.
func (w Window) firstPage(length int) int {
	return max(length-max(w.Size-1, 1), 0) / graph.PageSize
}

// CommonPrefix is the number of leading tokens that a and b share.
func CommonPrefix(a, b []int32) int {
	n := 0
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}
