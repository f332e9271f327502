package safetensors

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/tensorfile"
)

const (
	lengthBytes    = 8
	maxHeaderBytes = 32 << 20
)

var types = map[string]graph.Type{"F32": graph.F32, "F16": graph.F16, "BF16": graph.BF16, "I32": graph.I32}

// Entry is what a header says of one tensor.
type Entry struct {
	DType string  `json:"dtype"`
	Shape []int64 `json:"shape"` // outermost dimension first
	// Range is the start and end of the data. ReadHeader makes it relative to the file.
	Range [2]int64 `json:"data_offsets"`
}

// Tensor describes an entry that needs no conversion, without a source.
// Files often carry masks of other types, so a tensor is refused only when it is wanted.
func (e Entry) Tensor(name string) (Tensor, error) {
	typ, ok := types[e.DType]
	if !ok {
		return Tensor{}, fmt.Errorf("tensor %q has type %q, which weft cannot read: use an F32, F16, BF16 or FP8 (E4M3) checkpoint, or a GGUF file", name, e.DType)
	}
	if err := e.check(name, typ.BlockBytes()); err != nil {
		return Tensor{}, err
	}
	return Tensor{Name: name, Type: typ, Shape: reversed(e.Shape)}, nil
}

// check reports an impossible shape, or one that the data does not fill.
func (e Entry) check(name string, elementBytes int64) error {
	const maxLen = 1 << 42
	n := int64(1)
	for _, d := range e.Shape {
		if d < 1 || d > maxLen/n {
			return fmt.Errorf("tensor %q has the impossible shape %v", name, e.Shape)
		}
		n *= d
	}
	if size := e.Range[1] - e.Range[0]; size != n*elementBytes {
		return fmt.Errorf("tensor %q has %d bytes and its shape needs %d: download the file again", name, size, n*elementBytes)
	}
	return nil
}

// reversed puts a checked shape in ggml's order, with one to four dimensions.
// Further ones are folded into the outermost.
func reversed(shape []int64) []int64 {
	dims := []int64{1, 1, 1, 1}[:min(max(len(shape), 1), graph.MaxRank)]
	for i, d := range slices.Backward(shape) {
		dims[min(len(shape)-1-i, graph.MaxRank-1)] *= d
	}
	return dims
}

// ReadHeader parses the header of a file of the given size, in two reads.
func ReadHeader(r io.ReaderAt, size int64) (map[string]Entry, error) {
	text, err := readHeaderText(r, size)
	if err != nil {
		return nil, err
	}
	var raw map[string]json.RawMessage
	if err := json.Unmarshal(text, &raw); err != nil {
		return nil, fmt.Errorf("the header is damaged (%w): download the file again", err)
	}
	delete(raw, "__metadata__")
	entries, dataStart, end := make(map[string]Entry, len(raw)), int64(lengthBytes+len(text)), int64(0)
	for name, fields := range raw {
		var e Entry
		if json.Unmarshal(fields, &e) != nil || e.Range[0] < 0 || e.Range[1] < e.Range[0] || e.Range[1] > 1<<60 {
			return nil, fmt.Errorf("the entry of tensor %q is damaged: download the file again", name)
		}
		e.Range = [2]int64{dataStart + e.Range[0], dataStart + e.Range[1]}
		entries[name], end = e, max(end, e.Range[1])
	}
	if end > size {
		return nil, tensorfile.CutOff(size, end)
	}
	return entries, nil
}

func readHeaderText(r io.ReaderAt, size int64) ([]byte, error) {
	var head [lengthBytes + 1]byte
	if size < int64(len(head)) {
		return nil, tensorfile.CutOff(size, int64(len(head)))
	}
	if n, err := r.ReadAt(head[:], 0); n < len(head) {
		return nil, err
	}
	length := binary.LittleEndian.Uint64(head[:])
	switch {
	case head[lengthBytes] != '{' || length == 0:
		return nil, errors.New("not a safetensors file: download it again")
	case length > maxHeaderBytes:
		return nil, fmt.Errorf("the header claims %d bytes, and the limit is %d: download the file again", length, maxHeaderBytes)
	case lengthBytes+int64(length) > size:
		return nil, tensorfile.CutOff(size, lengthBytes+int64(length))
	}
	text := make([]byte, length)
	if n, err := r.ReadAt(text, lengthBytes); n < len(text) {
		return nil, err
	}
	return text, nil
}
