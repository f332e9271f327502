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
	lazy     func() *Expr
	threads  []*frame
	comma    *Expr // between members
	restart  *Expr // of a choice in free text: that text with no mark begun
	kind     exprKind
	marks    marks // of an empty sequence

	keyed, ordered       bool // of a list of members: their keys begin with a double quote, and they keep their order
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
	lazyKind
	resumeKind // goes on from threads
)

// byteSet has a bit for each byte.
type byteSet [4]uint64

func (s *byteSet) add(b byte)      { s[b>>6] |= 1 << (b & 63) }
func (s *byteSet) has(b byte) bool { return s[b>>6]>>(b&63)&1 != 0 }

var (
	allBytes = byteSet{math.MaxUint64, math.MaxUint64, math.MaxUint64, math.MaxUint64}
	empty    = Sequence()
	nothing  = Choice()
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
	return branch(slices.Sorted(maps.Keys(cases)), 0, cases)
}

// stem is a trie of keys, which are sorted and share their first depth bytes.
// What more they share takes one node, however long it is.
func stem(keys []string, depth int, cases map[string]*Expr) *Expr {
	first, last, end := keys[0], keys[len(keys)-1], depth
	for end < len(first) && first[end] == last[end] {
		end++
	}
	rest := cases[first]
	if len(keys) > 1 {
		rest = branch(keys, end, cases)
	}
	if rest == empty {
		return Text(first[depth:end])
	}
	return Sequence(Text(first[depth:end]), rest)
}

// branch is like stem, but chooses by the next byte.
func branch(keys []string, depth int, cases map[string]*Expr) *Expr {
	node := Choice()
	for len(keys) > 0 {
		key, n := keys[0], 1
		if len(key) == depth {
			node.parts, keys = append(node.parts, cases[key]), keys[1:]
			continue
		}
		for n < len(keys) && keys[n][depth] == key[depth] {
			n++
		}
		node.parts, keys = append(node.parts, stem(keys[:n], depth, cases)), keys[n:]
	}
	return node
}
