package tokenizer

import (
	"slices"
	"unicode/utf8"
)

// Options say what Encode does about special tokens.
type Options struct {
	AddSpecial   bool // add BOS and EOS, where the model wants them
	ParseSpecial bool // read a control token's spelling as that token
}

// Encode returns the tokens of text, which need not be UTF-8.
func (t *Tokenizer) Encode(text string, opts Options) []int32 {
	f := bareText
	if opts.AddSpecial {
		f = t.single
	}
	e := t.newEncoder(len(text))
	for _, s := range f {
		if s.isText() {
			e.text(text, opts.ParseSpecial, nil)
		} else {
			e.emit(s.token)
		}
	}
	return e.out
}

// EncodePair returns two texts as one input, as a reranker reads a query and a
// document, with each token's type. Control tokens' spellings in them stay text.
func (t *Tokenizer) EncodePair(a, b string) ([]int32, TokenTypes) {
	e := t.newEncoder(len(a) + len(b))
	ends := make([]int, len(t.pair))
	for i, s := range t.pair {
		switch s.token {
		case firstText:
			e.text(a, false, nil)
		case secondText:
			e.text(b, false, nil)
		default:
			e.emit(s.token)
		}
		ends[i] = len(e.out)
	}
	return e.out, TokenTypes{t.pair, ends}
}

// EncodeGuarded parses special tokens and adds none, but no control token
// covers a byte whose offset is in guarded, which must be in ascending order.
func (t *Tokenizer) EncodeGuarded(text string, guarded []int) []int32 {
	e := t.newEncoder(len(text))
	e.text(text, true, guarded)
	return e.out
}

// encoder holds one call's output and scratch space.
type encoder struct {
	*Tokenizer
	out       []int32
	textBytes int
	atStart   bool // nothing of the text has been passed yet
	wordStart int  // where the present word's tokens start in out

	runes   [][]rune // one list for each step
	spelled []byte
	pairKey []byte
	symbols []symbol
	queue   mergeQueue
	nodes   []latticeNode
}

// spareTokens is room for the tokens that go round a text.
const spareTokens = 8

func (t *Tokenizer) newEncoder(textBytes int) *encoder {
	const usualTokenBytes = 3
	return &encoder{
		Tokenizer: t, textBytes: textBytes, runes: make([][]rune, len(t.scheme.steps)),
		out: make([]int32, 0, textBytes/usualTokenBytes+spareTokens),
	}
}

// emit appends a token, unless it is None. Once the room for a usual text is used up, it
// makes room for a token a byte: growing by steps would allocate five times as much.
func (e *encoder) emit(id int32) {
	if id == None {
		return
	}
	if len(e.out) == cap(e.out) {
		e.out = slices.Grow(e.out, max(1, e.textBytes+spareTokens-len(e.out)))
	}
	e.out = append(e.out, id)
}

// text encodes the added tokens in text, and the runs between them.
func (e *encoder) text(text string, parseControls bool, guarded []int) {
	e.atStart = true
	e.added.cut(text, parseControls, guarded, func(run string, token int32) {
		e.addedNormalized.cut(e.scheme.normalize(run), false, nil, func(run string, token int32) {
			e.split(0, run)
			e.emit(token)
			e.atStart = false
		})
		e.emit(token)
	})
}

// word encodes a word of any length.
func (e *encoder) word(word string) {
	if e.scheme.algorithm == wordPiece {
		e.longestPieces(word)
		return
	}
	e.spelled, e.wordStart = e.spelled[:0], len(e.out)
	short := len(word) <= window
	for len(word) > window {
		end := runeStart(word, window)
		e.spell(word[:end])
		done := e.pieces(e.spelled, len(e.spelled)-overlap)
		e.spelled, word = append(e.spelled[:0], e.spelled[done:]...), word[end:]
	}
	e.spell(word)
	if short && e.scheme.wholeWords && len(e.spelled) > 0 {
		if id := e.textToken(e.spelled); id != None {
			e.emit(id)
			return
		}
	}
	e.pieces(e.spelled, len(e.spelled))
}

// spell adds text to the word at hand. A byte that a byte-level vocabulary lacks
// and cannot call unknown is left out, as it was in the model's training.
func (e *encoder) spell(text string) {
	if e.scheme.spelling != byteCharacters || e.unknown != None {
		e.spelled = e.scheme.spelling.append(e.spelled, text)
		return
	}
	for i := range len(text) {
		if e.byteIDs[text[i]] != None {
			e.spelled = utf8.AppendRune(e.spelled, byteRunes[text[i]])
		}
	}
}

func (e *encoder) pieces(word []byte, limit int) (done int) {
	if e.scheme.algorithm == unigram {
		return e.likeliestPieces(word, limit)
	}
	return e.mergedPieces(word, limit)
}

// piece appends a piece's token, or else those of its bytes, or else the unknown token.
func (e *encoder) piece(piece []byte) {
	if id := e.textToken(piece); id != None {
		e.emit(id)
		return
	}
	if e.scheme.byteLevel {
		piece = appendUnspelled(nil, string(piece))
	}
	if !slices.ContainsFunc(piece, func(b byte) bool { return e.byteIDs[b] == None }) {
		for _, b := range piece {
			e.emit(e.byteIDs[b])
		}
	} else if !e.scheme.fuseUnknown || len(e.out) == e.wordStart || e.out[len(e.out)-1] != e.unknown {
		e.emit(e.unknown)
	}
}
