package hub

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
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

// mainCommit is the main branch's commit when it was last fetched, or empty.
func (r repoCache) mainCommit() string {
	ref, _ := os.ReadFile(r.path("refs", "main"))
	return digestPattern.FindString(strings.TrimSpace(string(ref)))
}

// listings returns those that were saved: the main branch's first, and then the newest.
func (r repoCache) listings() (found []listing) {
	main := r.mainCommit()
	saved, _ := os.ReadDir(r.path(listingDir))
	savedAt := map[string]time.Time{}
	for _, entry := range saved {
		var l listing
		text, _ := os.ReadFile(r.path(listingDir, entry.Name()))
		if info, err := entry.Info(); err == nil && json.Unmarshal(text, &l) == nil && l.isValid() {
			found, savedAt[l.Commit] = append(found, l), info.ModTime()
		}
	}
	slices.SortStableFunc(found, func(a, b listing) int { return savedAt[b.Commit].Compare(savedAt[a.Commit]) })
	if at := slices.IndexFunc(found, func(l listing) bool { return l.Commit == main }); at > 0 {
		found = slices.Concat(found[at:at+1], found[:at], found[at+1:])
	}
	return found
}

func (l listing) isValid() bool {
	return digestPattern.MatchString(l.Commit) && !slices.ContainsFunc(l.Files, func(f File) bool { return !f.isSafe() })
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

func (r repoCache) save(l listing) error {
	text, err := json.Marshal(l)
	if err != nil {
		return err
	}
	return replaceWith(r.path(listingDir, l.Commit+".json"), text)
}

func (r repoCache) saveAsMain(l listing) error {
	if err := r.save(l); err != nil {
		return err
	}
	return replaceWith(r.path("refs", "main"), []byte(l.Commit))
}

func unwritable(err error) error {
	return fmt.Errorf("%w: set HF_HUB_CACHE to a folder that can be written", err)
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
