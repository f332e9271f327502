package tokenizer

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// wordPiece is BERT's scheme: words are cut at spaces and punctuation, and then
// into the longest pieces that the vocabulary has.
type wordPiece struct {
	// GGUF marks the pieces that start a word, and tokenizer.json the others.
	startMark, restMark string
	maxRunes            int // a longer word is unknown

	clean, spaceIdeographs, stripAccents, lowercase bool
}

const bertMaxRunes = 100

// wordPieceOfGGUF tells a cased model by its tokens, since GGUF does not say.
func wordPieceOfGGUF(tokens []string) *wordPiece {
	uncased := !slices.ContainsFunc(tokens, func(token string) bool {
		return len(token) == len(spaceMark)+1 && strings.HasPrefix(token, spaceMark) && token != strings.ToLower(token)
	})
	return &wordPiece{
		startMark: spaceMark, maxRunes: bertMaxRunes,
		clean: true, spaceIdeographs: true, stripAccents: uncased, lowercase: uncased,
	}
}

// ideographs are the blocks in which BERT takes each character for a word.
var ideographs = &unicode.RangeTable{
	R16: []unicode.Range16{{Lo: 0x3400, Hi: 0x4DBF, Stride: 1}, {Lo: 0x4E00, Hi: 0x9FFF, Stride: 1}, {Lo: 0xF900, Hi: 0xFAFF, Stride: 1}},
	R32: []unicode.Range32{
		{Lo: 0x20000, Hi: 0x2A6DF, Stride: 1}, {Lo: 0x2A700, Hi: 0x2B81F, Stride: 1},
		{Lo: 0x2B920, Hi: 0x2CEAF, Stride: 1}, {Lo: 0x2F800, Hi: 0x2FA1F, Stride: 1},
	},
}

func (w *wordPiece) normalize(text string) string {
	var out strings.Builder
	for _, r := range text {
		switch {
		case r == '\t' || r == '\n' || r == '\r':
			out.WriteByte(' ')
		case w.clean && (r == utf8.RuneError || unicode.In(r, unicode.Cc, unicode.Cf, unicode.Co)):
		case w.spaceIdeographs && unicode.Is(ideographs, r):
			out.WriteString(" " + string(r) + " ")
		default:
			out.WriteRune(r)
		}
	}
	text = out.String()
	if w.stripAccents {
		text = strings.Map(dropAccent, norm.NFD.String(text))
	}
	if w.lowercase {
		// The one letter whose lower case is two characters.
		text = strings.ToLower(strings.ReplaceAll(text, "İ", "i\u0307"))
	}
	return text
}

func dropAccent(r rune) rune {
	if unicode.Is(unicode.Mn, r) {
		return -1
	}
	return r
}

func isPunctuation(r rune) bool {
	return unicode.IsPunct(r) || r < utf8.RuneSelf && unicode.IsSymbol(r)
}

func (e *encoder) wordPieceRun(run string) {
	for field := range strings.FieldsSeq(e.scheme.wordPiece.normalize(run)) {
		done := 0
		for i, r := range field {
			if isPunctuation(r) {
				e.longestPieces(field[done:i])
				done = i + utf8.RuneLen(r)
				e.longestPieces(field[i:done])
			}
		}
		e.longestPieces(field[done:])
	}
}

// longestPieces appends a word's pieces, or the unknown token if any part of it has none.
func (e *encoder) longestPieces(word string) {
	w, before := e.scheme.wordPiece, len(e.out)
	tooLong := utf8.RuneCountInString(word) > w.maxRunes
	for mark := w.startMark; word != ""; mark = w.restMark {
		id, piece := None, mark+word
		for !tooLong && len(piece) > len(mark) {
			if id = e.textToken(piece); id != None {
				break
			}
			_, size := utf8.DecodeLastRuneInString(piece)
			piece = piece[:len(piece)-size]
		}
		if id == None {
			if e.out = e.out[:before]; e.unknown != None {
				e.out = append(e.out, e.unknown)
			}
			return
		}
		e.out, word = append(e.out, id), word[len(piece)-len(mark):]
	}
}

// text is what a piece reads as: one that starts a word follows a space.
func (w *wordPiece) text(spelling string) string {
	if rest, ok := strings.CutPrefix(spelling, w.restMark); ok && w.restMark != "" {
		return rest
	}
	if word, ok := strings.CutPrefix(spelling, w.startMark); ok {
		return " " + word
	}
	return spelling
}
