package library

import (
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
)

// maxManifestBytes is a thousand times the size of a usual manifest.
const maxManifestBytes = 1 << 20

var blobDigest = regexp.MustCompile(`^sha256[:-]([0-9a-f]{64})$`)

func ollamaDirs() (dirs []string) {
	if dir := os.Getenv("OLLAMA_MODELS"); dir != "" {
		return []string{dir}
	}
	if home, err := os.UserHomeDir(); err == nil {
		dirs = append(dirs, filepath.Join(home, ".ollama", "models"))
	}
	if runtime.GOOS == "linux" { // ollama's installer makes a service with a home of its own
		dirs = append(dirs, "/usr/share/ollama/.ollama/models")
	}
	return dirs
}

// ollamaModels reads manifests/HOST/NAMESPACE/MODEL/TAG, which name files in blobs.
func ollamaModels() (all []Model) {
	for _, dir := range ollamaDirs() {
		manifests := os.DirFS(filepath.Join(dir, "manifests"))
		paths, _ := fs.Glob(manifests, "*/*/*/*") // only the pattern could be wrong
		for _, path := range paths {
			info, err := fs.Stat(manifests, path)
			if err != nil || !info.Mode().IsRegular() || info.Size() > maxManifestBytes {
				continue
			}
			text, _ := fs.ReadFile(manifests, path)
			if m, ok := parseManifest(text, filepath.Join(dir, "blobs")); ok {
				at := strings.LastIndex(path, "/")
				full := path[:at] + ":" + path[at+1:]
				m.Name, m.Modified = shortOllamaName(full), info.ModTime()
				m.Is = func(name string) bool { return strings.EqualFold(shortOllamaName(name), m.Name) }
				all = append(all, m)
			}
		}
	}
	return all
}

// shortOllamaName is a name as `ollama list` shows it.
func shortOllamaName(name string) string {
	name = strings.TrimPrefix(strings.TrimPrefix(name, "registry.ollama.ai/"), "library/")
	if !strings.Contains(name[strings.LastIndex(name, "/")+1:], ":") {
		name += ":latest"
	}
	return name
}

// parseManifest accepts a model that is one GGUF file, and whose files are all there.
// ollama's template, system prompt and parameters are passed over, for those in that file.
func parseManifest(text []byte, blobs string) (m Model, ok bool) {
	var manifest struct {
		Layers []struct{ MediaType, Digest string }
	}
	if json.Unmarshal(text, &manifest) != nil {
		return Model{}, false
	}
	const prefix = "application/vnd.ollama.image."
	files := map[string]*string{prefix + "model": &m.Path, prefix + "projector": &m.Projector, prefix + "adapter": &m.Adapter}
	for _, layer := range manifest.Layers {
		file, wanted := files[layer.MediaType]
		if !wanted {
			continue
		}
		digest := blobDigest.FindStringSubmatch(layer.Digest)
		if digest == nil || *file != "" {
			return Model{}, false
		}
		*file = filepath.Join(blobs, "sha256-"+digest[1])
		info, err := os.Stat(*file)
		if err != nil {
			return Model{}, false
		}
		m.Size += info.Size()
	}
	m.Store = Ollama
	return m, m.Path != ""
}
