// Package tensorfile holds what the readers of weight files share: tensors
// whose bytes stay on disk until somebody asks for them.
package tensorfile

import (
	"errors"
	"fmt"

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
