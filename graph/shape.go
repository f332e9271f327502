package graph

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// MaxRank is the most dimensions that a tensor has.
const MaxRank = 4

// Dim is the length of one dimension: a number from 1 to 2³¹ − 1, or a parameter
// made by [Builder.Param]. Arithmetic on a parameter is meaningless: take
// [Dim.Max] or [Dim.At] first.
type Dim int64

// A parameter's Dim carries a flag, its index and its maximum.
const (
	paramFlag  = 1 << 62
	paramShift = 40
	maxDim     = 1<<31 - 1 // so that an I32 can index any dimension
)

func paramDim(index int, limit int64) Dim { return Dim(paramFlag | int64(index)<<paramShift | limit) }

// Param returns the index of d's parameter in [Graph.Params], if d is one.
func (d Dim) Param() (index int, ok bool) {
	if d < paramFlag {
		return 0, false
	}
	return int((d - paramFlag) >> paramShift), true
}

func (d Dim) fixed() bool { return d < paramFlag }

// Max is the greatest length that d can have.
func (d Dim) Max() int64 {
	if d.fixed() {
		return int64(d)
	}
	return int64(d) & (1<<paramShift - 1)
}

// At is d's length in a run with the given parameter values.
func (d Dim) At(params []int64) int64 {
	if i, ok := d.Param(); ok {
		return params[i]
	}
	return int64(d)
}

// String writes a parameter as its maximum, after "≤".
func (d Dim) String() string {
	if d.fixed() {
		return strconv.FormatInt(int64(d), 10)
	}
	return "≤" + strconv.FormatInt(d.Max(), 10)
}

// Param is a size that may change between runs, from 0 to Max.
type Param struct {
	Name string
	Max  int64
}

// Shape is a tensor's dimensions, innermost first. Unused ones are 1.
type Shape [MaxRank]Dim

func shapeOf(dims []Dim) (Shape, error) {
	s := Shape{1, 1, 1, 1}
	if len(dims) > MaxRank {
		return s, fmt.Errorf("%d dimensions, and a tensor has at most %d", len(dims), MaxRank)
	}
	copy(s[:], dims)
	return s, nil
}

// Rank counts the dimensions up to the last that is not 1, and is at least 1.
func (s Shape) Rank() int {
	rank := MaxRank
	for rank > 1 && s[rank-1] == 1 {
		rank--
	}
	return rank
}

// Max is the shape's greatest extents.
func (s Shape) Max() Extents { return Extents{s[0].Max(), s[1].Max(), s[2].Max(), s[3].Max()} }

// At is the shape's extents in a run with the given parameter values.
func (s Shape) At(params []int64) Extents {
	return Extents{s[0].At(params), s[1].At(params), s[2].At(params), s[3].At(params)}
}

// String writes the dimensions up to the rank, as in "[512, ≤8]".
func (s Shape) String() string {
	dims := make([]string, s.Rank())
	for i := range dims {
		dims[i] = s[i].String()
	}
	return "[" + strings.Join(dims, ", ") + "]"
}

// Extents are the lengths of a tensor's dimensions in one run.
type Extents [MaxRank]int64

// Elements is the product of the lengths.
func (e Extents) Elements() int64 { return e[0] * e.Rows() }

// Rows is the product of all lengths but the innermost.
func (e Extents) Rows() int64 { return e[1] * e[2] * e[3] }

// Bytes is the size of a densely packed tensor of these extents.
func (e Extents) Bytes(t Type) int64 { return t.RowBytes(e[0]) * e.Rows() }

// Strides are the distances in bytes between neighbours along each dimension.
// Along the innermost, the neighbours are blocks.
type Strides [MaxRank]int64

func denseStrides(t Type, e Extents) Strides {
	row := t.RowBytes(e[0])
	return Strides{t.BlockBytes(), row, row * e[1], row * e[1] * e[2]}
}

var errTooLarge = fmt.Errorf("larger than the limit of %d GiB for one tensor", MaxTensorBytes>>30)

// checkShape makes sure that no size derived from t and s can overflow.
func checkShape(t Type, s Shape, params []Param) error {
	if !t.Valid() {
		return fmt.Errorf("unknown %s", t)
	}
	for _, d := range s {
		if i, ok := d.Param(); ok && (i >= len(params) || d != paramDim(i, params[i].Max)) {
			return errors.New("a dimension is a parameter of another graph")
		}
		if d.Max() < 1 || d.Max() > maxDim {
			return fmt.Errorf("a dimension of %d: it must be from 1 to %d", d.Max(), maxDim)
		}
	}
	if t.Quantized() && (!s[0].fixed() || s[0].Max()%t.BlockLen() != 0) {
		return fmt.Errorf("rows of %s elements are not whole %s blocks of %d", s[0], t, t.BlockLen())
	}
	size := t.RowBytes(s[0].Max())
	for _, d := range s[1:] {
		if size > MaxTensorBytes/d.Max() {
			return fmt.Errorf("%s %s is %w", t, s, errTooLarge)
		}
		size *= d.Max()
	}
	return nil
}
