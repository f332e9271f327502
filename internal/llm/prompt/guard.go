package prompt

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// guard tracks message text through a template. Looking for control tokens in
// each message would not do, since templates cut and join messages, and so can
// assemble one. Instead every character that could begin or end a control token
// is swapped for a private-use one while the template runs.
type guard struct {
	Edges []rune
	// Tags, such as <tool_response>, stay as they are because the template looks for them.
	Tags []string
}

const firstPrivateRune = 0xF0000

var tagPattern = regexp.MustCompile(`</?[\w:]+>|\[/?[A-Za-z_]{2,}\]`)

func newGuard(source string, controls []string) guard {
	var g guard
	for _, control := range controls {
		first, _ := utf8.DecodeRuneInString(control)
		last, _ := utf8.DecodeLastRuneInString(control)
		g.Edges = append(g.Edges, first, last)
	}
	slices.Sort(g.Edges)
	g.Edges = slices.Compact(g.Edges)

	tags := tagPattern.FindAllString(source, -1)
	slices.Sort(tags)
	g.Tags = slices.DeleteFunc(slices.Compact(tags), func(tag string) bool {
		return slices.ContainsFunc(controls, func(control string) bool {
			return strings.Contains(control, tag) || strings.Contains(tag, control)
		})
	})
	return g
}

// with also guards a text that need not be a control token.
func (g guard) with(marker string) guard {
	more := newGuard("", []string{marker})
	g.Edges = slices.Compact(slices.Sorted(slices.Values(slices.Concat(g.Edges, more.Edges))))
	g.Tags = slices.DeleteFunc(slices.Clone(g.Tags), func(tag string) bool { return strings.Contains(marker, tag) })
	return g
}

// mask swaps characters of a user's text for their stand-ins.
type mask func(string) string

func unmasked(text string) string { return text }

type masks struct {
	// text also hides the tags that close reasoning, because a template drops whatever comes before one.
	text, keepingTags mask
	originals         map[rune]rune // by stand-in
}

// masks picks stand-ins that are not characters of any of the texts.
func (g guard) masks(texts func(yield func(string))) (masks, error) {
	taken := map[rune]bool{}
	texts(func(text string) {
		for _, r := range text {
			if r >= firstPrivateRune {
				taken[r] = true
			}
		}
	})
	originals, next := map[rune]rune{}, rune(firstPrivateRune)
	standIn := func(original rune) string {
		for taken[next] || originals[next] != 0 {
			next++
		}
		originals[next] = original
		return string(next)
	}
	var swaps, hidden []string
	for _, tag := range g.Tags {
		swaps = append(swaps, tag, tag)
		if thinkClose.MatchString(tag) {
			hidden = append(hidden, tag, standIn(rune(tag[0]))+tag[1:])
		}
	}
	for _, edge := range g.Edges {
		swaps = append(swaps, string(edge), standIn(edge))
	}
	if next > unicode.MaxRune {
		return masks{}, errors.New("the chat uses nearly every private-use character: remove some")
	}
	return masks{g.replacer(append(hidden, swaps...)), g.replacer(swaps), originals}, nil
}

// replacer spares a copy of the many texts that have nothing to swap.
func (g guard) replacer(swaps []string) mask {
	replacer, starts := strings.NewReplacer(swaps...), "<["+string(g.Edges)
	return func(text string) string {
		if !strings.ContainsAny(text, starts) {
			return text
		}
		return replacer.Replace(text)
	}
}

// undo puts the original characters back, and returns their offsets.
func (m masks) undo(masked string) (string, []int) {
	var text strings.Builder
	text.Grow(len(masked))
	var offsets []int
	done := 0
	for i, r := range masked {
		if r < firstPrivateRune {
			continue
		}
		if original, ok := m.originals[r]; ok {
			text.WriteString(masked[done:i])
			offsets = append(offsets, text.Len())
			text.WriteRune(original)
			done = i + utf8.RuneLen(r)
		}
	}
	text.WriteString(masked[done:])
	return text.String(), offsets
}
