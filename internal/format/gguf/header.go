package gguf

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"slices"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/tensorfile"
)

const (
	magic            = "GGUF"
	version          = 3
	defaultAlignment = 32

	maxHeaderBytes = 64 << 20
	maxKeys        = 1 << 16
	maxTensors     = 1 << 16
	maxArrayLen    = 1 << 22
	maxNameBytes   = 1 << 10
	maxAlignment   = 1 << 20
)

// Tensor is one named array in a file.
type Tensor = tensorfile.Tensor

// Header is everything in one file but the tensors' data.
type Header struct {
	Metadata *Metadata
	Tensors  []Tensor // without sources
	Offsets  []int64  // of each tensor's data, from the start of the file
}

// ReadHeader parses the header of a file of the given size. It reads forwards
// in a few growing pieces, so r may well be remote.
func ReadHeader(r io.ReaderAt, size int64) (*Header, error) {
	p := &parser{r: r, size: size}
	if err := p.signature(); err != nil {
		return nil, err
	}
	tensors, keys := p.count("tensors", maxTensors), p.count("metadata keys", maxKeys)
	h := &Header{Metadata: &Metadata{}}
	for i := 0; i < keys && p.err == nil; i++ {
		key := p.name()
		if h.Metadata.Has(key) {
			p.damaged("the key %q appears twice", key)
		}
		h.Metadata.set(key, p.value(key))
	}
	for i := 0; i < tensors && p.err == nil; i++ {
		h.Tensors = append(h.Tensors, p.tensor())
		h.Offsets = append(h.Offsets, int64(min(p.uint64(), 1<<60)))
	}
	if p.err == nil {
		p.locate(h)
	}
	if p.err != nil {
		return nil, p.err
	}
	return h, nil
}

// parser keeps its first error, after which it yields zeros.
type parser struct {
	r    io.ReaderAt
	size int64
	buf  []byte // the file's first bytes
	at   int
	err  error
}

func (p *parser) fail(err error) { p.err = cmp.Or(p.err, err) }

func (p *parser) damaged(format string, args ...any) {
	p.fail(fmt.Errorf("the file is damaged (%s): download it again", fmt.Sprintf(format, args...)))
}

// take returns the next n bytes, or nil after an error.
func (p *parser) take(n uint64) []byte {
	if p.err != nil || n > uint64(len(p.buf)-p.at) && !p.fill(n) {
		return nil
	}
	p.at += int(n)
	return p.buf[p.at-int(n) : p.at]
}

func (p *parser) fill(n uint64) bool {
	if n > uint64(maxHeaderBytes-p.at) {
		p.damaged("its header is over the limit of %d MiB", maxHeaderBytes>>20)
		return false
	}
	have, need := len(p.buf), p.at+int(n)
	if int64(need) > p.size {
		p.fail(tensorfile.CutOff(p.size, int64(need)))
		return false
	}
	const firstRead, usualHeader = 256 << 10, 12 << 20
	limit := int(min(p.size, maxHeaderBytes))
	want := min(max(need, have+have/2, firstRead), limit)
	if have > 0 && want > cap(p.buf) {
		p.buf = append(make([]byte, 0, min(max(2*want, usualHeader), limit)), p.buf...)
	}
	p.buf = slices.Grow(p.buf, want-have)[:want]
	if got, err := p.r.ReadAt(p.buf[have:], int64(have)); got < want-have {
		if errors.Is(err, io.EOF) {
			err = tensorfile.CutOff(int64(have+got), int64(want))
		}
		p.fail(err)
	}
	return p.err == nil
}

func (p *parser) uint32() uint32 {
	if b := p.take(4); b != nil {
		return le.Uint32(b)
	}
	return 0
}

func (p *parser) uint64() uint64 {
	if b := p.take(8); b != nil {
		return le.Uint64(b)
	}
	return 0
}

