package grammar

import (
	"math"
	"slices"
	"strings"
	"unicode/utf8"
)

// Nearly all tokens are plain: any JSON string and any free text takes them
// whole. Their masks are made once, so only the few others are ever tried there.
const (
	maxPlainRunes = 32
	notPlain      = `"\<[` // they end a string, or begin an escape or a marker
)

func isPlain(text string) bool {
	return utf8.ValidString(text) && utf8.RuneCountInString(text) <= maxPlainRunes && !strings.ContainsFunc(text, isNotPlain)
}

func isNotPlain(r rune) bool { return r < ' ' || strings.ContainsRune(notPlain, r) }

// maxTokenBytes bounds a trie's depth. A longer token is allowed only where all are.
const maxTokenBytes = math.MaxUint8

// Vocabulary holds a tokenizer's tokens as tries. It is immutable.
type Vocabulary struct {
	texts        []string
	ends         []int32
	plain, other trie
	plainUpTo    [maxPlainRunes + 1][]uint32 // by number of characters
	all          []uint32                    // what the tries and ends hold
}

// NewVocabulary takes each token's bytes, which are none for a control token,
// and the tokens that end a text. It keeps both slices.
func NewVocabulary(texts []string, ends []int32) *Vocabulary {
	v := &Vocabulary{texts: texts, ends: ends, all: make([]uint32, (len(texts)+31)/32)}
	for n := range v.plainUpTo {
		v.plainUpTo[n] = make([]uint32, len(v.all))
	}
	var plain, other []token
	for i, text := range texts {
		id := int32(i)
		switch {
		case slices.Contains(ends, id):
		case text == "" || len(text) > maxTokenBytes:
			continue
		case isPlain(text):
			plain = append(plain, token{text, id})
			allow(v.plainUpTo[utf8.RuneCountInString(text)], id)
		default:
			other = append(other, token{text, id})
		}
		allow(v.all, id)
	}
	for n, mask := range v.plainUpTo[1:] {
		for i, shorter := range v.plainUpTo[n] {
			mask[i] |= shorter
		}
	}
	v.plain, v.other = newTrie(plain), newTrie(other)
	return v
}

func allow(mask []uint32, id int32) { mask[id>>5] |= 1 << (id & 31) }

func isEmpty(mask []uint32) bool {
	return !slices.ContainsFunc(mask, func(word uint32) bool { return word != 0 })
}

// startingWith visits the tokens that begin with prefix.
func (v *Vocabulary) startingWith(prefix string, visit func(id int32)) {
	for _, t := range []trie{v.plain, v.other} {
		for i := 0; i < len(t); {
			node := &t[i]
			if int(node.depth) < len(prefix) && node.b != prefix[node.depth] {
				i = int(node.skip)
				continue
			}
			if i++; node.token >= 0 && int(node.depth) >= len(prefix)-1 {
				visit(node.token)
			}
		}
	}
}

type token struct {
	text string
	id   int32
}

// A trie lists its nodes in preorder, so walking it reads memory in order.
type trie []trieNode

type trieNode struct {
	token int32 // the one that ends here, or -1
	skip  int32 // the first node that is not below this one
	depth uint8 // how many bytes come before
	b     byte
}

func newTrie(tokens []token) trie {
	slices.SortFunc(tokens, func(a, b token) int { return strings.Compare(a.text, b.text) })
	var nodes trie
	var path []int
	leave := func(depth int) {
		for _, i := range path[depth:] {
			nodes[i].skip = int32(len(nodes))
		}
		path = path[:depth]
	}
	for _, t := range tokens {
		// The last byte always gets a node of its own, since two tokens may have one text.
		shared := 0
		for shared < min(len(path), len(t.text)-1) && nodes[path[shared]].b == t.text[shared] {
			shared++
		}
		leave(shared)
		for depth := shared; depth < len(t.text); depth++ {
			path = append(path, len(nodes))
			nodes = append(nodes, trieNode{token: -1, depth: uint8(depth), b: t.text[depth]})
		}
		nodes[len(nodes)-1].token = t.id
	}
	leave(0)
	return slices.Clip(nodes)
}

// walk adds to mask the tokens that may follow from, unless that takes more than maxWork.
func (t trie) walk(a *automaton, from *state, mask []uint32) {
	path := [maxTokenBytes + 1]*state{from}
	for i := 0; i < len(t) && a.work <= maxWork; {
		node := &t[i]
		to := a.step(path[node.depth], node.b)
		if to == dead {
			i = int(node.skip)
			continue
		}
		if node.token >= 0 {
			allow(mask, node.token)
		}
		path[node.depth+1] = to
		i++
	}
}
