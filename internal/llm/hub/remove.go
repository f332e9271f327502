package hub

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gofrs/flock"

	"github.com/weft/weft/internal/llm/mmproj"
)

// ErrNotCached is the error of Remove for a model of which the cache has nothing.
var ErrNotCached = errors.New("it is not on this machine")

// Remove deletes a model from the cache, in each version that weft has used, with any
// unfinished download of it. It returns the bytes freed. The repository's other files stay,
// and so does each blob that one of them shares.
func (c *Client) Remove(ctx context.Context, name string) (freed int64, err error) {
	parsed, err := parseName(name)
	if err != nil {
		return 0, err
	}
	repo := repoCache{c.cacheDir, parsed.repo}
	versions := c.versionsOf(ctx, repo, parsed)
	if len(versions) == 0 {
		return 0, fmt.Errorf("%s: %w%s", name, ErrNotCached, repo.describeCached(repo.known()))
	}
	if slices.ContainsFunc(versions, (*Model).isDownloading) {
		return 0, fmt.Errorf("%s is being downloaded: stop that first", name)
	}
	// Files are deleted through a root, so that no link can lead out of the repository's folder.
	root, err := os.OpenRoot(repo.path())
	if err != nil {
		return 0, err
	}
	r := &removal{repo: repo, root: root}
	for _, m := range versions {
		r.unlink(m)
	}
	r.dropBlobs()
	if err := errors.Join(r.err, root.Close()); err != nil {
		return r.freed, fmt.Errorf("%s: %w", name, err)
	}
	// A repository that keeps any file keeps its snapshots folder, or huggingface_hub would call it corrupt.
	if len(filesIn(repo.path())) == 0 {
		removeEmptyFolders(repo.path())
	}
	return r.freed, nil
}

// known returns the saved listings, after the main branch's snapshot if that has none.
func (r repoCache) known() []listing {
	listings := r.listings()
	if main := r.mainCommit(); main != "" && !hasCommit(listings, main) {
		return slices.Insert(listings, 0, r.readSnapshot(main).listing)
	}
	return listings
}

// versionsOf returns a model, with its projector, at each commit at which the cache has some of its weights.
func (c *Client) versionsOf(ctx context.Context, repo repoCache, name modelName) (versions []*Model) {
	var found []*Model
	for _, l := range repo.known() {
		m, err := repo.model(l, name)
		if err != nil {
			continue
		}
		// With no listing, a bare name would get whichever type happens to be there.
		if s := (snapshot{repo, l}); m.Files[0].Digest != "" || m.entry() == "" || s.hasNamed(name) || s.suffices(m, name) {
			found = append(found, m)
		}
	}
	// A download saves its listing only when it ends, so only the hub can say which model an unfinished one is of.
	if parts := filesIn(repo.path("blobs")); len(found) == 0 && len(parts) > 0 || slices.ContainsFunc(parts, isIncomplete) {
		once := *c
		once.impatient = true
		if m, err := once.latestModel(ctx, repo, name); err == nil {
			found = append(found, m)
		}
	}
	for _, m := range found {
		// A bare name may have stood for another type at another commit.
		if m.hasWeights() && (len(versions) == 0 || m.entry() == versions[0].entry()) {
			m.AddProjector() // only now, since another type's projector is no sign of this one
			versions = append(versions, m)
		}
	}
	return versions
}

func isIncomplete(f File) bool { return strings.HasSuffix(f.Name, incomplete) }

// hasWeights reports whether the cache has any of m's weights, even in part.
func (m *Model) hasWeights() bool {
	return slices.ContainsFunc(m.Files, func(f File) bool {
		_, linkErr := os.Lstat(m.repo.snapshot(m.listing.Commit, f.Name))
		_, partErr := os.Lstat(m.repo.blob(f) + incomplete)
		return f.isWeights() && (linkErr == nil || partErr == nil)
	})
}

func (m *Model) isDownloading() bool {
	return slices.ContainsFunc(m.Files, func(f File) bool {
		if !digestPattern.MatchString(f.Digest) {
			return false
		}
		lock := flock.New(m.repo.lock(f), flock.SetFlag(os.O_RDONLY))
		defer lock.Close()
		free, err := lock.TryRLock()
		return !free && err == nil
	})
}