func (p *parser) count(what string, limit uint64) int {
	n := p.uint64()
	if n > limit {
		p.damaged("it claims %d %s, and the limit is %d", n, what, limit)
		return 0
	}
	return int(n)
}

func (p *parser) name() string {
	return string(p.take(uint64(p.count("bytes in a name", maxNameBytes))))
}

func (p *parser) signature() error {
	head := string(p.take(uint64(len(magic))))
	if p.err == nil && head != magic {
		return fmt.Errorf("not a GGUF file (it starts with %q): give a .gguf file or a Hugging Face folder", head)
	}
	switch v := p.uint32(); {
	case p.err != nil || v == 2 || v == version:
		return p.err
	case bits.ReverseBytes32(v) <= version && v != 0:
		return errors.New("the file is big-endian: use the little-endian GGUF of this model")
	default:
		return fmt.Errorf("GGUF version %d is not supported: use a file of version 2 or 3", v)
	}
}

func (p *parser) value(key string) value {
	v := value{kind: kind(p.uint32()), count: 1}
	if v.array = v.kind == kindArray; v.array {
		v.kind, v.count = kind(p.uint32()), p.count("elements in an array", maxArrayLen)
	}
	start := p.at
	switch {
	case v.kind >= kindCount || v.kind == kindArray:
		p.damaged("the key %q has the unsupported value type %d", key, v.kind)
	case v.kind == kindString:
		for i := 0; i < v.count && p.err == nil; i++ {
			p.take(p.uint64())
		}
	default:
		p.take(uint64(v.count * kindSizes[v.kind]))
	}
	v.raw = p.buf[start:p.at:p.at]
	return v
}

func (p *parser) tensor() Tensor {
	t := Tensor{Name: p.name()}
	dims := p.uint32()
	if dims > 4 {
		p.damaged("tensor %q claims %d dimensions", t.Name, dims)
		return t
	}
	t.Shape = []int64{1, 1, 1, 1}[:max(dims, 1)]
	for i := range dims {
		t.Shape[i] = int64(p.uint64())
	}
	code := p.uint32()
	if t.Type = graph.Type(code); code > 255 || !t.Type.Valid() {
		p.fail(fmt.Errorf("tensor %q has type %s, which weft cannot run: use a Q4_K_M, Q8_0 or F16 file of this model",
			t.Name, foreignTypeName(code)))
	} else if err := t.Check(); err != nil {
		p.damaged("%v", err)
	}
	return t
}

// locate makes the offsets absolute, and checks them against the file's size.
func (p *parser) locate(h *Header) {
	align, err := alignment(h.Metadata)
	if err != nil {
		p.damaged("%v", err)
		return
	}
	dataStart, end := roundUp(int64(p.at), align), int64(0)
	for i, t := range h.Tensors {
		if h.Offsets[i]%align != 0 {
			p.damaged("tensor %q is not aligned to %d bytes", t.Name, align)
		}
		h.Offsets[i] += dataStart
		end = max(end, h.Offsets[i]+t.Bytes())
	}
	if end > p.size {
		p.fail(tensorfile.CutOff(p.size, end))
	}
}

func alignment(m *Metadata) (int64, error) {
	n, ok := m.Int("general.alignment")
	if !ok {
		return defaultAlignment, nil
	}
	if n < 1 || n > maxAlignment || n&(n-1) != 0 {
		return 0, fmt.Errorf("general.alignment is %d, not a power of two up to %d", n, maxAlignment)
	}
	return n, nil
}

func roundUp(n, align int64) int64 { return (n + align - 1) / align * align }

// foreignTypes names the ggml types that package graph lacks.
var foreignTypes = map[uint32]string{
	9: "Q8_1", 15: "Q8_K", 24: "I8", 25: "I16", 27: "I64", 28: "F64", 31: "Q4_0_4_4", 32: "Q4_0_4_8", 33: "Q4_0_8_8",
}

func foreignTypeName(code uint32) string {
	return cmp.Or(foreignTypes[code], fmt.Sprintf("number %d", code))
}
