package generate

import (
	"container/list"
	"slices"

	"github.com/weft/weft/graph"
)

// page is a page of the attention caches. What it holds depends on all the
// tokens before it, so pages form a tree, and a text is a path from the root.
type page struct {
	index    int32
	tokens   []int32
	parent   *page
	children []*page
	users    int
	idle     *list.Element // its place in pageTree.idle while it has no users
}

// pageTree hands out pages, and keeps those that were given back until their
// room is needed, so that a prefix is computed once. Whoever uses a page uses all
// before it. So the page that has been idle longest has no children.
type pageTree struct {
	root page
	free []int32
	idle list.List
}

func newPageTree(pages int) *pageTree {
	t := new(pageTree)
	for i := range pages {
		t.free = append(t.free, int32(pages-1-i))
	}
	return t
}

// available is how many more pages can be taken.
func (t *pageTree) available() int { return len(t.free) + t.idle.Len() }

// extend adds an empty page to a path. One must be available.
func (t *pageTree) extend(path []*page) []*page {
	if len(t.free) == 0 {
		t.discard(t.idle.Remove(t.idle.Front()).(*page))
	}
	p := &page{index: t.free[len(t.free)-1], parent: &t.root, users: 1}
	t.free = t.free[:len(t.free)-1]
	if len(path) > 0 {
		p.parent = path[len(path)-1]
	}
	p.parent.children = append(p.parent.children, p)
	return append(path, p)
}

func (t *pageTree) discard(p *page) {
	p.parent.children = slices.DeleteFunc(p.parent.children, func(child *page) bool { return child == p })
	t.free = append(t.free, p.index)
}

// release gives a path back.
func (t *pageTree) release(path []*page) {
	for _, p := range slices.Backward(path) {
		if p.users--; p.users > 0 {
			continue
		}
		if len(p.tokens) == 0 {
			t.discard(p)
		} else {
			p.idle = t.idle.PushBack(p)
		}
	}
}

// find returns the path that holds the most leading tokens, and how many. Whole
// pages can be shared. A part of one will be written over, so it is taken only if
// nothing else depends on it.
func (t *pageTree) find(tokens []int32) (path []*page, length int) {
	last, length := t.root.longest(tokens)
	for p := last; p != &t.root; p = p.parent {
		path = append(path, p)
	}
	slices.Reverse(path)
	return path, length
}

func (p *page) longest(tokens []int32) (last *page, length int) {
	last = p
	for _, child := range p.children {
		end, n := child, commonPrefix(child.tokens, tokens)
		if n == graph.PageSize {
			end, n = child.longest(tokens[n:])
			n += graph.PageSize
		} else if child.users > 0 || len(child.children) > 0 {
			continue
		}
		if n > length {
			last, length = end, n
		}
	}
	return last, length
}

// retain starts to use what find returned.
func (t *pageTree) retain(path []*page, length int) {
	for _, p := range path {
		if p.users++; p.idle != nil {
			t.idle.Remove(p.idle)
			p.idle = nil
		}
	}
	if part := length % graph.PageSize; part > 0 {
		last := path[len(path)-1]
		last.tokens = last.tokens[:part]
	}
}

func commonPrefix(a, b []int32) int {
	n := 0
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}
