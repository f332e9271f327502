package grammar

import (
	"cmp"
	"encoding/binary"
	"math/bits"
	"slices"
)

// maxThreads bounds how many readings of a text are followed at once. A text that
// has more fails, since to drop some would steer it silently.
const maxThreads = 8192

// position is what remains to be matched: expr from its nth part, byte or
// repetition on, and then next. A nil next is the end of the text.
type position struct {
	expr *Expr
	n    int
	seen memberSet // for membersKind
	next *frame
}

// A frame is the one copy of its position. One that waits for a byte is a thread.
type frame struct {
	position
	id, visited uint64
}

func (f *frame) takes() (set byteSet) {
	if f.expr.kind == bytesKind {
		return f.expr.bytes
	}
	set.add(f.expr.text[f.n])
	return set
}

// state is every reading of a text so far.
type state struct {
	threads  []*frame
	complete bool
	marks    marks
	crowded  bool   // it has lost threads
	plain    int    // any plain text of up to this many characters may follow
	restart  *frame // set in free text, which has no mask

	next   *[256]*state // an entry is nil until first needed
	mask   []uint32
	masked bool
}

var dead = &state{}

// automaton makes states as they are reached. It is not safe for concurrent use.
type automaton struct {
	frames map[position]*frame
	states map[string]*state
	clock  uint64 // counts frames and searches, to name them
	work   int    // counts visits to frames

	found  state // the state being gathered
	search uint64
	key    []byte
}

func (a *automaton) frame(e *Expr, n int, next *frame) *frame {
	return a.intern(position{expr: e, n: n, next: next})
}

func (a *automaton) intern(at position) *frame {
	f := a.frames[at]
	if f == nil {
		a.clock++
		f = &frame{position: at, id: a.clock}
		a.frames[at] = f
	}
	return f
}

func (a *automaton) begin() {
	a.clock++
	a.search, a.found = a.clock, state{threads: a.found.threads[:0]}
}

// gather adds the threads that f leads to without taking a byte.
func (a *automaton) gather(f *frame) {
	if f == nil {
		a.found.complete = true
		return
	}
	if f.visited == a.search {
		return
	}
	if len(a.found.threads) >= maxThreads {
		a.found.crowded = true
		return
	}
	f.visited = a.search
	a.work++
	switch e := f.expr; e.kind {
	case bytesKind, textKind:
		a.found.threads = append(a.found.threads, f)
	case choiceKind:
		a.gatherChoice(f)
	case sequenceKind:
		switch len(e.parts) - f.n {
		case 0:
			a.found.marks |= e.marks
			a.gather(f.next)
		case 1: // leaves nothing on the stack, so a loop in last place needs no new states
			a.gather(a.frame(e.parts[f.n], 0, f.next))
		default:
			a.gather(a.frame(e.parts[f.n], 0, a.frame(e, f.n+1, f.next)))
		}
	case repeatKind:
		a.gatherRepeat(f)
	case membersKind:
		a.gatherMembers(f)
	case machineKind:
		a.gatherMachine(f)
	case lazyKind:
		a.gather(a.frame(e.lazy(), 0, f.next))
	case resumeKind:
		for _, thread := range e.threads {
			a.gather(a.graft(thread, f.next))
		}
	}
}

func (a *automaton) gatherChoice(f *frame) {
	e := f.expr
	if e.takesPlain {
		a.found.plain = maxPlainRunes
	}
	if e.restart != nil {
		a.found.restart = a.frame(e.restart, 0, f.next)
	}
	for _, part := range e.parts {
		a.gather(a.frame(part, 0, f.next))
	}
}

func (a *automaton) gatherRepeat(f *frame) {
	e := f.expr
	if f.n >= e.min {
		a.gather(f.next)
	}
	if f.n >= e.max {
		return
	}
	if e.takesPlain {
		a.found.plain = max(a.found.plain, min(e.max-f.n, maxPlainRunes))
	}
	count := f.n + 1
	if e.max == Unbounded {
		count = min(count, e.min)
	}
	a.gather(a.frame(e.parts[0], 0, a.frame(e, count, f.next)))
}

// finish returns the one copy of the state that was gathered.
func (a *automaton) finish() *state {
	found := &a.found
	if len(found.threads) == 0 && !found.complete {
		return dead
	}
	slices.SortFunc(found.threads, func(f, g *frame) int { return cmp.Compare(f.id, g.id) })
	a.key = append(a.key[:0], byte(found.plain), 0, byte(found.marks))
	if found.complete {
		a.key[1] = 1
	}
	if found.crowded {
		a.key[1] |= 2
	}
	for _, f := range found.threads {
		a.key = binary.AppendUvarint(a.key, f.id)
	}
	s := a.states[string(a.key)]
	if s == nil {
		s = &state{threads: slices.Clone(found.threads), complete: found.complete, marks: found.marks, crowded: found.crowded, plain: found.plain, restart: found.restart}
		a.states[string(a.key)] = s
	}
	return s
}

func (a *automaton) start(e *Expr) *state {
	if a.frames == nil {
		a.forget()
	}
	a.begin()
	a.gather(a.frame(e, 0, nil))
	return a.finish()
}

func (a *automaton) step(s *state, b byte) *state {
	if s.next != nil && s.next[b] != nil {
		return s.next[b]
	}
	return a.learn(s, b)
}

func (a *automaton) after(s *state, text string) *state {
	for _, b := range []byte(text) {
		s = a.step(s, b)
	}
	return s
}

// learn finds where b leads from s, and with it every byte that the same threads take.
func (a *automaton) learn(s *state, b byte) *state {
	if s == dead {
		return dead
	}
	a.begin()
	a.work += 1 + len(s.threads)/8 // passing over a thread is far cheaper than a visit
	alike := allBytes
	for _, f := range s.threads {
		set := f.takes()
		taken := set.has(b)
		for i, word := range set {
			if !taken {
				word = ^word
			}
			alike[i] &= word
		}
		if taken && f.n+1 < len(f.expr.text) {
			a.gather(a.frame(f.expr, f.n+1, f.next))
		} else if taken {
			a.gather(f.next)
		}
	}
	to := a.finish()
	if s.next == nil {
		s.next = new([256]*state)
	}
	for i, word := range alike {
		for ; word != 0; word &= word - 1 {
			s.next[i*64+bits.TrailingZeros64(word)] = to
		}
	}
	return to
}

// subset is the state with those of s's threads that keep accepts.
func (a *automaton) subset(s *state, keep func(*frame) bool) *state {
	a.begin()
	for _, f := range s.threads {
		if keep(f) {
			a.gather(f)
		}
	}
	return a.finish()
}

// forget frees what has been learned. States that are still held stay valid.
func (a *automaton) forget() {
	for _, s := range a.states {
		s.next, s.mask, s.masked = nil, nil, false
	}
	a.frames, a.states = map[position]*frame{}, map[string]*state{}
}
