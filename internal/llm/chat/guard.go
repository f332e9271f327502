package chat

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
	edges []rune
	// tags, such as </think>, stay as they are because the template looks for them.
	tags   []string
	source string
}

const firstPrivateRune = 0xF0000

var tagPattern = regexp.MustCompile(`</?[\w:]+>|\[/?[A-Za-z_]{2,}\]`)

func newGuard(source string, controls []string) guard {
	g := guard{source: source}
	for _, control := range controls {
		first, _ := utf8.DecodeRuneInString(control)
		last, _ := utf8.DecodeLastRuneInString(control)
		g.edges = append(g.edges, first, last)
	}
	slices.Sort(g.edges)
	g.edges = slices.Compact(g.edges)

	tags := tagPattern.FindAllString(source, -1)
	slices.Sort(tags)
	g.tags = slices.DeleteFunc(slices.Compact(tags), func(tag string) bool {
		return slices.ContainsFunc(controls, func(control string) bool {
			return strings.Contains(control, tag) || strings.Contains(tag, control)
		})
	})
	return g
}

// mask returns the messages to render, and what each stand-in stands for.
func (g guard) mask(messages []Message) ([]Message, map[rune]rune, error) {
	taken := map[rune]bool{}
	for _, m := range append([]Message{{Content: g.source}}, messages...) {
		for _, r := range m.Content {
			if r >= firstPrivateRune {
				taken[r] = true
			}
		}
	}
	var swaps []string
	for _, tag := range g.tags {
		swaps = append(swaps, tag, tag)
	}
	originals := map[rune]rune{}
	standIn := rune(firstPrivateRune)
	for _, edge := range g.edges {
		for taken[standIn] || originals[standIn] != 0 {
			standIn++
		}
		if standIn > unicode.MaxRune {
			return nil, nil, errors.New("the chat uses nearly every private-use character: remove some")
		}
		originals[standIn] = edge
		swaps = append(swaps, string(edge), string(standIn))
	}
	swap := strings.NewReplacer(swaps...)
	masked := slices.Clone(messages)
	for i := range masked {
		masked[i].Content = swap.Replace(masked[i].Content)
	}
	return masked, originals, nil
}

// unmask puts the original characters back, and returns their offsets.
func unmask(masked string, originals map[rune]rune) (string, []int) {
	var text strings.Builder
	var offsets []int
	done := 0
	for i, r := range masked {
		if original, ok := originals[r]; ok {
			text.WriteString(masked[done:i])
			offsets = append(offsets, text.Len())
			text.WriteRune(original)
			done = i + utf8.RuneLen(r)
		}
	}
	text.WriteString(masked[done:])
	return text.String(), offsets
}
