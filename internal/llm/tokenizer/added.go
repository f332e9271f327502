package tokenizer

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// addedTokens is a trie of the tokens that are matched whole, before merging.
type addedTokens struct {
	starts [256]bool
	edges  map[trieEdge]int32 // the root is node 0
	tokens map[int32]addedToken
}

type trieEdge struct {
	node int32
	next byte
}

type addedToken struct {
	id      int32
	control bool
	matchRules
}

// matchRules say where an added token is matched, and what it does with the text beside it.
type matchRules struct {
	StripLeft  bool `json:"lstrip"`
	StripRight bool `json:"rstrip"`
	SingleWord bool `json:"single_word"`
	Normalized bool `json:"normalized"`
}

func (a *addedTokens) insert(spelling string, token addedToken) {
	if spelling == "" {
		return
	}
	if a.edges == nil {
		a.edges, a.tokens = map[trieEdge]int32{}, map[int32]addedToken{}
	}
	a.starts[spelling[0]] = true
	node := int32(0)
	for _, b := range []byte(spelling) {
		edge := trieEdge{node, b}
		if node = a.edges[edge]; node == 0 {
			node = int32(len(a.edges) + 1)
			a.edges[edge] = node
		}
	}
	a.tokens[node] = token
}

// cut yields each run of text with the added token that follows it, and last the
// final run with None. A control token counts only if parseControls is set and it
// covers no offset in guarded.
func (a *addedTokens) cut(text string, parseControls bool, guarded []int, yield func(run string, token int32)) {
	done := 0
	for i := 0; i < len(text) && a.edges != nil; i++ {
		if i < done || !a.starts[text[i]] {
			continue
		}
		for len(guarded) > 0 && guarded[0] < i {
			guarded = guarded[1:]
		}
		controlLimit := len(text)
		if !parseControls {
			controlLimit = 0
		} else if len(guarded) > 0 {
			controlLimit = guarded[0]
		}
		token, end := a.longest(text, i, controlLimit)
		if end == 0 {
			continue
		}
		run := text[done:i]
		if token.StripLeft {
			run = strings.TrimRightFunc(run, unicode.IsSpace)
		}
		yield(run, token.id)
		if done = end; token.StripRight {
			done = len(text) - len(strings.TrimLeftFunc(text[end:], unicode.IsSpace))
		}
	}
	yield(text[done:], None)
}

// longest returns the longest token at text[start:] and where it ends, or zero
// if there is none. A control token counts only if it ends by controlLimit.
func (a *addedTokens) longest(text string, start, controlLimit int) (found addedToken, end int) {
	node := int32(0)
	for i := start; i < len(text); i++ {
		if node = a.edges[trieEdge{node, text[i]}]; node == 0 {
			break
		}
		token, ok := a.tokens[node]
		if !ok || token.control && i >= controlLimit || token.SingleWord && touchesWord(text[:start], text[i+1:]) {
			continue
		}
		found, end = token, i+1
	}
	return found, end
}

func touchesWord(before, after string) bool {
	last, _ := utf8.DecodeLastRuneInString(before)
	first, _ := utf8.DecodeRuneInString(after)
	return isWordRune(last) || isWordRune(first)
}

// isWordRune is \w as Unicode defines it.
func isWordRune(r rune) bool {
	return unicode.In(r, unicode.L, unicode.M, unicode.Nd, unicode.Nl, unicode.Pc, unicode.Other_Alphabetic, unicode.Join_Control)
}
