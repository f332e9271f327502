// Package grammar says which tokens may come next, so that a model's text is
// sure to have a form, such as JSON that fits a schema.
//
// A form is an Expr over bytes. A Grammar runs it as an automaton whose states
// are made when first reached, and keeps each state's mask of tokens.
package grammar

import (
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
)

// Unbounded is the maximum of a repetition that has none.
const Unbounded = math.MaxInt32

// Expr is a set of texts. It may contain itself, and is not changed once in use.
type Expr struct {
	bytes    byteSet
	text     string
	parts    []*Expr
	min, max int
	machine  *machine
	kind     exprKind
	marks    marks // of an empty sequence

	keyed, ordered       bool // of a list of members: it is an object's, and they keep their order
	required, repeatable bool // of a member

	// takesPlain marks an expression that takes any plain text (see isPlain): of
	// up to max characters if it is a repetition, and else of any length.
	takesPlain bool
	// startsPlain marks a first byte of a character in such a repetition.
	startsPlain bool
}

type exprKind uint8

const (
	choiceKind exprKind = iota
	sequenceKind
	repeatKind
	bytesKind
	textKind
	membersKind // see members.go
	machineKind
	unlessKind // text and then the one part, or any text that leaves text or stops within it
)

// byteSet has a bit for each byte.
type byteSet [4]uint64

func (s *byteSet) add(b byte)      { s[b>>6] |= 1 << (b & 63) }
func (s *byteSet) remove(b byte)   { s[b>>6] &^= 1 << (b & 63) }
func (s *byteSet) has(b byte) bool { return s[b>>6]>>(b&63)&1 != 0 }

var (
	allBytes = byteSet{math.MaxUint64, math.MaxUint64, math.MaxUint64, math.MaxUint64}
	empty    = Sequence()
	nothing  = Choice()
	anyText  = &Expr{kind: repeatKind, parts: []*Expr{oneByte(allBytes)}, max: Unbounded, takesPlain: true}
)

// Text is exactly s.
func Text(s string) *Expr {
	if s == "" {
		return empty
	}
	return &Expr{kind: textKind, text: s}
}

// OneOf is any one byte of s.
func OneOf(s string) *Expr {
	var set byteSet
	for _, b := range []byte(s) {
		set.add(b)
	}
	return oneByte(set)
}

func oneByte(set byteSet) *Expr {
	if set == (byteSet{}) {
		return nothing
	}
	return &Expr{kind: bytesKind, bytes: set}
}

// Sequence is its parts, one after another.
func Sequence(parts ...*Expr) *Expr { return &Expr{kind: sequenceKind, parts: parts} }

// Choice is any one of its parts.
func Choice(parts ...*Expr) *Expr { return &Expr{kind: choiceKind, parts: parts} }

// Repeat is from least to most of e.
func Repeat(e *Expr, least, most int) *Expr {
	if least > most {
		return nothing
	}
	return &Expr{kind: repeatKind, parts: []*Expr{e}, min: least, max: most}
}

// Optional is e or no text.
func Optional(e *Expr) *Expr { return Choice(e, empty) }

// Cases is any key of cases, followed by its value.
func Cases(cases map[string]*Expr) *Expr {
	return branch(slices.Sorted(maps.Keys(cases)), 0, cases, false)
}

// Unless is any text, but one that begins with a key of cases, after any white
// space, goes on as that key's value. No key begins with another, or with white space.
func Unless(cases map[string]*Expr) *Expr {
	root := branch(slices.Sorted(maps.Keys(cases)), 0, cases, true)
	other := root.parts[0].parts[0]
	for _, b := range []byte(spaces) {
		other.bytes.remove(b)
	}
	root.parts = append(root.parts, Sequence(OneOf(spaces), root))
	return root
}

// byteWays has, for each byte, that byte and the texts that do not begin with it.
var byteWays = sync.OnceValue(func() *[256]struct{ same, other *Expr } {
	ways := new([256]struct{ same, other *Expr })
	for b := range ways {
		others := allBytes
		others.remove(byte(b))
		ways[b].same, ways[b].other = Text(string([]byte{byte(b)})), Optional(Sequence(oneByte(others), anyText))
	}
	return ways
})

// stem is a trie of keys, which are sorted and share their first depth bytes.
// What more they share takes one node, however long it is.
func stem(keys []string, depth int, cases map[string]*Expr, open bool) *Expr {
	first, last, end := keys[0], keys[len(keys)-1], depth
	for end < len(first) && first[end] == last[end] {
		end++
	}
	rest := cases[first]
	if len(keys) > 1 {
		rest = branch(keys, end, cases, open)
	}
	switch {
	case open:
		return &Expr{kind: unlessKind, text: first[depth:end], parts: []*Expr{rest}}
	case rest == empty:
		return Text(first[depth:end])
	}
	return Sequence(Text(first[depth:end]), rest)
}

// branch is like stem, but chooses by the next byte. If open, a text may leave
// the trie or stop in it; the first part is the way out.
func branch(keys []string, depth int, cases map[string]*Expr, open bool) *Expr {
	node, other := Choice(), oneByte(allBytes)
	if open {
		node.parts = append(node.parts, Sequence(other, anyText), empty)
	}
	for len(keys) > 0 {
		key, n := keys[0], 1
		if len(key) == depth {
			node.parts, keys = append(node.parts, cases[key]), keys[1:]
			continue
		}
		for n < len(keys) && keys[n][depth] == key[depth] {
			n++
		}
		other.bytes.remove(key[depth])
		if open {
			node.parts = append(node.parts, Sequence(Text(key[depth:depth+1]), stem(keys[:n], depth+1, cases, open)))
		} else {
			node.parts = append(node.parts, stem(keys[:n], depth, cases, open))
		}
		keys = keys[n:]
	}
	return node
}

// Until is any text up to the first marker, and then next. If optional, the
// text may end without one. The marker's first byte does not recur in it.
func Until(marker string, next *Expr, optional bool) *Expr {
	matched := make([]*Expr, len(marker), len(marker)+1)
	for i := range matched {
		matched[i] = Choice()
	}
	matched = append(matched, next)
	for i, node := range matched[:len(marker)] {
		other := allBytes
		other.remove(marker[0])
		other.remove(marker[i])
		node.parts = []*Expr{Sequence(oneByte(other), matched[0]), Sequence(Text(marker[i:i+1]), matched[i+1])}
		if i > 0 {
			node.parts = append(node.parts, Sequence(Text(marker[:1]), matched[1]))
		}
		if optional {
			node.parts = append(node.parts, empty)
		}
	}
	matched[0].takesPlain = strings.Contains(notPlain, marker[:1])
	return matched[0]
}
