package hub

import "testing"

func TestLocalFindsOnlyWhatWasDownloadedAndAsksNobody(t *testing.T) {
	h, c := newFakeHub(t, folderFiles()), newClient(t)
	if path, found := c.Local(t.Context(), "o/r"); found || len(h.heal()) != 0 {
		t.Errorf("an empty cache gave %q, or the hub was asked", path)
	}
	want, err := fetchModel(t.Context(), c, "o/r")
	must(t, err)
	h.heal()
	if path, found := c.Local(t.Context(), "o/r"); !found || path != want || len(h.heal()) != 0 {
		t.Errorf("got %q, want %q and no request", path, want)
	}
}
