// Package suggest finds the name that a person probably meant.
package suggest

import (
	"fmt"
	"slices"
	"strings"
)

// maxWord bounds the quadratic comparison; no real name is this long.
const maxWord = 256

// Nearest returns the choice that is fewest edits from word, ignoring letter
// case, and whether it is close enough to be a plausible slip.
func Nearest(word string, choices []string) (string, bool) {
	if len(word) > maxWord {
		return "", false
	}
	word = strings.ToLower(word)
	best, fewest := "", max(2, len(word)/3)+1
	for _, choice := range choices {
		if len(choice) > maxWord {
			continue
		}
		if d := distance(word, strings.ToLower(choice)); d < fewest && d < max(len(word), len(choice)) {
			best, fewest = choice, d
		}
	}
	return best, best != ""
}

// Hint is the end of an error about an unknown word: the nearest choice if
// there is one, else a list of them.
func Hint(word string, choices []string) string {
	const maxListed = 60
	choices = slices.Compact(slices.Sorted(slices.Values(choices)))
	if near, ok := Nearest(word, choices); ok {
		return fmt.Sprintf("did you mean %q?", near)
	}
	switch {
	case len(choices) == 0:
		return "there are none"
	case len(choices) > maxListed:
		choices = append(choices[:maxListed], "...")
	}
	return "use one of " + strings.Join(choices, ", ")
}

// distance is the Levenshtein distance between a and b, in bytes.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			replace := diagonal
			if a[i] != b[j] {
				replace++
			}
			diagonal = row[j+1]
			row[j+1] = min(replace, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
