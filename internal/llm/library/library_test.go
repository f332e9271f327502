package library

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func manifest(layers ...string) string {
	for i := range layers {
		kind, digit, _ := strings.Cut(layers[i], "=")
		layers[i] = fmt.Sprintf(`{"mediaType":"application/vnd.ollama.image.%s","digest":"sha256:%s"}`, kind, strings.Repeat(digit, 64))
	}
	return `{"schemaVersion":2,"layers":[` + strings.Join(layers, ",") + `]}`
}

func blob(digit string) string { return "sha256-" + strings.Repeat(digit, 64) }

func TestOtherProgramsModelsAreFoundByName(t *testing.T) {
	home := t.TempDir()
	for name, value := range map[string]string{"HOME": home, "USERPROFILE": home, "HF_HUB_CACHE": t.TempDir(), "OLLAMA_MODELS": filepath.Join(home, "o")} {
		t.Setenv(name, value)
	}
	const official = "o/manifests/registry.ollama.ai/library/"
	for name, text := range map[string]string{
		"o/blobs/" + blob("1"): "weights", "o/blobs/" + blob("2"): "encoder", "o/blobs/" + blob("3"): "others",
		official + "llama/latest":                   manifest("model=1", "projector=2", "template=9"),
		official + "llama/3b":                       manifest("model=3"),
		official + "unfinished/latest":              manifest("model=9"),
		official + "cloud/latest":                   manifest(),
		"o/manifests/hf.co/o/r/Q8_0":                manifest("model=3", "adapter=2"),
		".lmstudio/models/o/r/m-Q4_K_M.gguf":        "4",
		".lmstudio/models/o/r/mmproj-F16.gguf":      "e",
		".lmstudio/settings.json":                   fmt.Sprintf(`{"downloadsFolder":%q}`, filepath.Join(home, "disk")),
		"disk/o/big/big-Q6_K-00001-of-00002.gguf":   "6",
		"disk/o/big/big-Q6_K-00002-of-00002.gguf":   "66",
		"disk/o/big/big-Q2_K-00001-of-00002.gguf":   "2",
		"disk/o/big/downloading_big-Q8_0.gguf.part": "8",
	} {
		path := filepath.Join(home, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	all, err := List(t.Context())
	var got []string
	for _, m := range all {
		got = append(got, fmt.Sprint(m.Name, " ", m.Store, " ", m.Size))
	}
	want := "hf.co/o/r:Q8_0 ollama 13, llama:3b ollama 6, llama:latest ollama 14, o/big:Q6_K lmstudio 3, o/r:Q4_K_M lmstudio 1"
	if err != nil || strings.Join(got, ", ") != want {
		t.Errorf("listed %q, %v", got, err)
	}
	for name, want := range map[string]string{
		"llama": blob("1"), "Llama:3B": blob("3"), "registry.ollama.ai/library/llama": blob("1"), "hf.co/o/r:Q8_0": blob("3"),
		"o/r": "m-Q4_K_M.gguf", "o/big:q6_k": "big-Q6_K-00001-of-00002.gguf",
		"llama:70b": ".", "o/big": ".", "o/big:Q2_K": ".", "unfinished": ".",
	} {
		if m, _ := Find(t.Context(), name); filepath.Base(m.Path) != want {
			t.Errorf("%s is %q, want %s", name, m.Path, want)
		}
	}
	if m, _ := Find(t.Context(), "llama"); filepath.Base(m.Projector) != blob("2") || m.Adapter != "" {
		t.Errorf("got %+v", m)
	}
}

func FuzzManifestNamesOnlyBlobs(f *testing.F) {
	blobs := f.TempDir()
	if err := os.WriteFile(filepath.Join(blobs, blob("1")), nil, 0o600); err != nil {
		f.Fatal(err)
	}
	f.Add(manifest("model=1"))
	f.Add(`{"layers":[{"mediaType":"application/vnd.ollama.image.model","digest":"sha256:/../.."}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		if m, ok := parseManifest([]byte(text), blobs); ok && m.Path != filepath.Join(blobs, blob("1")) {
			t.Errorf("the model is at %s", m.Path)
		}
	})
}
