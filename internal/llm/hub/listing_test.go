package hub

import (
	"net/http"
	"strings"
	"testing"
)

func TestAMirrorThatListsOnlyBranchesServesTheLatestCommitAndNoOther(t *testing.T) {
	h := newFakeHub(t, map[string][]byte{"a.json": {1}, "b.json": {2}, "c.json": {3}})
	h.intercept = func(w http.ResponseWriter, r *http.Request) bool {
		if strings.HasSuffix(r.URL.Path, "/tree/main") {
			h.servePage(w, r)
		} else if strings.Contains(r.URL.Path, "/tree/") {
			http.NotFound(w, r)
		}
		return strings.Contains(r.URL.Path, "/tree/")
	}
	c, err := FromEnv()
	if err != nil {
		t.Fatal(err)
	}
	if l, err := c.list(t.Context(), "o/r", commit); err != nil || l.Commit != commit || len(l.Files) != 3 {
		t.Errorf("got %+v and the error %v", l, err)
	}
	if l, err := c.list(t.Context(), "o/r", strings.Repeat("a", 40)); err == nil {
		t.Errorf("an older commit got the branch's files %+v", l)
	}
}
