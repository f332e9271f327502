package hub

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"

	"github.com/weft/weft/internal/llm/mmproj"
)

// maxIndexBytes is several times the largest index of shards in use.
const maxIndexBytes = 64 << 20

// Model is the files that a name stands for.
type Model struct {
	Name  string
	Files []File

	repo    repoCache
	listing listing
	latest  bool // the listing is the hub's main branch, and is not yet saved
}

// Resolve finds a model's files and downloads none of them. A model whose weights
// are in the cache stays at their commit, and so is not updated.
func (c *Client) Resolve(ctx context.Context, name string) (*Model, error) {
	parsed, err := parseName(name)
	if err != nil {
		return nil, err
	}
	m, err := c.resolve(ctx, repoCache{c.cacheDir, parsed.repo}, parsed)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	m.Name = name
	return m, nil
}

func (c *Client) resolve(ctx context.Context, repo repoCache, name modelName) (*Model, error) {
	listings := repo.listings()
	var failure error
	if main := repo.mainCommit(); main != "" && (len(listings) == 0 || listings[0].Commit != main) {
		s := repo.readSnapshot(main)
		if m, err := repo.model(s.listing, name); err == nil {
			if s.hasNamed(name) {
				return m, nil
			}
			var l listing
			if l, failure = c.adopt(ctx, s); failure == nil {
				listings = slices.Insert(listings, 0, l)
			} else if ctx.Err() == nil && s.suffices(m, name) {
				return m, nil
			} else {
				failure = fmt.Errorf("%w, and the cache may have only part of the repository (to use that part as it is, name %s)", failure, m.path())
			}
		}
	}
	if m := repo.cachedModel(listings, name); m != nil {
		return m, nil
	}
	if errors.Is(failure, ErrNoNetwork) {
		return nil, failure
	}
	m, err := c.latestModel(ctx, repo, name)
	if errors.Is(err, ErrNoNetwork) {
		err = fmt.Errorf("%w%s", err, repo.describeCached(listings))
	}
	return m, err
}

// adopt asks the hub what the repository had at the commit of another program's snapshot.
func (c *Client) adopt(ctx context.Context, s snapshot) (listing, error) {
	l, err := c.list(ctx, s.repo.name, s.Commit)
	if err == nil && checkDigests(l.Files) == nil {
		_ = s.repo.save(l) // with a cache that is read-only, the hub is asked each time
	}
	return l, err
}

// model chooses from a listing with no use of the network.
func (r repoCache) model(l listing, name modelName) (*Model, error) {
	files, err := choose(l.Files, name, func(f File) ([]byte, error) { return os.ReadFile(r.snapshot(l.Commit, f.Name)) })
	if err != nil {
		return nil, err
	}
	return newModel(r, l, files), nil
}

func newModel(repo repoCache, l listing, files []File) *Model {
	m := &Model{Files: files, repo: repo, listing: l}
	for i, f := range files {
		files[i].Cached = m.cachedPath(f) != ""
	}
	return m
}

// cachedModel finds a model that can run, or else one that lacks only small files.
func (r repoCache) cachedModel(listings []listing, name modelName) (found *Model) {
	for _, l := range listings {
		m, err := r.model(l, name)
		switch {
		case err != nil || m.LacksWeights():
		case m.canRun():
			return m
		case found == nil && checkDigests(m.Files) == nil:
			found = m
		}
	}
	return found
}

// describeCached tells someone without a network what can be had all the same.
func (r repoCache) describeCached(listings []listing) string {
	for _, l := range listings {
		held := filter(l.Files, func(f File) bool { return hasSize(r.snapshot(l.Commit, f.Name), f.Size) })
		if tags := choices(ggufSets(held, r.name)); tags != "" {
			return ", and the cache has only " + tags + " (add one to the name after a colon)"
		}
	}
	return ""
}

// AddProjector adds to a GGUF model's files the mmproj file that goes with it, if the
// repository has one in the model's folder or at its top.
func (m *Model) AddProjector() {
	if m.entry() == "" {
		return
	}
	for _, dir := range []string{path.Dir(m.entry()), "."} {
		var beside []string
		for _, f := range filter(m.listing.Files, func(f File) bool { return path.Dir(f.Name) == dir }) {
			beside = append(beside, f.Name)
		}
		if f, ok := findFile(m.listing.Files, mmproj.Choose(m.entry(), beside)); ok {
			f.Cached = m.cachedPath(f) != ""
			m.Files = append(slices.Clip(m.Files), f)
			return
		}
	}
}

// LacksWeights reports whether Download has weights to fetch.
func (m *Model) LacksWeights() bool {
	return slices.ContainsFunc(m.Files, func(f File) bool { return f.isWeights() && !f.isExtra() && !f.Cached })
}

// canRun reports whether the snapshot lacks nothing but extra files.
func (m *Model) canRun() bool {
	return !slices.ContainsFunc(m.Files, func(f File) bool { return !f.isExtra() && !m.inSnapshot(f) })
}

func (m *Model) inSnapshot(f File) bool {
	return hasSize(m.repo.snapshot(m.listing.Commit, f.Name), f.Size)
}

// cachedPath is where the cache has f, or empty.
func (m *Model) cachedPath(f File) string {
	if m.inSnapshot(f) {
		return m.repo.snapshot(m.listing.Commit, f.Name)
	}
	if digestPattern.MatchString(f.Digest) && hasSize(m.repo.blob(f), f.Size) {
		return m.repo.blob(f)
	}
	return ""
}

// Bytes is the size of m's files.
func (m *Model) Bytes() (total int64) {
	for _, f := range m.Files {
		total += f.Size
	}
	return total
}

// MissingBytes is the size of the files that Download has to fetch.
func (m *Model) MissingBytes() (total int64) {
	for _, f := range m.Files {
		if !f.Cached {
			total += f.Size
		}
	}
	return total
}

// Choices lists the types and files of GGUF models that the repository has.
func (m *Model) Choices() string { return choices(ggufSets(m.listing.Files, m.repo.name)) }

// entry is the name by which the model opens: its first GGUF file, or else its folder.
func (m *Model) entry() string {
	if m.Files[0].isGGUF() {
		return m.Files[0].Name
	}
	return ""
}

func (m *Model) path() string { return m.repo.snapshot(m.listing.Commit, m.entry()) }
