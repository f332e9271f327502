package tokenizer

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// Options say what Encode does about special tokens.
type Options struct {
	AddSpecial   bool // add BOS and EOS, where the model wants them
	ParseSpecial bool // read a control token's spelling as that token
}

// Encode returns the tokens of text, which need not be UTF-8.
func (t *Tokenizer) Encode(text string, opts Options) []int32 {
	e := encoder{Tokenizer: t, out: make([]int32, 0, len(text)/3+2)}
	if opts.AddSpecial && t.vocab.AddBOS && t.BOS() != None {
		e.out = append(e.out, t.BOS())
	}
	e.text(text, opts.ParseSpecial, nil)
	if opts.AddSpecial && t.vocab.AddEOS && t.EOS() != None {
		e.out = append(e.out, t.EOS())
	}
	return e.out
}

// EncodeGuarded parses special tokens and adds none, but no control token
// covers a byte whose offset is in guarded, which must be in ascending order.
func (t *Tokenizer) EncodeGuarded(text string, guarded []int) []int32 {
	e := encoder{Tokenizer: t}
	e.text(text, true, guarded)
	return e.out
}

// encoder holds one call's output and scratch space.
type encoder struct {
	*Tokenizer
	out     []int32
	spelled []byte
	pair    []byte
	symbols []symbol
	queue   mergeQueue
}

// text encodes the added tokens in text, and the runs between them.
func (e *encoder) text(text string, parseSpecial bool, guarded []int) {
	done := 0
	for i := 0; i < len(text); i++ {
		if i < done || !e.added.starts[text[i]] {
			continue
		}
		for len(guarded) > 0 && guarded[0] < i {
			guarded = guarded[1:]
		}
		controlLimit := len(text)
		if !parseSpecial {
			controlLimit = 0
		} else if len(guarded) > 0 {
			controlLimit = guarded[0]
		}
		token, end := e.added.longest(text, i, controlLimit)
		if end == 0 {
			continue
		}
		run := text[done:i]
		if token.StripLeft {
			run = strings.TrimRightFunc(run, unicode.IsSpace)
		}
		e.run(run, done == 0)
		e.out = append(e.out, token.id)
		if done = end; token.StripRight {
			done = len(text) - len(strings.TrimLeftFunc(text[end:], unicode.IsSpace))
		}
	}
	e.run(text[done:], done == 0)
}

func (e *encoder) run(run string, first bool) {
	if run == "" {
		return
	}
	if e.scheme.wordPiece != nil {
		e.wordPieceRun(run)
		return
	}
	for _, form := range e.scheme.forms {
		run = form.String(run)
	}
	if e.scheme.prefix.applies(run, first) {
		run = " " + run
	}
	if e.scheme.byteLevel {
		split(e.scheme.splitters, run, e.byteWord)
	} else {
		split(e.scheme.splitters, strings.ReplaceAll(run, " ", spaceMark), e.word)
	}
}

// byteWord respells a word with a character for each byte. A byte that the
// vocabulary lacks is left out, as it was in the model's training.
func (e *encoder) byteWord(word string) {
	e.spelled = e.spelled[:0]
	for _, b := range []byte(word) {
		if e.byteIDs[b] != None {
			e.spelled = utf8.AppendRune(e.spelled, byteRunes[b])
		}
	}
	e.word(string(e.spelled))
}

func (e *encoder) word(word string) {
	if word == "" {
		return
	}
	if e.scheme.wholeWords {
		if id := e.textToken(word); id != None {
			e.out = append(e.out, id)
			return
		}
	}
	e.merge(word)
	for start := 0; start < len(word); start = e.symbols[start].end {
		e.piece(word[start:e.symbols[start].end])
	}
}

// piece appends a merged piece's token, or else those of its bytes.
func (e *encoder) piece(piece string) {
	if id := e.textToken(piece); id != None {
		e.out = append(e.out, id)
		return
	}
	raw := []byte(piece)
	if e.scheme.byteLevel {
		raw = appendUnspelled(nil, piece)
	}
	for _, b := range raw {
		switch {
		case e.byteIDs[b] != None:
			e.out = append(e.out, e.byteIDs[b])
		case e.unknown != None && (len(e.out) == 0 || e.out[len(e.out)-1] != e.unknown):
			e.out = append(e.out, e.unknown)
		}
	}
}
