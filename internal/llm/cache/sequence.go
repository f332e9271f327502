package cache

import (
	"math"
	"slices"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/user"
)

// Sequence is the state of one text.
type Sequence struct {
	// Owner is whose text it is. It must not change while the sequence holds anything.
	Owner user.ID

	cache  *Cache
	length int
	path   []*node
	// firstPages gives, for each window, the first node of the path whose page it holds.
	firstPages  []int
	state       *block   // the recurrent state after length tokens; nil at the start
	drafts      int      // draft tokens that have rows, and are neither committed nor undone
	draftStates []*block // the state after each of those
	checkpoints []int
	restore     restorePoints
}

// NewSequence returns one that holds nothing.
func (c *Cache) NewSequence() *Sequence {
	return &Sequence{cache: c, firstPages: make([]int, len(c.windows))}
}

// Len is how many tokens have their state in the cache, or on its way there.
func (s *Sequence) Len() int { return s.length }

// Lacks is how many more pages the sequence needs to hold so many tokens. It is
// negative if there are more than enough.
func (s *Sequence) Lacks(length int) int { return PagesFor(length) - len(s.path) }

// Resume skips to the end of the longest prefix of tokens that the cache holds, if
// that is further than the sequence is. It returns how many tokens it skipped.
func (s *Sequence) Resume(tokens []int32) int {
	c := s.cache
	if c.layout.Bidirectional {
		return 0
	}
	m := c.search(&c.root, s.Owner, tokens, 0)
	if m.seen > m.length {
		s.Checkpoint(m.seen) // two texts part here, so a third may
	}
	skipped := m.length - s.length
	if skipped <= 0 {
		return 0
	}
	next := Sequence{Owner: s.Owner, cache: c, length: m.length, firstPages: make([]int, len(c.windows)), checkpoints: s.checkpoints}
	for n := m.last; n != &c.root; n = n.parent {
		n.page.retain()
		next.path = append(next.path, n)
	}
	slices.Reverse(next.path)
	for i, w := range c.layout.Windows {
		next.firstPages[i] = w.firstPage(m.length)
		for _, n := range next.path[next.firstPages[i]:] {
			n.windows[i].retain()
		}
	}
	_, after := next.locate(m.length)
	if m.last.truncate(after); c.layout.Slots > 0 {
		next.state = m.last.snapshots[after]
		next.state.retain()
	}
	s.Release()
	*s = next
	return skipped
}

// locate returns the node in which a prefix ends, and how many of its tokens the prefix has.
func (s *Sequence) locate(length int) (*node, int) {
	return s.path[(length-1)/graph.PageSize], (length-1)%graph.PageSize + 1
}

// Checkpoint says that another text is likely to share about so many leading tokens.
// State that cannot be cut back is then kept for the last whole page of them.
func (s *Sequence) Checkpoint(length int) {
	if length -= length % graph.PageSize; length > 0 && !slices.Contains(s.checkpoints, length) {
		s.checkpoints = append(s.checkpoints, length)
	}
}

// MaxDrafts is the most draft tokens that Reserve can take now. If it is negative,
// the sequence must wait for the next run.
func (s *Sequence) MaxDrafts() int {
	switch {
	case s.cache.layout.Slots == 0:
		return math.MaxInt
	case s.ownsState():
		return s.cache.slots.available()
	}
	return s.cache.slots.available() - 1
}

// ownsState reports whether the recurrent state may be changed in place, as a snapshot may not.
func (s *Sequence) ownsState() bool { return s.state != nil && s.state.evicted == nil }

// Placement says where some rows of a run read and write their state.
type Placement struct {
	Position int       // of the first row
	Pages    []int32   // see graph.Attention
	Windows  [][]int32 // the same for each window; pages before it are 0
	// Loads and Stores have a slot of recurrent state for each row, if there is such state.
	Loads, Stores []int32
}

// Reserve adds tokens to the sequence, and then rows for draft tokens, which count
// only once Commit has accepted them. The pages that it lacks must be available.
func (s *Sequence) Reserve(tokens []int32, drafts int) Placement {
	start := s.length
	s.grow(start + len(tokens) + drafts)
	s.record(tokens)
	s.drafts = drafts
	p := s.placePages(start)
	if s.cache.layout.Slots > 0 {
		p.Loads, p.Stores = s.placeStates(len(tokens), drafts)
		s.guardSnapshots(p.Position, p.Stores)
	}
	return p
}

// ReserveDrafts adds rows for more draft tokens, in a later run than those before them.
func (s *Sequence) ReserveDrafts(drafts int) Placement {
	start := s.length + s.drafts
	s.grow(start + drafts)
	s.drafts += drafts
	p := s.placePages(start)
	if s.cache.layout.Slots > 0 {
		p.Loads = slices.Repeat([]int32{graph.LoadPrevious}, drafts)
		if p.Loads[0] = s.state.index; len(s.draftStates) > 0 {
			p.Loads[0] = s.draftStates[len(s.draftStates)-1].index
		}
		p.Stores = s.placeDraftStates(drafts)
	}
	return p
}

