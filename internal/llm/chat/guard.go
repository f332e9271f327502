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
	Edges []rune
	// Tags, such as </think>, stay as they are because the template looks for them.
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

// masker returns what masks users' texts, and what each stand-in stands for.
// No stand-in is a character of texts.
func (g guard) masker(texts []string) (*strings.Replacer, map[rune]rune, error) {
	taken := map[rune]bool{}
	for _, text := range texts {
		for _, r := range text {
			if r >= firstPrivateRune {
				taken[r] = true
			}
		}
	}
	var swaps []string
	for _, tag := range g.Tags {
		swaps = append(swaps, tag, tag)
	}
	originals := map[rune]rune{}
	standIn := rune(firstPrivateRune)
	for _, edge := range g.Edges {
		for taken[standIn] || originals[standIn] != 0 {
			standIn++
		}
		if standIn > unicode.MaxRune {
			return nil, nil, errors.New("the chat uses nearly every private-use character: remove some")
		}
		originals[standIn] = edge
		swaps = append(swaps, string(edge), string(standIn))
	}
	return strings.NewReplacer(swaps...), originals, nil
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
