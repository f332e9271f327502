package tokenizer

import (
	"strings"
	"unicode/utf8"
)

// pieceMarks tell WordPiece's pieces that start a word from the others.
// GGUF marks the first kind, and tokenizer.json the second.
type pieceMarks struct {
	start, rest string
	maxRunes    int // a longer word is unknown
}

const bertMaxRunes = 100

// longestPieces appends a word's pieces, each the longest that the vocabulary
// has, or the unknown token if any part of the word has none.
func (e *encoder) longestPieces(word string) {
	marks, before := &e.scheme.pieceMarks, len(e.out)
	if utf8.RuneCountInString(word) > marks.maxRunes {
		e.emit(e.unknown)
		return
	}
	for mark := marks.start; word != ""; mark = marks.rest {
		e.spelled = append(append(e.spelled[:0], mark...), word...)
		id, piece := None, e.spelled
		for len(piece) > len(mark) {
			if id = e.textToken(piece); id != None {
				break
			}
			_, size := utf8.DecodeLastRune(piece)
			piece = piece[:len(piece)-size]
		}
		if id == None {
			e.out = e.out[:before]
			e.emit(e.unknown)
			return
		}
		e.emit(id)
		word = word[len(piece)-len(mark):]
	}
}

// text is what a piece reads as: one that starts a word follows a space.
func (m *pieceMarks) text(spelling string) string {
	if rest, ok := strings.CutPrefix(spelling, m.rest); ok && m.rest != "" {
		return rest
	}
	if word, ok := strings.CutPrefix(spelling, m.start); ok {
		return " " + word
	}
	return spelling
}
