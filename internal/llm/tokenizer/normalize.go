package tokenizer

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// normalizer rewrites a text before it is cut into words.
type normalizer func(string) string

func (s *scheme) normalize(text string) string {
	for _, n := range s.normalizers {
		if text != "" {
			text = n(text)
		}
	}
	return text
}

// inWindows applies a normalizer that looks at one character and its marks at a time.
// A long text is measured first, so that it is copied once at most.
func inWindows(n normalizer) normalizer {
	return func(text string) string {
		if len(text) <= window {
			return n(text)
		}
		size, changed := 0, false
		eachWindow(text, func(part string) {
			normal := n(part)
			size, changed = size+len(normal), changed || normal != part
		})
		if !changed {
			return text
		}
		var out strings.Builder
		out.Grow(size)
		eachWindow(text, func(part string) { out.WriteString(n(part)) })
		return out.String()
	}
}

// eachWindow cuts text before characters that do not combine with what precedes them.
func eachWindow(text string, yield func(string)) {
	for len(text) > window {
		end := runeStart(text, window)
		for end > window-overlap && !standsAlone(text[end:]) {
			end = runeStart(text, end-1)
		}
		yield(text[:end])
		text = text[end:]
	}
	yield(text)
}

func standsAlone(text string) bool {
	r, _ := utf8.DecodeRuneInString(text)
	return r != '\n' && !unicode.In(r, unicode.M, unicode.Cf, unicode.Sk) && norm.NFKC.PropertiesString(text).BoundaryBefore()
}

func lowercase(text string) string {
	// The one letter whose lower case is two characters.
	return strings.ToLower(strings.ReplaceAll(text, "İ", "i\u0307"))
}

func without(table *unicode.RangeTable, text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.Is(table, r) {
			return -1
		}
		return r
	}, text)
}

// replacing puts content in the place of each match.
func replacing(p pattern, content string) normalizer {
	return func(text string) string {
		var out strings.Builder
		out.Grow(len(text))
		done := 0
		p.spans(text, new([]rune), func(end int, matched bool) {
			if matched {
				out.WriteString(content)
			} else {
				out.WriteString(text[done:end])
			}
			done = end
		})
		return out.String()
	}
}

// bertNormalizer is BERT's preparation of a text.
type bertNormalizer struct {
	clean, spaceIdeographs, stripAccents, lowercase bool
}

// ideographs are the blocks in which BERT takes each character for a word.
var ideographs = &unicode.RangeTable{
	R16: []unicode.Range16{{Lo: 0x3400, Hi: 0x4DBF, Stride: 1}, {Lo: 0x4E00, Hi: 0x9FFF, Stride: 1}, {Lo: 0xF900, Hi: 0xFAFF, Stride: 1}},
	R32: []unicode.Range32{
		{Lo: 0x20000, Hi: 0x2A6DF, Stride: 1}, {Lo: 0x2A700, Hi: 0x2B81F, Stride: 1},
		{Lo: 0x2B920, Hi: 0x2CEAF, Stride: 1}, {Lo: 0x2F800, Hi: 0x2FA1F, Stride: 1},
	},
}

func (b bertNormalizer) normalize(text string) string {
	var out strings.Builder
	out.Grow(len(text))
	for _, r := range text {
		switch {
		case b.clean && (r == '\t' || r == '\n' || r == '\r' || unicode.Is(unicode.Z, r)):
			out.WriteByte(' ')
		case b.clean && (r == utf8.RuneError || unicode.In(r, unicode.Cc, unicode.Cf, unicode.Co)):
		case b.spaceIdeographs && unicode.Is(ideographs, r):
			out.WriteString(" " + string(r) + " ")
		default:
			out.WriteRune(r)
		}
	}
	text = out.String()
	if b.stripAccents {
		text = without(unicode.Mn, norm.NFD.String(text))
	}
	if b.lowercase {
		text = lowercase(text)
	}
	return text
}
