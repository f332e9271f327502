package hub

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/safetensors"
)

// Model is the files that a name stands for.
type Model struct {
	Name  string
	Files []File

	repo    repoCache
	listing listing
	fromHub bool
	// matrixDensity is the elements of quantisable matrices per byte of
	// safetensors, and matrixShare the part of those bytes that they take.
	matrixDensity, matrixShare float64
}

// Resolve finds a model's files and downloads none of them. A model that is all
// in the cache is found without the network, and so is not updated.
func (c *Client) Resolve(ctx context.Context, name string) (*Model, error) {
	repoName, tag, err := parseName(name)
	if err != nil {
		return nil, err
	}
	repo := repoCache{c.cacheDir, repoName}
	m := resolveFromCache(repo, tag)
	if m == nil {
		m, err = c.resolveFromHub(ctx, repo, tag)
	}
	if err == nil {
		err = c.measure(ctx, m)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	m.Name = name
	return m, nil
}

func resolveFromCache(repo repoCache, tag string) *Model {
	for _, l := range repo.listings() {
		files, err := choose(l.Files, tag)
		if err != nil {
			continue
		}
		for i, f := range files {
			files[i].Cached = hasSize(repo.snapshot(l.Commit, f.Name), f.Size)
		}
		if m := (&Model{Files: files, repo: repo, listing: l}); m.Cached() {
			return m
		}
	}
	return nil
}

func (c *Client) resolveFromHub(ctx context.Context, repo repoCache, tag string) (*Model, error) {
	if c.offline {
		return nil, fmt.Errorf("%w (HF_HUB_OFFLINE is set, and the model is not in %s)", ErrNoNetwork, c.cacheDir)
	}
	l, err := c.list(ctx, repo.name)
	if err != nil {
		return nil, err
	}
	files, err := choose(l.Files, tag)
	if err != nil {
		return nil, err
	}
	if err := checkDigests(files); err != nil {
		return nil, err
	}
	for i, f := range files {
		files[i].Cached = hasSize(repo.blob(f), f.Size) || hasSize(repo.snapshot(l.Commit, f.Name), f.Size)
	}
	return &Model{Files: files, repo: repo, listing: l, fromHub: true}, nil
}

// measure reads the header of the first safetensors file, which stands for all.
func (c *Client) measure(ctx context.Context, m *Model) error {
	i := slices.IndexFunc(m.Files, func(f File) bool { return strings.HasSuffix(f.Name, ".safetensors") })
	if i < 0 {
		return nil
	}
	f := m.Files[i]
	var source io.ReaderAt
	if file, err := os.Open(m.repo.snapshot(m.listing.Commit, f.Name)); err == nil {
		defer file.Close()
		source = file
	} else {
		source = c.remoteFile(ctx, c.fileURL(m, f))
	}
	entries, err := safetensors.ReadHeader(source, f.Size)
	if errors.Is(err, ErrGated) || errors.Is(err, ErrNotFound) || errors.Is(err, ErrNoNetwork) || ctx.Err() != nil {
		return err
	}
	// A bad header is left to the model's reader, which knows what to say.
	for name, entry := range entries {
		if t, err := entry.Tensor(name); err == nil && len(t.Shape) == 2 && t.Shape[0]%graph.Q8_0.BlockLen() == 0 {
			m.matrixDensity += float64(t.Shape[0]*t.Shape[1]) / float64(f.Size)
			m.matrixShare += float64(t.Bytes()) / float64(f.Size)
		}
	}
	return nil
}

// Cached reports whether Download has nothing to fetch.
func (m *Model) Cached() bool {
	return !slices.ContainsFunc(m.Files, func(f File) bool { return !f.Cached })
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

// WeightBytes estimates the memory that the weights take when loaded. A type
// that is not quantised leaves them as they are, and so does a GGUF model.
func (m *Model) WeightBytes(quantize graph.Type) (total int64) {
	for _, f := range m.Files {
		if isGGUF(f) || strings.HasSuffix(f.Name, ".safetensors") {
			total += f.Size
		}
	}
	if !quantize.Quantized() {
		return total
	}
	elementBytes := float64(quantize.BlockBytes()) / float64(quantize.BlockLen())
	return total + int64(float64(total)*(m.matrixDensity*elementBytes-m.matrixShare))
}

func isGGUF(f File) bool { return strings.HasSuffix(strings.ToLower(f.Name), ".gguf") }

// path is the model's first GGUF file, or else its folder.
func (m *Model) path() string {
	if isGGUF(m.Files[0]) {
		return m.repo.snapshot(m.listing.Commit, m.Files[0].Name)
	}
	return m.repo.snapshot(m.listing.Commit, "")
}
