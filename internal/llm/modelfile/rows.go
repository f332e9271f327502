package modelfile

import (
	"crypto/sha256"
	"fmt"
	"io"
	"slices"

	"github.com/weft/weft/graph"
)

// joined is a source made of equally long ranges of other sources.
type joined struct {
	ranges []byteRange
	size   int64 // of each range
	origin graph.Origin
}

type byteRange struct {
	source graph.FileSource
	offset int64
}

func join(ranges []byteRange, size int64) *joined {
	origin := ranges[0].source.Origin()
	if len(ranges) == 1 && origin.Transform == "" {
		origin.Offset += ranges[0].offset // still the file's own bytes, which a worker may have
	} else {
		origin.Transform = fmt.Sprintf("%d pieces of %d bytes, %x", len(ranges), size, fingerprint(ranges))
	}
	return &joined{ranges, size, origin}
}

// fingerprint names the ranges. An origin has one path, so a change to any other
// shard has to show here.
func fingerprint(ranges []byteRange) []byte {
	var text []byte
	for _, p := range ranges {
		text = fmt.Appendln(text, p.source.Origin(), p.offset)
	}
	sum := sha256.Sum256(text)
	return sum[:16]
}

func (j *joined) Origin() graph.Origin { return j.origin }

func (j *joined) ReadAt(p []byte, off int64) (int, error) {
	if off < 0 {
		return 0, fmt.Errorf("%s: negative offset %d", j.origin.Path, off)
	}
	done := 0
	for done < len(p) {
		i, within := off/j.size, off%j.size
		if i >= int64(len(j.ranges)) {
			return done, io.EOF
		}
		n := min(int64(len(p)-done), j.size-within)
		if err := readFull(j.ranges[i].source, p[done:][:n], j.ranges[i].offset+within); err != nil {
			return done, err
		}
		done, off = done+int(n), off+n
	}
	return done, nil
}

// Rows takes runs of count rows, from each of the starts, of each matrix in t. Of a
// vector it takes elements. The runs together must be as many rows as t has or fewer.
func Rows(t Tensor, name string, count int64, starts ...int64) (Tensor, error) {
	axis := min(len(t.Shape)-1, 1)
	rows, matrices := t.Shape[axis], Tensor{Shape: t.Shape[axis+1:]}.Len()
	if count < 1 || slices.Min(starts) < 0 || slices.Max(starts) > rows-count || matrices*int64(len(starts)) > maxRanges || axis == 0 && t.Type.Quantized() {
		return t, fmt.Errorf("tensor %q is %s %v, which does not have the rows that the configuration gives it: %s", t.Name, t.Type, t.Shape, getAgain)
	}
	rowBytes := t.Type.RowBytes(Tensor{Shape: t.Shape[:axis]}.Len())
	var ranges []byteRange
	for matrix := range matrices {
		for _, start := range starts {
			ranges = append(ranges, byteRange{t.Source, (matrix*rows + start) * rowBytes})
		}
	}
	t.Name, t.Shape, t.Source = name, slices.Clone(t.Shape), join(ranges, count*rowBytes)
	t.Shape[axis] = count * int64(len(starts))
	return t, nil
}

// maxRanges bounds the memory that describes one tensor.
const maxRanges = 1 << 20

// Stack joins the matrices MODULE.0, MODULE.1 and so on, if there are any, into MODULE_exps.
func (ts Tensors) Stack(module string, count int64) error {
	stack, ok := ts[module+".0.weight"]
	if !ok {
		return nil
	}
	ranges := make([]byteRange, count)
	for i := range ranges {
		name := fmt.Sprintf("%s.%d.weight", module, i)
		t := ts[name]
		if len(t.Shape) != 2 || t.Type != stack.Type || !slices.Equal(t.Shape, stack.Shape) {
			return fmt.Errorf("expert %q is missing, or unlike the first: %s", name, getAgain)
		}
		ranges[i].source = t.Source
		delete(ts, name)
	}
	stack.Name, stack.Source = module+"_exps.weight", join(ranges, stack.Bytes())
	stack.Shape = []int64{stack.Shape[0], stack.Shape[1], count}
	ts[stack.Name] = stack
	return nil
}
