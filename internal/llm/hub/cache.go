package hub

import (
	"crypto/rand"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// repoCache is one repository's part of the cache.
type repoCache struct{ root, name string }

func (r repoCache) folderName() string { return "models--" + strings.ReplaceAll(r.name, "/", "--") }

func (r repoCache) path(parts ...string) string {
	return filepath.Join(append([]string{r.root, r.folderName()}, parts...)...)
}

func (r repoCache) blob(f File) string { return r.path("blobs", f.Digest) }

func (r repoCache) lock(f File) string {
	return filepath.Join(r.root, ".locks", r.folderName(), f.Digest+".lock")
}

func (r repoCache) snapshot(commit, name string) string { return r.path("snapshots", commit, name) }

// listingDir is weft's one addition to the layout. It tells what a repository
// has, where a snapshot tells only what has been fetched.
const listingDir = ".weft-v1"

// listings returns what the cache knows of the repository, the main branch's
// latest commit first.
func (r repoCache) listings() []listing {
	ref, _ := os.ReadFile(r.path("refs", "main"))
	main := strings.TrimSpace(string(ref))
	var found []listing
	saved, _ := os.ReadDir(r.path(listingDir))
	for _, entry := range saved {
		var l listing
		text, _ := os.ReadFile(r.path(listingDir, entry.Name()))
		if json.Unmarshal(text, &l) != nil || !l.isValid() {
			continue
		}
		if found = append(found, l); l.Commit == main {
			found[0], found[len(found)-1] = l, found[0]
		}
	}
	if digestPattern.MatchString(main) && (len(found) == 0 || found[0].Commit != main) {
		found = slices.Insert(found, 0, r.listSnapshot(main))
	}
	return found
}

func (l listing) isValid() bool {
	return digestPattern.MatchString(l.Commit) && !slices.ContainsFunc(l.Files, func(f File) bool { return !f.isSafe() })
}

// listSnapshot lists a snapshot that another program made.
func (r repoCache) listSnapshot(commit string) listing {
	l := listing{Commit: commit}
	snapshot := os.DirFS(r.snapshot(commit, ""))
	_ = fs.WalkDir(snapshot, ".", func(name string, _ fs.DirEntry, _ error) error {
		if info, err := fs.Stat(snapshot, name); err == nil && info.Mode().IsRegular() {
			l.Files = append(l.Files, File{Name: name, Size: info.Size()})
		}
		return nil
	})
	// Without this file the chat template has probably not been fetched.
	if !hasFile(l.Files, "tokenizer_config.json") {
		l.Files = slices.DeleteFunc(l.Files, func(f File) bool { return f.Name == "tokenizer.json" })
	}
	return l
}

func hasSize(path string, size int64) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Size() == size
}

// link puts f's blob into a snapshot.
func (r repoCache) link(commit string, f File) error {
	path := r.snapshot(commit, f.Name)
	target, err := filepath.Rel(filepath.Dir(path), r.blob(f))
	if err != nil {
		return err
	}
	return replace(path, func(temporary string) error {
		if os.Symlink(target, temporary) == nil {
			return nil
		}
		return os.Rename(r.blob(f), temporary) // as huggingface_hub does where there are no links
	})
}

func (r repoCache) record(l listing) error {
	text, err := json.Marshal(l)
	if err != nil {
		return err
	}
	if err := replaceWith(r.path(listingDir, l.Commit+".json"), text); err != nil {
		return err
	}
	return replaceWith(r.path("refs", "main"), []byte(l.Commit))
}

// The cache is often shared within a group, so the umask decides who may use it.
const (
	dirMode  = 0o777
	fileMode = 0o666
)

func replaceWith(path string, content []byte) error {
	return replace(path, func(temporary string) error { return os.WriteFile(temporary, content, fileMode) })
}

// replace makes path in one step, so that no reader sees it half made.
func replace(path string, create func(temporary string) error) error {
	if err := os.MkdirAll(filepath.Dir(path), dirMode); err != nil {
		return err
	}
	temporary := path + "." + rand.Text()
	defer os.Remove(temporary)
	if err := create(temporary); err != nil {
		return err
	}
	return os.Rename(temporary, path)
}
