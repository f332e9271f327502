package api

import (
	"cmp"
	"context"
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

// lookUp returns the index of the model that was given a name. It only compares, so that
// no request can open a file or start a download of its choosing.
func (s *server) lookUp(name string) (int, error) {
	if name == "" {
		return 0, nil
	}
	for _, name := range []string{name, strings.TrimSuffix(name, ":latest")} { // ollama's clients add that
		if at := slices.IndexFunc(s.Models, func(m Model) bool { return strings.EqualFold(m.ID, name) }); at >= 0 {
			return at, nil
		}
		if at := slices.IndexFunc(s.Models, func(m Model) bool { return m.Alias != "" && m.Alias == name }); at >= 0 {
			return at, nil
		}
	}
	for _, p := range s.patterns {
		if p.MatchString(name) {
			return p.at, nil
		}
	}
	var ids []string
	for _, m := range s.Models {
		ids = append(ids, m.ID)
	}
	return 0, &request.Error{Status: http.StatusNotFound, Code: "model_not_found", Param: "model", Message: fmt.Sprintf(
		"the model %q is not served here: use one of %s, or give the server that name with --model 'NAME=FILE', where a * in NAME stands for any text",
		request.Excerpt(name), strings.Join(ids, ", "))}
}

// find is lookUp for a route. Agents insist on their makers' names, so a server's only
// language model answers to any, unless it is plainly another file's. An embedder never
// does, since its vectors would be stored among another model's.
func (s *server) find(ctx context.Context, name string, want kind) (int, error) {
	at, unknown := s.lookUp(name)
	if unknown == nil || want != generation || strings.HasSuffix(strings.ToLower(name), ".gguf") {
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
