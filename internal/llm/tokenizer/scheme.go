package tokenizer

import (
	"strings"
	"unicode/utf8"
)

// spaceMark is how SentencePiece spells a space.
const spaceMark = "▁"

// scheme is the way from the text between added tokens to its tokens: the text
// is normalized and cut into words, and each word is spelled and cut into pieces.
type scheme struct {
	normalizers []normalizer
	steps       []step // each works on the parts that the one before made
	spelling    spelling
	algorithm   algorithm

	byteLevel    bool // the vocabulary has a character for each byte
	byteFallback bool // a piece that is no token becomes tokens such as <0x0A>
	fuseUnknown  bool // unknown pieces side by side make one token
	wholeWords   bool // a word that is a token skips merging
	leadingSpace bool // a text gains a space at its start, which decoding drops
	pieceMarks   pieceMarks
}

// algorithm is how a word is cut into pieces.
type algorithm int

const (
	mergeByRank  algorithm = iota // BPE with a list of merges
	mergeByScore                  // BPE that makes the token with the best score first
	unigram
	wordPiece
)

// spelling is how a word is written in the vocabulary. It is applied a window
// at a time, since it can make a text three times as long.
type spelling int

const (
	asWritten spelling = iota
	markedSpaces
	byteCharacters
)

func (s spelling) append(dst []byte, text string) []byte {
	if s == asWritten {
		return append(dst, text...)
	}
	for i := range len(text) {
		switch b := text[i]; {
		case s == byteCharacters:
			dst = utf8.AppendRune(dst, byteRunes[b])
		case b == ' ':
			dst = append(dst, spaceMark...)
		default:
			dst = append(dst, b)
		}
	}
	return dst
}

func (s spelling) of(text string) string { return string(s.append(nil, text)) }

// addStep appends a step, which must see the spelling that the steps before it chose.
func (s *scheme) addStep(st step) {
	if s.spelling != asWritten {
		s.steps, s.spelling = append(s.steps, step{rewrite: s.spelling.of}), asWritten
	}
	s.steps = append(s.steps, st)
}

func (s *scheme) splitBy(patterns ...string) error {
	for _, source := range patterns {
		p, err := compilePattern(source)
		if err != nil {
			return err
		}
		s.addStep(step{pattern: p})
	}
	return nil
}

func withSpace(text string) string { return " " + text }

func withSpaceIfMissing(text string) string {
	if strings.HasPrefix(text, " ") {
		return text
	}
	return " " + text
}

func withMarkIfMissing(text string) string {
	if strings.HasPrefix(text, spaceMark) {
		return text
	}
	return withSpaceIfMissing(text)
}

// A long text is worked on a window at a time, so that scratch memory does not
// grow with it. What is found in a window's last part, the overlap, may depend on
// the text that follows, and is found again in the next window.
const (
	window  = 16 << 10
	overlap = 4 << 10
)

// runeStart moves i back to the start of the character that it is in.
func runeStart(text string, i int) int {
	for back := i; back > 0 && back > i-utf8.UTFMax; back-- {
		if utf8.RuneStart(text[back]) {
			return back
		}
	}
	return i
}
