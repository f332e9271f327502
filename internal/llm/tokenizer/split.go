package tokenizer

import "unicode"

// step is one stage of a pre-tokenizer. It rewrites a part of the text, or cuts it at a pattern.
type step struct {
	rewrite   func(string) string
	onlyFirst bool // rewrite only the part that starts the text

	pattern  pattern
	behavior behavior
	invert   bool // the gaps count as the matches
}

// behavior is what becomes of a pattern's matches.
type behavior int

const (
	isolated behavior = iota
	removed
	mergedWithPrevious
	mergedWithNext
	contiguous
)

// joins reports whether two neighbouring spans stay together, given which of them are matches.
func (b behavior) joins(left, right bool) bool {
	switch b {
	case mergedWithPrevious:
		return !left && right
	case mergedWithNext:
		return left && !right
	case contiguous:
		return left == right
	default:
		return false
	}
}

var (
	dropSpaces         = step{pattern: pattern{class: unicode.IsSpace}, behavior: removed}
	isolatePunctuation = step{pattern: pattern{class: isPunctuation}}
	cutBeforeSpaces    = step{pattern: pattern{class: func(r rune) bool { return r == ' ' || r == '▁' }}, behavior: mergedWithNext}
)

// isPunctuation counts ASCII's symbols too, as BERT does.
func isPunctuation(r rune) bool {
	return unicode.IsPunct(r) || r <= unicode.MaxASCII && unicode.IsSymbol(r)
}

// split passes text through the steps from level on, and encodes the words that come out.
func (e *encoder) split(level int, text string) {
	if text == "" {
		return
	}
	if level == len(e.scheme.steps) {
		e.word(text)
		return
	}
	st := &e.scheme.steps[level]
	if st.rewrite != nil {
		if e.atStart || !st.onlyFirst {
			text = st.rewrite(text)
		}
		e.split(level+1, text)
		return
	}
	start, end, lastMatched := 0, 0, false
	finishPart := func() {
		if !lastMatched || st.behavior != removed {
			e.split(level+1, text[start:end])
		}
		start, e.atStart = end, false
	}
	st.pattern.spans(text, &e.runes[level], func(spanEnd int, matched bool) {
		matched = matched != st.invert
		if end > 0 && !st.behavior.joins(lastMatched, matched) {
			finishPart()
		}
		end, lastMatched = spanEnd, matched
	})
	finishPart()
}
