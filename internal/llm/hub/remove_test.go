package hub

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gofrs/flock"
)

func listedNames(t *testing.T, c *Client) string {
	var names []string
	for _, s := range c.List(t.Context()) {
		names = append(names, s.Name)
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

func pull(t *testing.T, c *Client, name string) *Model {
	t.Helper()
	m, err := c.Latest(t.Context(), name)
	must(t, err)
	m.AddProjector()
	_, err = c.Download(t.Context(), m, nil)
	must(t, err)
	return m
}

func expectFreed(t *testing.T, c *Client, name string, want int) {
	t.Helper()
	if freed, err := c.Remove(t.Context(), name); err != nil || freed != int64(want) {
		t.Errorf("removing %s freed %d bytes, want %d: %v", name, freed, want, err)
	}
}

func TestRemoveTakesOneTypeAndLeavesWhatAnotherNeeds(t *testing.T) {
	h := newFakeHub(t, map[string][]byte{"m-Q4_K_M.gguf": []byte("four"), "Q8_0/m-Q8_0.gguf": []byte("eight"), "mmproj-F16.gguf": []byte("encoder")})
	c := newClient(t)
	pull(t, c, "o/r:Q8_0")
	if _, err := c.Remove(t.Context(), "o/r"); !errors.Is(err, ErrNotCached) || !strings.Contains(err.Error(), "only Q8_0") {
		t.Errorf("the bare name is another type's, but gave %v", err)
	}
	pull(t, c, "o/r")
	if got := listedNames(t, c); got != "o/r:Q4_K_M o/r:Q8_0" {
		t.Errorf("listed %s", got)
	}
	expectFreed(t, c, "o/r", len("four"))
	if s, found := c.Local(t.Context(), "o/r:Q8_0"); !found || s.Size != int64(len("eightencoder")) || listedNames(t, c) != "o/r:Q8_0" {
		t.Errorf("the other type is now %+v", s)
	}
	expectFreed(t, c, "o/r:q8_0", len("eightencoder"))
	if _, err := os.Stat(filepath.Join(h.cache, "models--o--r")); err == nil {
		t.Error("the repository's folder is left")
	}
}

func TestRemoveLeavesAnotherProgramItsFiles(t *testing.T) {
	h, c := newFakeHub(t, folderFiles()), newClient(t)
	m := pull(t, c, "o/r")
	whole, _ := findFile(m.Files, wholeWeights)
	if _, err := os.Readlink(m.repo.snapshot(commit, wholeWeights)); err != nil {
		t.Skip("without links, snapshots share no blobs")
	}
	pinned := strings.Repeat("b", 40)
	must(t, m.repo.link(pinned, whole))
	must(t, replaceWith(m.repo.snapshot(commit, "pytorch_model.bin"), []byte("no")))
	expectFreed(t, c, "o/r", 0)
	if !hasSize(m.repo.snapshot(pinned, wholeWeights), whole.Size) || listedNames(t, c) != "" {
		t.Errorf("the other snapshot is broken, or the cache still lists %q", listedNames(t, c))
	}
	for _, name := range []string{"pytorch_model.bin", "config.json", "tokenizer.json"} {
		if !hasSize(m.repo.snapshot(commit, name), int64(len(h.files[name]))) {
			t.Errorf("%s is gone", name)
		}
	}
}

func TestRemoveFollowsNoLinkOutOfTheCache(t *testing.T) {
	newFakeHub(t, map[string][]byte{"m-Q8_0.gguf": weights})
	c := newClient(t)
	outside, link := filepath.Join(t.TempDir(), "blobs", "theirs"), pull(t, c, "o/r").path()
	must(t, errors.Join(replaceWith(outside, weights), os.Remove(link)))
	if err := os.Symlink(outside, link); err != nil {
		t.Skip("this system has no links")
	}
	if expectFreed(t, c, "o/r", 0); !hasSize(outside, int64(len(weights))) {
		t.Error("the link's target is gone")
	}
}

func TestRemoveTakesAnUnfinishedDownloadOnceItHasStopped(t *testing.T) {
	newFakeHub(t, map[string][]byte{"m-Q8_0.gguf": weights})
	c := newClient(t)
	m, err := c.Latest(t.Context(), "o/r")
	must(t, err)
	must(t, errors.Join(replaceWith(m.repo.blob(m.Files[0])+incomplete, weights[:10]), replaceWith(m.repo.lock(m.Files[0]), nil)))
	lock := flock.New(m.repo.lock(m.Files[0]))
	must(t, lock.Lock())
	if _, err := c.Remove(t.Context(), "o/r"); err == nil || !strings.Contains(err.Error(), "being downloaded") {
		t.Errorf("got %v", err)
	}
	must(t, lock.Close())
	expectFreed(t, c, "o/r", 10)
}

func TestRemoveRefusesWhileTheProjectorIsBeingDownloaded(t *testing.T) {
	newFakeHub(t, map[string][]byte{"m-Q8_0.gguf": weights, "mmproj-F16.gguf": []byte("encoder")})
	c := newClient(t)
	m := pull(t, c, "o/r")
	lock := flock.New(m.repo.lock(m.Files[1]))
	must(t, lock.Lock())
	defer lock.Close()
	if _, err := c.Remove(t.Context(), "o/r"); err == nil || !strings.Contains(err.Error(), "being downloaded") || !m.canRun() {
		t.Errorf("got %v, and the cache lists %q", err, listedNames(t, c))
	}
}

func TestRemoveKeepsTheLayoutAroundAnotherTypesUnfinishedDownload(t *testing.T) {
	newFakeHub(t, map[string][]byte{"m-Q4_K_M.gguf": []byte("four"), "m-Q8_0.gguf": weights})
	c := newClient(t)
	pull(t, c, "o/r:Q4_K_M")
	other, err := c.Latest(t.Context(), "o/r:Q8_0")
	must(t, err)
	must(t, replaceWith(other.repo.blob(other.Files[0])+incomplete, weights[:10]))
	expectFreed(t, c, "o/r:Q4_K_M", len("four"))
	if _, err := os.Stat(other.repo.path("snapshots")); err != nil {
		t.Error(err)
	}
	expectFreed(t, c, "o/r:Q8_0", 10)
	if _, err := os.Stat(other.repo.path()); err == nil {
		t.Error("the repository's folder is left")
	}
}

func TestLatestUpdatesAModelAndRemoveTakesBothVersions(t *testing.T) {
	h := newFakeHub(t, map[string][]byte{"m-Q8_0.gguf": weights})
	c, older := newClient(t), strings.Repeat("c", 40)
	repo, f := repoCache{h.cache, "o/r"}, File{Name: "m-Q8_0.gguf", Size: 3, Digest: sha256Of([]byte("old"))}
	must(t, errors.Join(replaceWith(repo.blob(f), []byte("old")), repo.link(older, f), repo.saveAsMain(listing{older, []File{f}})))
	if m := pull(t, c, "o/r"); m.MissingBytes() != int64(len(weights)) {
		t.Errorf("the update had %d bytes", m.MissingBytes())
	}
	h.on("/", func(http.ResponseWriter, *http.Request) { t.Error("the hub was asked") })
	if expectWeights(t, c); listedNames(t, c) != "o/r:Q8_0" {
		t.Errorf("listed %s", listedNames(t, c))
	}
	expectFreed(t, c, "o/r", len(weights)+len("old"))
}
