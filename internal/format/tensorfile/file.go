package tensorfile

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/filestamp"
)

// File is one version of a file. Every read gives the bytes that it had when it was
// opened, or an error that matches graph.ErrSourceChanged. It is read rather than
// mapped, so that a file which shrinks while in use gives an error and not a fault.
type File struct {
	Size    int64
	file    *os.File
	version string

	mu    sync.Mutex
	stamp filestamp.Stamp // the latest that is known to be of this version
	moved bool            // at that time, the path named another file or none
	err   error           // once the file has changed
}

// Open opens the regular file at path, and refuses a Git LFS pointer.
func Open(path string) (*File, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	info, err := os.Stat(path) // first, because opening a pipe would block
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	const pointer = "version https://git-lfs"
	head := make([]byte, len(pointer))
	if n, _ := f.ReadAt(head, 0); string(head[:n]) == pointer {
		err := fmt.Errorf("%s is a Git LFS pointer, not the weights: run `git lfs pull` in its repository", path)
		return nil, errors.Join(err, f.Close())
	}
	stamp, err := filestamp.Of(f)
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	stamp.Settle()
	return &File{Size: stamp.Size, file: f, version: stamp.String(), stamp: stamp}, nil
}

// Name is the absolute path that the file was opened by.
func (f *File) Name() string { return f.file.Name() }

// Close makes later reads fail.
func (f *File) Close() error { return f.file.Close() }

func (f *File) Read(p []byte) (int, error) { return f.checked(f.file.Read(p)) }

// ReadAt is safe for concurrent use.
func (f *File) ReadAt(p []byte, off int64) (int, error) { return f.checked(f.file.ReadAt(p, off)) }

// checked passes on the result of a read if the file is still as it was opened.
// A write stamps the file before its bytes can be read, so looking afterwards is enough.
func (f *File) checked(n int, readErr error) (int, error) {
	if readErr != nil && !errors.Is(readErr, io.EOF) {
		return 0, readErr
	}
	now, err := filestamp.Of(f.file)
	if err != nil {
		return 0, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.err == nil && now != f.stamp {
		f.err = f.acceptRename(now)
	}
	if f.err != nil {
		return 0, f.err
	}
	return n, readErr
}

// acceptRename accounts for a new stamp by a rename, a link or a removal, which
// leave an open file's bytes alone. Anything else may have been a write.
func (f *File) acceptRename(seen filestamp.Stamp) error {
	seen.Settle() // a rename changes the stamp and the path in separate steps
	now, err := filestamp.Of(f.file)
	if err != nil || now == f.stamp { // another read has accepted it
		return err
	}
	atPath, err := filestamp.At(f.Name())
	moved := err != nil || atPath.Inode != now.Inode
	switch {
	case now.Size < f.Size:
		return fmt.Errorf("%s: %w, and %w: load it again once it is whole", f.Name(), graph.ErrSourceChanged, ErrCutOff)
	case now.Size != f.Size || now.Modified != f.stamp.Modified || now.Links == f.stamp.Links && moved == f.moved:
		return changed(f.Name())
	}
	f.stamp, f.moved = now, moved
	return nil
}

// Section returns the given range of the file as a weight's source.
func (f *File) Section(offset, size int64) graph.FileSource {
	return section{f, offset, size}
}

type section struct {
	file         *File
	offset, size int64
}

func (s section) Origin() graph.Origin {
	return graph.Origin{Path: s.file.Name(), Offset: s.offset, Version: s.file.version}
}

func (s section) ReadAt(p []byte, off int64) (int, error) {
	return io.NewSectionReader(s.file, s.offset, s.size).ReadAt(p, off)
}
