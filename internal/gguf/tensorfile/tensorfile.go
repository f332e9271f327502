// Package tensorfile holds what the readers of weight files share: tensors
// whose bytes stay on disk until somebody asks for them.
package tensorfile

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/weft/weft/graph"
)

// ErrCutOff reports a file that ends before the data it announces.
var ErrCutOff = errors.New("the file is cut off")

// CutOff returns an ErrCutOff with the sizes and the remedy.
func CutOff(size, need int64) error {
	return fmt.Errorf("%w (it has %d bytes and needs at least %d): download it again", ErrCutOff, size, need)
}

// Tensor is one named array in a file.
type Tensor struct {
	Name   string
	Type   graph.Type
	Shape  []int64 // innermost dimension first, as in ggml
	Source graph.FileSource
}

// Len is the number of elements.
func (t Tensor) Len() int64 {
	n := int64(1)
	for _, d := range t.Shape {
		n *= d
	}
	return n
}

// Bytes is the size of the tensor's data.
func (t Tensor) Bytes() int64 { return t.Type.RowBytes(t.Len()) }

const (
	maxDims = 4
	maxLen  = 1 << 42
)

// Check reports a shape that is empty, too large, or not whole blocks.
func (t Tensor) Check() error {
	if len(t.Shape) == 0 || len(t.Shape) > maxDims {
		return fmt.Errorf("tensor %q has %d dimensions, and must have 1 to %d", t.Name, len(t.Shape), maxDims)
	}
	n := int64(1)
	for _, d := range t.Shape {
		if d < 1 || d > maxLen/n {
			return fmt.Errorf("tensor %q has the impossible shape %v", t.Name, t.Shape)
		}
		n *= d
	}
	if t.Shape[0]%t.Type.BlockLen() != 0 {
		return fmt.Errorf("tensor %q has rows of %d values, which are not whole %s blocks", t.Name, t.Shape[0], t.Type)
	}
	return nil
}

// File is an open weight file. It is read rather than mapped, so that a file
// which shrinks while in use gives an error and not a fault.
type File struct {
	*os.File
	Size int64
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
	return &File{f, info.Size()}, nil
}

// Section returns the given range of the file as a weight's source.
func (f *File) Section(offset, size int64) graph.FileSource {
	return section{f, offset, size}
}

type section struct {
	file         *File
	offset, size int64
}

func (s section) Origin() graph.Origin { return graph.Origin{Path: s.file.Name(), Offset: s.offset} }

func (s section) ReadAt(p []byte, off int64) (int, error) {
	n, err := io.NewSectionReader(s.file, s.offset, s.size).ReadAt(p, off)
	if errors.Is(err, io.EOF) && off >= 0 && n < len(p) && off+int64(n) < s.size {
		return n, fmt.Errorf("%s: %w: it shrank while in use", s.file.Name(), ErrCutOff)
	}
	return n, err
}
