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
	edgeRules
}

// edgeRules say what an added token does with the text beside it.
type edgeRules struct {
	StripLeft  bool `json:"lstrip"`
	StripRight bool `json:"rstrip"`
	SingleWord bool `json:"single_word"`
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
	return strings.ContainsFunc(string([]rune{last, first}), func(r rune) bool {
		return unicode.In(r, unicode.L, unicode.M, unicode.Nd, unicode.Pc)
	})
}
