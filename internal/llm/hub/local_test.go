package hub

import "testing"

func TestLocalFindsOnlyWhatWasDownloadedAndAsksNobody(t *testing.T) {
	h, c := newFakeHub(t, folderFiles()), newClient(t)
	if s, found := c.Local(t.Context(), "o/r"); found || len(h.heal()) != 0 {
		t.Errorf("an empty cache gave %q, or the hub was asked", s.Path)
	}
	want, err := fetchModel(t.Context(), c, "o/r")
	must(t, err)
	h.heal()
	if s, found := c.Local(t.Context(), "o/r"); !found || s.Path != want || len(h.heal()) != 0 {
		t.Errorf("got %q, want %q and no request", s.Path, want)
	}
}
