package tokenizer

import (
	"encoding/binary"
	"errors"
	"strings"
	"unicode/utf8"

	"github.com/clipperhouse/uax29/v2/graphemes"
)

// charsMap is SentencePiece's precompiled normalizer: a double-array trie from
// sequences of bytes to offsets in a list of replacements, each ended by a zero.
type charsMap struct {
	units        []uint32
	replacements string
}

// parseCharsMap reads the trie's size in bytes, the trie, and the replacements.
func parseCharsMap(data []byte) (*charsMap, error) {
	var size uint64
	if len(data) >= 4 {
		size, data = uint64(binary.LittleEndian.Uint32(data)), data[4:]
	}
	if size == 0 || size%4 != 0 || size > uint64(len(data)) {
		return nil, errors.New("precompiled_charsmap is damaged: download the model again")
	}
	m := &charsMap{units: make([]uint32, size/4), replacements: string(data[size:])}
	for i := range m.units {
		m.units[i] = binary.LittleEndian.Uint32(data[4*i:])
	}
	return m, nil
}

// The fields of a unit in the trie.
const (
	unitIsValue    = 1 << 31 // the other bits are then an offset in the replacements
	unitLabel      = unitIsValue | 0xFF
	unitHasValue   = 1 << 8
	unitWideOffset = 1 << 9
)

// children is the position that the node's children are placed around, by exclusive or.
func (m *charsMap) children(node uint32) uint32 {
	offset := m.units[node] >> 10
	if m.units[node]&unitWideOffset != 0 {
		offset <<= 8
	}
	return node ^ offset
}

// maxRuleBytes is several times the longest sequence that a published map replaces.
const maxRuleBytes = 64

// match finds the longest or the shortest rule that text starts with. size is zero if there is none.
func (m *charsMap) match(text string, longest bool) (replacement string, size int) {
	count, base := uint32(len(m.units)), m.children(0)
	for i := range min(len(text), maxRuleBytes) {
		node := base ^ uint32(text[i])
		if text[i] == 0 || node >= count || m.units[node]&unitLabel != uint32(text[i]) {
			break
		}
		if base = m.children(node); m.units[node]&unitHasValue == 0 || base >= count {
			continue
		}
		offset := min(int(m.units[base]&^unitIsValue), len(m.replacements))
		replacement, _, _ = strings.Cut(m.replacements[offset:], "\x00")
		if size = i + 1; !longest {
			break
		}
	}
	return replacement, size
}

// byLongestRule normalizes as SentencePiece does.
func (m *charsMap) byLongestRule(text string) string {
	var out strings.Builder
	out.Grow(len(text))
	for text != "" {
		replacement, size := m.match(text, true)
		if size == 0 {
			_, size = utf8.DecodeRuneInString(text)
			replacement = text[:size]
		}
		out.WriteString(replacement)
		text = text[size:]
	}
	return out.String()
}

// byGrapheme normalizes as the tokenizers library does, which is what a model with
// a tokenizer.json was trained on. The shortest rule that starts a short grapheme
// replaces all of it, and other graphemes go a character at a time.
func (m *charsMap) byGrapheme(text string) string {
	const shortBytes = 5
	var out strings.Builder
	out.Grow(len(text))
	for each := graphemes.FromString(text); each.Next(); {
		grapheme := each.Value()
		if replacement, size := m.match(grapheme, false); size > 0 && len(grapheme) <= shortBytes {
			out.WriteString(replacement)
			continue
		}
		for grapheme != "" {
			_, width := utf8.DecodeRuneInString(grapheme)
			replacement, size := m.match(grapheme[:width], false)
			if size == 0 {
				replacement = grapheme[:width]
			}
			out.WriteString(replacement)
			grapheme = grapheme[width:]
		}
	}
	return out.String()
}
