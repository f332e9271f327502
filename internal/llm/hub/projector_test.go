package hub

import (
	"os"
	"path/filepath"
	"testing"
)

func TestTheProjectorIsFetchedOnlyWhenItIsAskedFor(t *testing.T) {
	newFakeHub(t, map[string][]byte{"Q8_0/m-Q8_0.gguf": weights, "mmproj-F16.gguf": []byte("half"), "mmproj-F32.gguf": []byte("whole")})
	c := newClient(t)
	path, err := fetchModel(t.Context(), c, "o/r")
	must(t, err)
	projectors := filepath.Join(filepath.Dir(path), "..", "mmproj-*")
	if found, _ := filepath.Glob(projectors); len(found) > 0 {
		t.Fatalf("a text model came with %v", found)
	}
	m, err := c.Resolve(t.Context(), "o/r")
	must(t, err)
	if m.AddProjector(); m.LacksWeights() {
		t.Error("a cached model could not start without its projector")
	}
	_, err = c.Download(t.Context(), m, nil)
	must(t, err)
	found, _ := filepath.Glob(projectors)
	if len(found) != 1 {
		t.Fatalf("got %v", found)
	}
	if got, err := os.ReadFile(found[0]); string(got) != "half" {
		t.Errorf("got %q and the error %v", got, err)
	}
}

func TestAFolderComesWithoutTheProjectorsOfItsGGUFFiles(t *testing.T) {
	files := folderFiles()
	files["mmproj-F16.gguf"] = []byte("half")
	newFakeHub(t, files)
	m, err := newClient(t).Resolve(t.Context(), "o/r")
	must(t, err)
	if m.AddProjector(); hasFile(m.Files, "mmproj-F16.gguf") {
		t.Errorf("got %v", m.Files)
	}
}