// grow takes the pages for so many positions.
func (s *Sequence) grow(length int) {
	for s.Lacks(length) > 0 {
		parent := &s.cache.root
		if len(s.path) > 0 {
			parent = s.path[len(s.path)-1]
		}
		s.path = append(s.path, s.cache.grow(parent, s.Owner))
	}
}

// placePages gives the page tables of the rows from start to the last draft token.
func (s *Sequence) placePages(start int) Placement {
	used := s.path[:PagesFor(s.length+s.drafts)]
	p := Placement{Position: start, Pages: make([]int32, len(used))}
	for i, n := range used {
		p.Pages[i] = n.page.index
	}
	s.guardWindows()
	for i := range s.cache.windows {
		p.Windows = append(p.Windows, s.slideWindow(i, used))
	}
	return p
}

func (s *Sequence) record(tokens []int32) {
	for _, id := range tokens {
		n := s.path[s.length/graph.PageSize]
		n.tokens = append(n.tokens, id)
		n.writes++
		s.length++
	}
}

// slideWindow lists a window's pages for a run, and gives up those that no later run will read.
func (s *Sequence) slideWindow(i int, used []*node) []int32 {
	w, table := s.cache.layout.Windows[i], make([]int32, len(used))
	for page := s.firstPages[i]; page < len(used); page++ {
		table[page] = used[page].windows[i].index
	}
	for ; s.firstPages[i] < w.firstPage(s.length); s.firstPages[i]++ {
		page := s.firstPages[i]
		b := used[page].windows[i]
		b.keep = b.keep || slices.ContainsFunc(s.checkpoints, func(length int) bool { return w.firstPage(length) <= page && page < PagesFor(length) })
		s.cache.retire(b)
	}
	return table
}

// placeStates chooses the slots for the rows of the last so many tokens, and of the drafts after them.
func (s *Sequence) placeStates(tokens, drafts int) (loads, stores []int32) {
	c, start := s.cache, s.length-tokens
	loads, stores = slices.Repeat([]int32{graph.LoadPrevious}, tokens+drafts), slices.Repeat([]int32{graph.StoreNone}, tokens+drafts)
	if loads[0] = graph.LoadZeros; s.state != nil {
		loads[0] = s.state.index
	}
	if !s.ownsState() {
		if s.state != nil {
			c.retire(s.state)
		}
		s.state = c.slots.take()
	}
	stores[tokens-1] = s.state.index
	copy(stores[tokens:], s.placeDraftStates(drafts))
	for _, length := range s.checkpoints {
		if length <= start || length > s.length || length < s.length && c.slots.available() == 0 {
			continue
		}
		b := s.state
		if length < s.length {
			b = c.slots.take()
			stores[length-start-1] = b.index
			c.retire(b)
		}
		n, after := s.locate(length)
		n.addSnapshot(after, b)
	}
	return loads, stores
}

func (s *Sequence) placeDraftStates(drafts int) (stores []int32) {
	for range drafts {
		b := s.cache.slots.take()
		s.draftStates, stores = append(s.draftStates, b), append(stores, b.index)
	}
	return stores
}

// Commit accepts the leading draft tokens. Their runs may still be in flight.
func (s *Sequence) Commit(accepted []int32) {
	s.record(accepted)
	if s.drafts -= len(accepted); len(s.draftStates) == 0 {
		return
	}
	s.snapshotDraft(len(accepted))
	for _, b := range s.draftStates[:len(accepted)] {
		s.state.release()
		s.state = b
	}
	s.draftStates = s.draftStates[len(accepted):]
}

// Undo gives up the draft tokens that have not been committed. It must come before the next Reserve.
func (s *Sequence) Undo() {
	for _, b := range s.draftStates {
		b.release()
	}
	s.drafts, s.draftStates = 0, nil
}

// Release leaves the sequence's state to the cache, and makes it empty.
func (s *Sequence) Release() {
	s.unguardBefore(math.MaxInt)
	s.restore = restorePoints{}
	if s.Undo(); s.ownsState() {
		n, after := s.locate(s.length)
		n.addSnapshot(after, s.state)
	}
	if s.state != nil {
		s.state.release()
	}
	for i, first := range s.firstPages {
		for _, n := range s.path[first:] {
			n.windows[i].keep = true
			n.windows[i].release()
		}
		s.firstPages[i] = 0
	}
	for _, n := range slices.Backward(s.path) {
		if n.page.release(); n.page.users == 0 && (len(n.tokens) == 0 || s.cache.layout.Bidirectional) {
			n.page.evict()
		}
	}
	s.length, s.path, s.state = 0, nil, nil
}
