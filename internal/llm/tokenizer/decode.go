package tokenizer

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// byteRunes is byte-level BPE's alphabet: a printable Latin-1 byte stands for
// itself, and the others take the characters from U+0100 on. runeBytes inverts it.
var byteRunes, runeBytes = func() (runes [256]rune, bytes map[rune]byte) {
	bytes = make(map[rune]byte, len(runes))
	spare := rune(0x100)
	for b := range runes {
		r := rune(b)
		if r <= ' ' || r >= 0x7f && r <= 0xa0 || r == 0xad {
			r = spare
			spare++
		}
		runes[b], bytes[r] = r, byte(b)
	}
	return runes, bytes
}()

// appendUnspelled appends the bytes that a byte-level spelling stands for.
func appendUnspelled(dst []byte, spelling string) []byte {
	start := len(dst)
	for _, r := range spelling {
		b, ok := runeBytes[r]
		if !ok {
			return append(dst[:start], spelling...)
		}
		dst = append(dst, b)
	}
	return dst
}

// appendText appends the bytes of one token. Control tokens have none, nor do
// ids past the vocabulary, which a model with padded logits can produce.
func (t *Tokenizer) appendText(dst []byte, id int32) []byte {
	spelling := t.Token(id)
	if spelling == "" {
		return dst
	}
	switch kind := t.vocab.Kinds[id]; {
	case kind.isControl() || kind == Unused:
		return dst
	case t.scheme.algorithm == wordPiece:
		return append(dst, t.scheme.pieceMarks.text(spelling)...)
	case kind == UserDefined && t.scheme.byteLevel:
		return append(dst, spelling...)
	case t.scheme.byteLevel:
		return appendUnspelled(dst, spelling)
	case kind == Byte:
		if b, ok := spelledByte(spelling); ok {
			return append(dst, b)
		}
	}
	return append(dst, strings.ReplaceAll(spelling, spaceMark, " ")...)
}

// Text is the bytes that id adds to a text, which need not be whole characters.
// A control token has none.
func (t *Tokenizer) Text(id int32) string { return string(t.appendText(nil, id)) }

// spelledByte reads a spelling such as <0x0A>.
func spelledByte(spelling string) (byte, bool) {
	if len(spelling) != len("<0x00>") || !strings.HasPrefix(spelling, "<0x") || spelling[5] != '>' {
		return 0, false
	}
	b, err := strconv.ParseUint(spelling[3:5], 16, 8)
	return byte(b), err == nil
}

// Decode returns the text of ids, without control tokens.
func (t *Tokenizer) Decode(ids []int32) string {
	var text strings.Builder
	d := t.NewDecoder()
	for _, id := range ids {
		text.WriteString(d.Push(id))
	}
	return text.String() + d.Flush()
}

// Decoder turns a stream of tokens into text, and never breaks a character.
type Decoder struct {
	tokenizer  *Tokenizer
	held       []byte
	dropPrefix bool
	controls   bool // are spelled out
}

// NewDecoder decodes a text from its start, such as an answer in a chat: the
// space that SentencePiece puts before a text is dropped.
func (t *Tokenizer) NewDecoder() *Decoder {
	return &Decoder{tokenizer: t, dropPrefix: t.scheme.leadingSpace}
}

// NewContinuation decodes text that continues a prompt, and keeps a leading space.
func (t *Tokenizer) NewContinuation() *Decoder { return &Decoder{tokenizer: t} }

// NewVerbatim is NewContinuation that also spells out control tokens.
func (t *Tokenizer) NewVerbatim() *Decoder { return &Decoder{tokenizer: t, controls: true} }

// Push returns the text that id completes, which may be empty. Bytes that
// cannot begin a character pass through unchanged.
func (d *Decoder) Push(id int32) string {
	if v := &d.tokenizer.vocab; d.controls && !v.outside(id) && v.Kinds[id].isControl() {
		d.held = append(d.held, v.Tokens[id]...)
	}
	d.held = d.tokenizer.appendText(d.held, id)
	if d.dropPrefix && len(d.held) > 0 {
		if d.dropPrefix = false; d.held[0] == ' ' {
			d.held = d.held[1:]
		}
	}
	whole := len(d.held)
	for i := max(0, whole-utf8.UTFMax+1); i < whole; i++ {
		if !utf8.FullRune(d.held[i:]) {
			whole = i
		}
	}
	text := string(d.held[:whole])
	d.held = append(d.held[:0], d.held[whole:]...)
	return text
}

// Flush returns the bytes of a character that the stream left unfinished.
func (d *Decoder) Flush() string {
	text := string(d.held)
	d.held = d.held[:0]
	return text
}
