package tokenizer

import (
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
)

// pattern is a regular expression, or else a class of single characters.
type pattern struct {
	re    *regexp2.Regexp
	class func(rune) bool

	keepsMatches bool // its user drops the gaps
}

// foreignPatternTimeout stops a model's own pattern from backtracking for ever.
const foreignPatternTimeout = 2 * time.Second

// compilePattern reads a regular expression in Oniguruma's syntax, which tokenizer.json uses.
func compilePattern(source string) (pattern, error) {
	translated, err := translateClasses(source)
	var re *regexp2.Regexp
	if err == nil {
		re, err = regexp2.Compile(translated, regexp2.Multiline)
	}
	if err != nil {
		return pattern{}, fmt.Errorf("unsupported pattern %q (%w): use a GGUF file of the model", source, err)
	}
	if !isKnownPattern(source) {
		re.MatchTimeout = foreignPatternTimeout
	}
	return pattern{re: re}, nil
}

// translateClasses rewrites the character classes that regexp2 would read with
// another meaning: [a[b]] is a union, and [a&&[^b]] a difference.
func translateClasses(source string) (string, error) {
	var out strings.Builder
	var closers []string // what each open class ends with
	for rest := source; rest != ""; {
		read, write, inClass := 1, rest[:1], len(closers) > 0
		switch {
		case strings.HasPrefix(rest, `\h`), inClass && (strings.HasPrefix(rest, "[^") || strings.HasPrefix(rest, "[:")):
			return "", fmt.Errorf("%s is not supported there", rest[:2])
		case rest[0] == '\\' && len(rest) > 1:
			read, write = 2, rest[:2]
		case inClass && strings.HasPrefix(rest, "&&"):
			if !strings.HasPrefix(rest, "&&[^") {
				return "", fmt.Errorf("%s is supported only before a negated class", rest[:2])
			}
			read, write, closers = len("&&[^"), "-[", append(closers, "]")
		case inClass && rest[0] == '[':
			write, closers = "", append(closers, "")
		case rest[0] == '[':
			closers = append(closers, "]")
		case inClass && rest[0] == ']':
			write, closers = closers[len(closers)-1], closers[:len(closers)-1]
		}
		out.WriteString(write)
		rest = rest[read:]
	}
	return out.String(), nil
}

// spans yields the end of every match and of every gap between matches, in order.
// Together they are text's own bytes, also where those are not UTF-8. runes is scratch space.
func (p *pattern) spans(text string, runes *[]rune, yield func(end int, matched bool)) {
	if p.re == nil {
		p.classSpans(text, yield)
		return
	}
	// A span that is longer than a window is carried into the next one.
	carried, carriedMatch := false, false
	for done := 0; done < len(text); {
		start, end, limit := done, len(text), len(text)
		if end-start > window {
			end = runeStart(text, start+window)
			limit = runeStart(text, end-overlap)
		}
		p.windowSpans(text[start:end], runes, func(spanEnd int, matched bool) bool {
			if carried && carriedMatch != matched {
				yield(start, carriedMatch)
			}
			carried = false
			switch {
			case start+spanEnd <= limit:
				done = start + spanEnd
				yield(done, matched)
				return true
			case done == start:
				done, carried, carriedMatch = limit, true, matched
			}
			return false
		})
	}
}

func (p *pattern) classSpans(text string, yield func(end int, matched bool)) {
	done := 0
	for i, r := range text {
		if !p.class(r) {
			continue
		}
		if i > done {
			yield(i, false)
		}
		_, size := utf8.DecodeRuneInString(text[i:])
		done = i + size
		yield(done, true)
	}
	if done < len(text) {
		yield(len(text), false)
	}
}

// windowSpans yields the spans of a short text until yield returns false.
func (p *pattern) windowSpans(text string, runes *[]rune, yield func(end int, matched bool) bool) {
	*runes = (*runes)[:0]
	for _, r := range text {
		*runes = append(*runes, r)
	}
	runesDone, bytesDone, more := 0, 0, true
	spanTo := func(runeIndex int, matched bool) {
		if !more || runeIndex <= runesDone {
			return
		}
		for ; runesDone < runeIndex; runesDone++ {
			_, size := utf8.DecodeRuneInString(text[bytesDone:])
			bytesDone += size
		}
		more = yield(bytesDone, matched)
	}
	err := p.re.FindRunesMatches(*runes, 0, func(m regexp2.MatchView) bool {
		start, length, _ := m.GroupRange(0)
		spanTo(start, false)
		spanTo(start+length, true)
		return more
	})
	// After a timeout the rest is one span of the kind that is kept, so no text is lost.
	spanTo(len(*runes), err != nil && p.keepsMatches)
}
