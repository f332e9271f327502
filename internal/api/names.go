package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/weft/weft/internal/api/request"
)

// pattern is a name with stars, and the index of the model that answers to it.
type pattern struct {
	*regexp.Regexp
	letters int
	at      int
}

// patternsOf puts the most exact first, so that claude-haiku-* comes before claude-*.
func patternsOf(models []Model) (patterns []pattern) {
	for at, m := range models {
		for _, text := range m.Patterns {
			expression := strings.ReplaceAll(regexp.QuoteMeta(strings.ToValidUTF8(text, "?")), `\*`, ".*")
			patterns = append(patterns, pattern{regexp.MustCompile("(?is)^" + expression + "$"), len(text) - strings.Count(text, "*"), at})
		}
	}
	slices.SortStableFunc(patterns, func(a, b pattern) int { return cmp.Compare(b.letters, a.letters) })
	return patterns
}

// named returns the index of the model that has a name, or -1. That model may be withdrawn.
func (s *server) named(name string) int {
	for _, name := range []string{name, strings.TrimSuffix(name, ":latest")} { // ollama's clients add that
		if at := slices.IndexFunc(s.Models, func(m Model) bool { return strings.EqualFold(m.ID, name) }); at >= 0 {
			return at
		}
		if at := slices.IndexFunc(s.Models, func(m Model) bool { return m.Alias != "" && m.Alias == name }); at >= 0 {
			return at
		}
	}
	s.rescan(rescanAfter)
	entries := s.entries()
	hasID := func(e entry) bool {
		return strings.EqualFold(e.ID, strings.TrimSuffix(name, ":latest")) || strings.EqualFold(e.ID, name)
	}
	is := func(e entry) bool { return e.Is != nil && e.Is(name) }
	for _, withdrawn := range []bool{false, true} {
		for _, matches := range []func(entry) bool{hasID, is} {
			if at := slices.IndexFunc(entries, func(e entry) bool { return e.withdrawn == withdrawn && matches(e) }); at >= 0 {
				return at
			}
		}
	}
	return -1
}

// errRemoved is for a model that was offered once. No other answers in its place.
var errRemoved = &request.Error{Status: http.StatusNotFound, Code: "model_not_found", Param: "model",
	Message: "the model has been removed from the server's machine: `coordinator pull` gets it back, and /v1/models lists the others"}

// lookUp returns the index of the model that was given a name. It only compares, so that
// no request can open a file or start a download of its choosing.
func (s *server) lookUp(name string) (int, error) {
	if name == "" {
		return 0, nil
	}
	if at := s.named(name); at >= 0 && s.model(at).withdrawn {
		return 0, errRemoved
	} else if at >= 0 {
		return at, nil
	}
	for _, p := range s.patterns {
		if p.MatchString(name) {
			return p.at, nil
		}
	}
	var ids []string
	for _, at := range s.offered() {
		ids = append(ids, s.model(at).ID)
	}
	return 0, &request.Error{Status: http.StatusNotFound, Code: "model_not_found", Param: "model", Message: fmt.Sprintf(
		"the model %q is not served here: use one of %s, or give the server that name with --model 'NAME=FILE', where a * in NAME stands for any text",
		request.Excerpt(name), strings.Join(ids, ", "))}
}

// find is lookUp for a route. Agents insist on their makers' names, so a server's only
// language model answers to any, unless it is plainly another file's. An embedder never
// does, since its vectors would be stored among another model's. Discovered models do not count
// here, so that a download never changes which model an agent gets.
func (s *server) find(ctx context.Context, name string, want kind) (int, error) {
	at, unknown := s.lookUp(name)
	if unknown == nil || errors.Is(unknown, errRemoved) || want != generation || strings.HasSuffix(strings.ToLower(name), ".gguf") {
		return at, unknown
	}
	var candidates []int
	for at := range s.Models {
		// One that cannot be read yet may be a language model.
		if f, err := s.factsOf(ctx, at); err != nil || f.kind == generation {
			candidates = append(candidates, at)
		}
	}
	if len(candidates) != 1 {
		return 0, unknown
	}
	return candidates[0], nil
}
