package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weft/weft/internal/format/gguf"
	"github.com/weft/weft/internal/format/safetensors"
)

const (
	previewPrefix = ".weft-preview-"
	// previewLife is far longer than a preview takes, so an older one was abandoned.
	previewLife   = time.Hour
	parallelFiles = 8
	// Limits on the vectors that a preview fetches from one file.
	maxVectors     = 16
	maxVectorBytes = 256 << 10
)

// Preview calls inspect with the path of a copy of m whose weights are holes. The
// copy has m's small files and headers, so the real loader can judge the model
// before it is downloaded. It lasts until inspect returns.
func (c *Client) Preview(ctx context.Context, m *Model, inspect func(path string) error) error {
	dir, err := m.repo.newPreview()
	if err != nil {
		return fmt.Errorf("%s: %w", m.Name, unwritable(err))
	}
	defer os.RemoveAll(dir)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelFiles)
	for _, f := range m.Files {
		group.Go(func() error {
			if err := c.previewFile(ctx, m, f, filepath.Join(dir, f.Name)); err != nil {
				return fmt.Errorf("%s: %s: %w", m.Name, f.Name, err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	if err := inspect(filepath.Join(dir, m.entry())); err != nil {
		return renamedError{err, dir, m.repo.name}
	}
	return nil
}

// renamedError tells of the repository in place of a folder that is gone.
type renamedError struct {
	cause     error
	dir, repo string
}

func (e renamedError) Error() string { return strings.ReplaceAll(e.cause.Error(), e.dir, e.repo) }
func (e renamedError) Unwrap() error { return e.cause }

// newPreview makes a folder on the disk that is to hold the weights.
func (r repoCache) newPreview() (string, error) {
	if err := os.MkdirAll(r.path("snapshots"), dirMode); err != nil {
		return "", err
	}
	entries, _ := os.ReadDir(r.path())
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && strings.HasPrefix(entry.Name(), previewPrefix) && time.Since(info.ModTime()) > previewLife {
			_ = os.RemoveAll(r.path(entry.Name())) // it may be another user's
		}
	}
	return os.MkdirTemp(r.path(), previewPrefix)
}

func (c *Client) previewFile(ctx context.Context, m *Model, f File, path string) (err error) {
	if !f.isWeights() { // it goes into the cache, so that Download need not fetch it again
		if err := c.fetch(ctx, m, f, func(int64) {}); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(filepath.Dir(path), dirMode); err != nil {
		return err
	}
	out, err := os.Create(path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, out.Close()) }()
	t := &tee{out: out, read: func(p []byte, offset int64) error {
		return c.readRange(ctx, c.fileURL(m.repo.name, m.listing.Commit, f), p, offset)
	}}
	if cached := m.cachedPath(f); cached != "" {
		in, err := os.Open(cached)
		if err != nil {
			return err
		}
		defer in.Close()
		if !f.isWeights() {
			_, err = io.Copy(out, in)
			return err
		}
		t.read = func(p []byte, offset int64) error {
			_, err := in.ReadAt(p, offset)
			return err
		}
	}
	readHeader(t, f)
	return cmp.Or(t.err, out.Truncate(f.Size))
}

// readHeader reads the parts of a file of weights that opening it reads. A bad
// header is left to the loader, which will stop at the same byte.
func readHeader(r io.ReaderAt, f File) {
	if !f.isGGUF() {
		_, _ = safetensors.ReadHeader(r, f.Size)
		return
	}
	header, err := gguf.ReadHeader(r, f.Size)
	if err != nil {
		return
	}
	// GGUF keeps some settings, such as RoPE's factors, as vectors outside the layers.
	vectors := 0
	for i, t := range header.Tensors {
		if len(t.Shape) == 1 && !strings.HasPrefix(t.Name, "blk.") && t.Bytes() <= maxVectorBytes && vectors < maxVectors {
			vectors++
			_, _ = r.ReadAt(make([]byte, t.Bytes()), header.Offsets[i])
		}
	}
}

// tee writes what is read through it to the same place in out, and keeps its first error.
type tee struct {
	read func(p []byte, offset int64) error
	out  io.WriterAt
	err  error
}

func (t *tee) ReadAt(p []byte, offset int64) (n int, err error) {
	if t.err == nil {
		t.err = t.read(p, offset)
	}
	if t.err == nil {
		n, t.err = t.out.WriteAt(p, offset)
	}
	return n, t.err
}
