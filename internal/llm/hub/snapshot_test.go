package hub

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// fetchInPart leaves a snapshot as another program does. A name that begins with
// "!" is noted as one that the repository lacks.
func (h *fakeHub) fetchInPart(t *testing.T, names string) repoCache {
	t.Helper()
	repo := repoCache{h.cache, "o/r"}
	for name := range strings.FieldsSeq(names) {
		if absent, ok := strings.CutPrefix(name, "!"); ok {
			must(t, replaceWith(repo.path(".no_exist", commit, absent), nil))
		} else {
			must(t, replaceWith(repo.snapshot(commit, name), h.files[name]))
		}
	}
	must(t, replaceWith(repo.path("refs", "main"), []byte(commit)))
	return repo
}

const bareFolder = "config.json tokenizer.json tokenizer_config.json model.safetensors"

func chatFolder() map[string][]byte {
	files := folderFiles()
	files["chat_template.jinja"], files["generation_config.json"] = []byte("{{ messages }}"), []byte(`{"top_k":1}`)
	return files
}

func TestAPartialSnapshotIsCompletedAtItsOwnCommit(t *testing.T) {
	h := newFakeHub(t, chatFolder())
	h.fetchInPart(t, bareFolder)
	h.on("/api/models/o/r/revision", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, `{"sha":"%040d"}`, 1) })
	dir, err := fetchModel(t.Context(), newClient(t), "o/r")
	must(t, err)
	for _, name := range []string{"chat_template.jinja", "generation_config.json"} {
		if got, _ := os.ReadFile(filepath.Join(dir, name)); string(got) != string(h.files[name]) {
			t.Errorf("%s holds %q", name, got)
		}
	}
	if slices.ContainsFunc(h.heal(), func(r request) bool { return strings.HasSuffix(r.path, ".safetensors") }) {
		t.Error("the weights were fetched again")
	}
	if again, err := fetchModel(t.Context(), newClient(t), "o/r"); again != dir || err != nil || len(h.heal()) != 0 {
		t.Errorf("the second start gave %s, %v, or used the network", again, err)
	}
}

func TestTheOnlyCachedTypeDoesNotStandInForTheDefault(t *testing.T) {
	h := newFakeHub(t, map[string][]byte{"m-Q2_K.gguf": []byte("small"), "m-Q4_K_M.gguf": weights})
	h.fetchInPart(t, "m-Q2_K.gguf")
	if path, err := fetchModel(t.Context(), newClient(t), "o/r:Q2_K"); filepath.Base(path) != "m-Q2_K.gguf" || len(h.heal()) != 0 {
		t.Errorf("asking for the cached type gave %s, %v, or used the network", path, err)
	}
	expectWeights(t, newClient(t))
}

func TestWithoutTheHubASnapshotIsUsedOnlyIfItShowsThatItIsEnough(t *testing.T) {
	for _, c := range []struct {
		fetched, name string
		enough        bool
	}{
		{bareFolder, "o/r", false},
		{bareFolder + " generation_config.json", "o/r", false},
		{bareFolder + " chat_template.jinja", "o/r", false},
		{bareFolder + " generation_config.json chat_template.jinja", "o/r", true},
		{bareFolder + " !generation_config.json !chat_template.jinja", "o/r", true},
		{bareFolder + " .gitattributes", "o/r", true},
		{bareFolder + " modules.json", "o/r", true},
		{"m-Q2_K.gguf .gitattributes", "o/r", false},
		{"m-Q2_K.gguf", "o/r:Q2_K", true},
		{"m-Q4_K_M.gguf", "o/r", true},
		{"m-UD-Q4_K_XL.gguf", "o/r:Q4_K_XL", true},
		{"m-MTP-Q8_0.gguf", "o/r:Q8_0", false},
		{"m-MTP-Q8_0.gguf", "o/r:m-MTP-Q8_0.gguf", true},
	} {
		for _, offline := range []string{"1", ""} {
			h := newFakeHub(t, chatFolder())
			t.Setenv("HF_HUB_OFFLINE", offline)
			h.on("/", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) })
			repo := h.fetchInPart(t, c.fetched)
			_, err := fetchModel(t.Context(), newClient(t), c.name)
			if c.enough && err != nil || !c.enough && (!errors.Is(err, ErrNoNetwork) || !strings.Contains(err.Error(), "name "+repo.snapshot(commit, ""))) {
				t.Errorf("%s from %s gave %v", c.name, c.fetched, err)
			}
		}
	}
}

// The cache in testdata/v1 was written by the first release, with copies in place
// of links. That release did not fetch added_tokens.json.
func TestACacheOfVersion1Opens(t *testing.T) {
	h := newFakeHub(t, map[string][]byte{"added_tokens.json": []byte("{  }")})
	must(t, os.CopyFS(h.cache, os.DirFS("testdata/v1")))
	t.Setenv("HF_HUB_OFFLINE", "1")
	c, notices := newClient(t), ""
	c.Notify = func(message string) { notices += message }
	for name, want := range map[string][2]string{"o/r": {"model.safetensors", "weights"}, "o/r:Q8_0": {"", "eight"}} {
		path, err := fetchModel(t.Context(), c, name)
		if got, _ := os.ReadFile(filepath.Join(path, want[0])); string(got) != want[1] {
			t.Errorf("%s gave %q, %v", name, got, err)
		}
	}
	if !strings.Contains(notices, "without added_tokens.json") {
		t.Errorf("the notices are %q", notices)
	}
	if _, err := fetchModel(t.Context(), c, "o/r:Q4_K_M"); !strings.Contains(fmt.Sprint(err), "the cache has only Q8_0") {
		t.Errorf("a type that is listed and not cached gave %v", err)
	}
	t.Setenv("HF_HUB_OFFLINE", "")
	dir, err := fetchModel(t.Context(), newClient(t), "o/r")
	if requests := h.heal(); !hasSize(filepath.Join(dir, "added_tokens.json"), 4) || len(requests) != 1 {
		t.Errorf("with a network it gave %v after %v", err, requests)
	}
}