// ownFiles returns those of m's files that nothing else in its snapshot needs.
func (m *Model) ownFiles() []File {
	others := filter(m.repo.readSnapshot(m.listing.Commit).Files, func(f File) bool { return !hasFile(m.Files, f.Name) })
	if m.entry() != "" {
		shared := len(ggufModels(others, m.repo.name)) > 0
		return filter(m.Files, func(f File) bool { return !shared || !mmproj.Is(f.Name) })
	}
	// Weights in another format, such as ONNX, need the settings and the tokenizer too.
	shared := slices.ContainsFunc(others, func(f File) bool { return !f.isGGUF() && !isPaperwork(f) })
	return filter(m.Files, func(f File) bool { return !shared || f.isWeights() || f.Name == shardIndex })
}

// isPaperwork reports whether f is a licence, a model card or the like, which needs no other file.
func isPaperwork(f File) bool {
	return slices.Contains([]string{"", ".gitattributes", ".md", ".txt", ".png", ".jpg"}, path.Ext(f.Name))
}

// removal is the state of one Remove. Its paths are relative to the repository's folder.
type removal struct {
	repo  repoCache
	root  *os.Root
	blobs []string // that have lost a link
	freed int64
	err   error
}

func (r *removal) remove(name string) {
	info, err := r.root.Lstat(name)
	if err == nil {
		err = r.root.Remove(name)
	}
	if err == nil && info.Mode().IsRegular() {
		r.freed += info.Size()
	} else if !errors.Is(err, fs.ErrNotExist) {
		r.err = errors.Join(r.err, err)
	}
}

// blobOf is the name of the blob to which a snapshot's file links, or empty.
func (r *removal) blobOf(name string) string {
	target, err := r.root.Readlink(name)
	if err != nil || filepath.Base(filepath.Dir(target)) != "blobs" {
		return ""
	}
	return filepath.Base(target)
}

func (r *removal) unlink(m *Model) {
	commit := m.listing.Commit
	for _, f := range m.ownFiles() {
		name := filepath.Join("snapshots", commit, f.Name)
		if blob := r.blobOf(name); blob != "" {
			r.blobs = append(r.blobs, blob)
		}
		r.remove(name)
		if digestPattern.MatchString(f.Digest) {
			r.remove(filepath.Join("blobs", f.Digest+incomplete))
		}
	}
	if removeEmptyFolders(r.repo.snapshot(commit, "")) {
		r.forget(commit)
	}
}

// forget removes what points to a snapshot that is gone, which huggingface_hub would call corrupt.
func (r *removal) forget(commit string) {
	stale := []string{filepath.Join(listingDir, commit+".json"), filepath.Join(".no_exist", commit)}
	for _, ref := range filesIn(r.repo.path("refs")) {
		name := filepath.Join("refs", ref.Name)
		if text, _ := r.root.ReadFile(name); strings.TrimSpace(string(text)) == commit {
			stale = append(stale, name)
		}
	}
	for _, name := range stale {
		r.err = errors.Join(r.err, r.root.RemoveAll(name))
	}
}

// dropBlobs removes those that have lost their last link. It keeps all if it cannot see every link.
func (r *removal) dropBlobs() {
	err := fs.WalkDir(r.root.FS(), "snapshots", func(name string, _ fs.DirEntry, err error) error {
		needed := r.blobOf(name)
		r.blobs = slices.DeleteFunc(r.blobs, func(blob string) bool { return blob == needed })
		return err
	})
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		r.err = errors.Join(r.err, err)
		return
	}
	for _, blob := range r.blobs {
		r.remove(filepath.Join("blobs", blob))
	}
}

// removeEmptyFolders removes the folders under dir that hold no file, and reports whether dir itself is gone.
func removeEmptyFolders(dir string) bool {
	if info, err := os.Lstat(dir); err != nil || !info.IsDir() {
		return errors.Is(err, fs.ErrNotExist)
	}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		removeEmptyFolders(filepath.Join(dir, entry.Name()))
	}
	return os.Remove(dir) == nil
}
