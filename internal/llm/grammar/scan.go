package grammar

import (
	"maps"
	"slices"
	"strings"
	"sync"
)

// Scan is any text up to the first of some marks, and then what that mark leads to.
type Scan struct {
	First    map[string]*Expr // marks that count only at the very start
	Anywhere map[string]*Expr
	// Free lets the text end without a mark, and has no mask computed before one. A token
	// that finishes a mark and goes on wrongly makes that mark text.
	Free bool
}

// scanner makes the states of a Scan as they are reached, since there may be a mark for each tool.
type scanner struct {
	Scan
	first, anywhere []string // sorted
	plainBefore     int

	mu     sync.Mutex
	states map[progress]*Expr
}

// progress is the end of a text that may be the start of a mark.
type progress struct {
	text  string
	whole bool // it is all of the text
}

// Expr returns the texts of s. It keeps the maps.
func (s Scan) Expr() *Expr {
	sc := &scanner{Scan: s, first: slices.Sorted(maps.Keys(s.First)), anywhere: slices.Sorted(maps.Keys(s.Anywhere)), states: map[progress]*Expr{}}
	sc.plainBefore = s.plainBefore()
	return sc.state(progress{whole: len(s.First) > 0})
}

// plainBefore is how many bytes of a mark must have come for plain text to finish it.
func (s Scan) plainBefore() int {
	least := Unbounded
	for _, marks := range []map[string]*Expr{s.First, s.Anywhere} {
		for mark := range marks {
			least = min(least, strings.LastIndexFunc(mark, isNotPlain)+1)
		}
	}
	return least
}

func (s *scanner) state(at progress) *Expr {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.states[at] == nil {
		s.states[at] = Lazy(func() *Expr { return s.ways(at) })
	}
	return s.states[at]
}

func (s *scanner) ways(at progress) *Expr {
	e, taken := Choice(), map[*Expr]*Expr{}
	for b := range 256 {
		to := s.step(at.text+string([]byte{byte(b)}), at.whole)
		if taken[to] == nil {
			taken[to] = &Expr{kind: bytesKind}
			e.parts = append(e.parts, Sequence(taken[to], to))
		}
		taken[to].bytes.add(byte(b))
	}
	if e.takesPlain = len(at.text) < s.plainBefore; s.Free {
		e.parts, e.restart = append(e.parts, empty), s.state(progress{})
	}
	return e
}

func (s *scanner) step(text string, whole bool) *Expr {
	if next := s.First[text]; whole && next != nil {
		return next
	}
	for i := range len(text) {
		if next := s.Anywhere[text[i:]]; next != nil {
			return next
		}
	}
	if whole && beginsOne(s.first, text) {
		return s.state(progress{text, true})
	}
	for text != "" && !beginsOne(s.anywhere, text) {
		text = text[1:]
	}
	return s.state(progress{text: text})
}

func beginsOne(sorted []string, text string) bool {
	i, _ := slices.BinarySearch(sorted, text)
	return i < len(sorted) && strings.HasPrefix(sorted[i], text)
}

// Lazy is what build returns when it is first needed, which may hold the result of Lazy itself.
func Lazy(build func() *Expr) *Expr { return &Expr{kind: lazyKind, lazy: sync.OnceValue(build)} }

// After is what may follow prefix in the texts of e.
func After(prefix string, e *Expr) *Expr {
	return Lazy(func() *Expr {
		var a automaton
		s := a.after(a.start(e), prefix)
		rest := &Expr{kind: resumeKind, threads: s.threads}
		if s.complete {
			return Optional(rest)
		}
		return rest
	})
}

// graft is another automaton's frame, with next in place of the end of the text.
func (a *automaton) graft(f, next *frame) *frame {
	if f == nil {
		return next
	}
	at := f.position
	at.next = a.graft(f.next, next)
	return a.intern(at)
}
