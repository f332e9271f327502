package hub

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Stored is a model that is whole on this machine.
type Stored struct {
	Name     string // with the type or the file, if it is a GGUF model
	Path     string
	Size     int64
	Modified time.Time

	repo  string
	entry string // as Model.entry gives it
	among []File // what is known of the repository
	whole bool   // among is all of it
}

// Is reports whether a name stands for s. It only compares, and opens no file.
func (s Stored) Is(name string) bool {
	parsed, err := parseName(name)
	switch {
	case err != nil || !strings.EqualFold(parsed.repo, s.repo):
		return false
	case s.entry == "":
		return parsed.tag == ""
	case parsed.tag == "" && !s.whole: // only the first choice is the default whatever else there is
		parsed.tag = defaultTags[0]
	}
	files, err := choose(s.among, parsed, func(File) ([]byte, error) { return nil, fs.ErrNotExist })
	return err == nil && files[0].Name == s.entry
}

// add counts the files that are in dir.
func (s *Stored) add(dir string, files []File) {
	for _, f := range files {
		if info, err := os.Stat(filepath.Join(dir, f.Name)); err == nil {
			if s.Size += info.Size(); info.ModTime().After(s.Modified) {
				s.Modified = info.ModTime()
			}
		}
	}
}

// Local returns a model that the cache has whole, under the name given. It makes no request.
func (c *Client) Local(ctx context.Context, name string) (Stored, bool) {
	offline := *c
	offline.offline = true
	m, err := offline.Resolve(ctx, name)
	if err != nil || !m.canRun() {
		return Stored{}, false
	}
	m.AddProjector()
	s := Stored{Name: name, Path: m.path(), repo: m.repo.name, entry: m.entry(), among: m.listing.Files, whole: m.Files[0].Digest != ""}
	s.add(m.repo.snapshot(m.listing.Commit, ""), m.Files)
	return s, true
}

// List returns the models that the cache has whole, each in the version that its name gets.
func (c *Client) List(ctx context.Context) (all []Stored) {
	entries, _ := os.ReadDir(c.cacheDir) // there is none before the first download
	for _, entry := range entries {
		if folder, ok := strings.CutPrefix(entry.Name(), "models--"); ok {
			all = append(all, c.listRepo(ctx, repoCache{c.cacheDir, strings.Replace(folder, "--", "/", 1)})...)
		}
	}
	return all
}

func (c *Client) listRepo(ctx context.Context, repo repoCache) (all []Stored) {
	if s, found := c.Local(ctx, repo.name); found && s.entry == "" {
		all = append(all, s)
	}
	commits, _ := os.ReadDir(repo.path("snapshots"))
	for _, commit := range commits {
		for _, set := range ggufModels(repo.readSnapshot(commit.Name()).Files, repo.name) {
			for _, name := range set.names(repo.name) {
				if s, found := c.Local(ctx, name); found && s.Path == repo.snapshot(commit.Name(), set.files[0].Name) {
					all = append(all, s)
					break
				}
			}
		}
	}
	return all
}

// ListFolder returns the GGUF models in a plain folder that has some of a repository's files.
func ListFolder(repo, dir string) (all []Stored) {
	files := filesIn(dir)
	for _, set := range ggufModels(files, repo) {
		entry := set.files[0].Name
		s := Stored{Path: filepath.Join(dir, entry), repo: repo, entry: entry, among: files}
		names := set.names(repo)
		if at := slices.IndexFunc(names, s.Is); at >= 0 {
			s.Name = names[at]
			s.add(dir, set.files)
			all = append(all, s)
		}
	}
	return all
}

// ggufModels returns the sets that may be models.
func ggufModels(files []File, repo string) []ggufSet {
	return filter(ggufSets(files, repo), func(s ggufSet) bool { return s.role != companion })
}

// names returns what a set may be called, the shorter first. Its type may stand for another set.
func (s ggufSet) names(repo string) (names []string) {
	if tag := s.tag(); tag != "" {
		names = append(names, repo+":"+tag)
	}
	return append(names, repo+":"+s.files[0].Name)
}
