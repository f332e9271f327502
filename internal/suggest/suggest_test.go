package suggest

import (
	"strings"
	"testing"
)

func TestHintNamesTheNearestChoiceOrListsThemAll(t *testing.T) {
	choices := []string{"threads", "cache-dir", "join", "x", "join"}
	const all = "use one of cache-dir, join, threads, x"
	for word, want := range map[string]string{
		"treads":                  `did you mean "threads"?`,
		"CACHE_DIR":               `did you mean "cache-dir"?`,
		"jion":                    `did you mean "join"?`,
		"y":                       all,
		"colour":                  all,
		strings.Repeat("x", 1000): all,
	} {
		if got := Hint(word, choices); got != want {
			t.Errorf("Hint(%q) = %q, want %q", word, got, want)
		}
	}
}
