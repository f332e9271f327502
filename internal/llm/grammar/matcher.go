package grammar

import (
	"errors"
	"fmt"
	"slices"
	"sync"
)

const (
	// maxWork bounds the frames visited for one mask, since others wait for it.
	maxWork = 200_000
	// maxCacheBytes is about how much a Grammar keeps before it starts afresh.
	maxCacheBytes = 16 << 20
)

var (
	errTooAmbiguous = errors.New("the schema can be read in too many ways at once: simplify its patterns and its anyOf lists")
	errNoToken      = errors.New("the model has no token for what the schema needs next")
)

// Grammar is an Expr over a Vocabulary. It is safe for concurrent use, and its
// matchers share the masks that any of them has needed.
type Grammar struct {
	vocabulary *Vocabulary
	root       *Expr

	mu        sync.Mutex
	automaton automaton
	spent     int // bytes in masks and threads
}

// New returns the grammar of root's texts.
func New(v *Vocabulary, root *Expr) *Grammar { return &Grammar{vocabulary: v, root: root} }

// Matcher follows one text through a grammar.
type Matcher struct {
	grammar *Grammar
	state   *state
	err     error

	distinct distinct
	mask     []uint32 // for the next token, if known
}

// NewMatcher starts a text.
func (g *Grammar) NewMatcher() *Matcher {
	g.mu.Lock()
	defer g.mu.Unlock()
	return &Matcher{grammar: g, state: g.automaton.start(g.root)}
}

// Complete reports whether the text may end here.
func (m *Matcher) Complete() bool { return m.state.complete }

// Allowed has bit t%32 of word t/32 set if token t may come next, or is nil if
// any may. Tokens that end a text are allowed just when it is complete. The
// slice is shared, and never changes. If no token will do, any is allowed, and
// Accept then says why.
func (m *Matcher) Allowed() []uint32 {
	if m.mask == nil && m.state.restart == nil {
		m.mask = m.distinct.narrow(m.grammar.vocabulary, m.stateMask())
	}
	return m.mask
}

func (m *Matcher) stateMask() []uint32 {
	g, s := m.grammar, m.state
	g.mu.Lock()
	defer g.mu.Unlock()
	if !s.masked && m.err == nil {
		g.trim()
		s.mask, m.err = g.mask(s)
		s.masked = m.err == nil
	}
	return s.mask
}

// Accept adds a token to the text. One that is not allowed changes nothing.
func (m *Matcher) Accept(id int32) error {
	mask := m.Allowed()
	if m.err != nil {
		return m.err
	}
	if id < 0 || mask != nil && (int(id>>5) >= len(mask) || mask[id>>5]>>(id&31)&1 == 0) {
		return fmt.Errorf("the grammar does not allow token %d here", id)
	}
	g := m.grammar
	if int(id) >= len(g.vocabulary.texts) || slices.Contains(g.vocabulary.ends, id) {
		return nil
	}
	if !m.Skip(g.vocabulary.texts[id]) { // only if it had too many threads
		m.state, m.err = &state{}, errTooAmbiguous
	}
	return m.err
}

// Skip adds text that was not generated, and reports whether the grammar has it. If not, the matcher is of no more use.
func (m *Matcher) Skip(text string) bool {
	g := m.grammar
	g.mu.Lock()
	defer g.mu.Unlock()
	a := &g.automaton
	var restart *frame // of the latest free text,
	freeTo := 0        // which ran to this byte
	for i := 0; i < len(text); i++ {
		before := m.state.marks
		if m.state.restart != nil {
			restart, freeTo = m.state.restart, i
		}
		m.state = a.step(m.state, text[i])
		if m.distinct.add(text[i], before, m.state.marks); m.state.crowded {
			m.state = dead
		}
		if m.state == dead && restart != nil {
			a.begin()
			a.gather(restart)
			m.state, m.distinct, i = a.finish(), distinct{}, freeTo
		}
	}
	m.mask = nil
	return m.state != dead
}

func (g *Grammar) trim() {
	const stateBytes, frameBytes = 2200, 200
	if a := &g.automaton; g.spent+len(a.states)*stateBytes+len(a.frames)*frameBytes > maxCacheBytes {
		a.forget()
		g.spent = 0
	}
}

func (g *Grammar) mask(s *state) ([]uint32, error) {
	v, a := g.vocabulary, &g.automaton
	a.work = 0
	mask := slices.Clone(v.plainUpTo[s.plain])
	switch s.plain {
	case maxPlainRunes:
	case 0:
		v.plain.walk(a, s, mask)
	default:
		v.plain.walk(a, a.subset(s, func(f *frame) bool { return !f.expr.startsPlain }), mask)
	}
	v.other.walk(a, s, mask)
	g.spent += 4*len(mask) + 4*a.work
	if s.complete {
		for _, id := range v.ends {
			allow(mask, id)
		}
	}
	switch {
	case a.work > maxWork || s.crowded:
		return nil, errTooAmbiguous
	case s.complete && s.plain == maxPlainRunes && slices.Equal(mask, v.all):
		return nil, nil
	case isEmpty(mask):
		return nil, errNoToken
	}
	return mask, nil
}
