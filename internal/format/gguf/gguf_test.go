package gguf

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/tensorfile"
)

func sampleMetadata() *Metadata {
	m := &Metadata{}
	m.SetString("name", "wéft")
	m.SetUint32("layers", 7)
	m.SetFloat32("epsilon", 0.25)
	m.SetBool("flag", true)
	m.SetStrings("words", []string{"a", "", "ccc"})
	m.SetInt32s("kinds", []int32{-1, 2})
	m.SetFloat32s("scores", []float32{0.5, -3})
	return m
}

func vector(name string) Tensor { return Tensor{Name: name, Type: graph.Q8_0, Shape: []int64{32, 3}} }

func content(t Tensor) []byte { return bytes.Repeat([]byte(t.Name[:1]), int(t.Bytes())) }

func encode(tb testing.TB, meta *Metadata, tensors ...Tensor) []byte {
	tb.Helper()
	var file bytes.Buffer
	err := Write(&file, meta, tensors, func(w io.Writer, t Tensor) error {
		_, err := w.Write(content(t))
		return err
	})
	if err != nil {
		tb.Fatal(err)
	}
	return file.Bytes()
}

func save(t *testing.T, dir, name string, data []byte) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func open(t *testing.T, path string) *File {
	t.Helper()
	f, err := Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { f.Close() })
	return f
}

func wantContents(t *testing.T, f *File, names ...string) {
	t.Helper()
	for _, name := range names {
		tensor, err := f.Tensor(name)
		if err != nil {
			t.Fatal(err)
		}
		got, err := io.ReadAll(io.NewSectionReader(tensor.Source, 0, 1<<20))
		if err != nil || !bytes.Equal(got, content(vector(name))) {
			t.Errorf("tensor %s holds %q (%v)", name, got, err)
		}
		origin := tensor.Source.Origin()
		if whole, err := os.ReadFile(origin.Path); err != nil || !bytes.HasPrefix(whole[origin.Offset:], got) {
			t.Errorf("tensor %s is not at its origin %v (%v)", name, origin, err)
		}
	}
}

func wantRefusal(t *testing.T, path string, mentions ...string) {
	t.Helper()
	_, err := Open(path)
	for _, want := range mentions {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got the error %v, want one that mentions %q", err, want)
		}
	}
}

func TestWhatIsWrittenReadsBack(t *testing.T) {
	meta := sampleMetadata()
	meta.SetUint32("general.alignment", 256)
	f := open(t, save(t, t.TempDir(), "m.gguf", encode(t, meta, vector("a"), vector("b"))))
	wantContents(t, f, "a", "b")
	m := f.Metadata
	got := []string{
		fmt.Sprint(m.String("name")), fmt.Sprint(m.Int("layers")), fmt.Sprint(m.Float("epsilon")), fmt.Sprint(m.Bool("flag")),
		fmt.Sprint(m.Strings("words")), fmt.Sprint(m.Int32s("kinds")), fmt.Sprint(m.Float32s("scores")),
	}
	want := []string{"wéfttrue", "7 true", "0.25 true", "true true", "[a  ccc] true", "[-1 2] true", "[0.5 -3] true"}
	if !slices.Equal(got, want) || !slices.Equal(m.Keys(), meta.Keys()) {
		t.Errorf("got %q under the keys %q, want %q", got, m.Keys(), want)
	}
}

func TestAGetterOfAnotherTypeReportsFalse(t *testing.T) {
	m := sampleMetadata()
	_, text := m.String("layers")
	_, number := m.Int("kinds")
	_, flag := m.Bool("absent")
	_, list := m.Int32s("words")
	if text || number || flag || list {
		t.Errorf("got %v %v %v %v", text, number, flag, list)
	}
}

func TestAFileCutAtAnyByteIsReportedAsCutOff(t *testing.T) {
	whole := encode(t, sampleMetadata(), vector("a"))
	for size := range len(bytes.TrimRight(whole, "\x00")) {
		if _, err := ReadHeader(bytes.NewReader(whole[:size]), int64(size)); !errors.Is(err, tensorfile.ErrCutOff) {
			t.Fatalf("at %d bytes: %v", size, err)
		}
	}
}

func TestAFileThatShrinksWhileOpenGivesAnError(t *testing.T) {
	path := save(t, t.TempDir(), "m.gguf", encode(t, sampleMetadata(), vector("a")))
	tensor := open(t, path).Tensors[0]
	if err := os.Truncate(path, tensor.Source.Origin().Offset+5); err != nil {
		t.Fatal(err)
	}
	if _, err := tensor.Source.ReadAt(make([]byte, 10), 0); !errors.Is(err, tensorfile.ErrCutOff) {
		t.Errorf("got %v", err)
	}
}

func TestBadFilesAreRefusedByNameAndCause(t *testing.T) {
	good := encode(t, &Metadata{}, vector("a"))
	patched := func(at int, b ...byte) []byte { return slices.Concat(good[:at], b, good[at+len(b):]) }
	const dimsAt = 24 + 8 + 1
	for cause, data := range map[string][]byte{
		"git lfs pull":      []byte("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"),
		"not a GGUF file":   []byte("<!DOCTYPE html>"),
		"cut off":           {},
		"version 1":         patched(4, 1),
		"big-endian":        patched(4, 0, 0, 0, 3),
		"tensors, and the":  patched(8, 0, 0, 0, 0, 1),
		"bytes in a name":   patched(24, 0, 0, 0, 0, 0, 0, 0, 0x80),
		"9 dimensions":      patched(dimsAt, 9),
		"not whole q8_0":    patched(dimsAt+4, 33),
		"impossible shape":  patched(dimsAt+4+7, 0x40),
		"Q8_K":              patched(dimsAt+4+16, 15),
		"number 264":        patched(dimsAt+4+16, 8, 1),
		"not aligned":       patched(dimsAt+4+16+4, 1),
		`"a" appears twice`: encode(t, &Metadata{}, vector("a"), vector("a")),
	} {
		wantRefusal(t, save(t, t.TempDir(), "bad.gguf", data), "bad.gguf", cause)
	}
}

func TestAnyShardOpensTheWholeSet(t *testing.T) {
	dir := t.TempDir()
	var paths []string
	for i, name := range []string{"a", "b", "c"} {
		meta := &Metadata{}
		if i == 0 {
			meta = sampleMetadata()
		}
		meta.SetUint32("split.no", uint32(i))
		meta.SetUint32("split.count", 3)
		meta.SetUint32("split.tensors.count", 3)
		paths = append(paths, save(t, dir, fmt.Sprintf("m-%05d-of-00003.gguf", i+1), encode(t, meta, vector(name))))
	}
	for _, path := range paths {
		f := open(t, path)
		if wantContents(t, f, "a", "b", "c"); !f.Metadata.Has("name") {
			t.Errorf("%s lacks the first shard's metadata", path)
		}
		f.Close()
	}
	renamed := filepath.Join(dir, "alone.gguf")
	if err := os.Rename(paths[1], renamed); err != nil {
		t.Fatal(err)
	}
	wantRefusal(t, paths[0], "shard 2 of 3 is missing", paths[1])
	wantRefusal(t, renamed, "one of 3 shards")
	if err := os.Link(paths[2], paths[1]); err != nil {
		t.Fatal(err)
	}
	wantRefusal(t, paths[0], "is not shard 2")
}

func largeVocabulary(tb testing.TB) []byte {
	meta := &Metadata{}
	meta.SetStrings("tokens", slices.Repeat([]string{"Ġtoken"}, 128256))
	meta.SetStrings("merges", slices.Repeat([]string{"Ġtok ens"}, 280147))
	return encode(tb, meta)
}

func TestAHeaderLargerThanOneReadKeepsEveryValue(t *testing.T) {
	file := largeVocabulary(t)
	h, err := ReadHeader(bytes.NewReader(file), int64(len(file)))
	if err != nil {
		t.Fatal(err)
	}
	if merges, _ := h.Metadata.Strings("merges"); !slices.Equal(merges, slices.Repeat([]string{"Ġtok ens"}, 280147)) {
		t.Errorf("the %d merges differ from those written", len(merges))
	}
}

func BenchmarkReadHeaderWithLlama3Vocabulary(b *testing.B) {
	file := largeVocabulary(b)
	for b.Loop() {
		if _, err := ReadHeader(bytes.NewReader(file), int64(len(file))); err != nil {
			b.Fatal(err)
		}
	}
}

func FuzzReadHeader(f *testing.F) {
	f.Add(encode(f, sampleMetadata(), vector("a"), vector("b")))
	f.Fuzz(func(t *testing.T, file []byte) {
		h, err := ReadHeader(bytes.NewReader(file), int64(len(file)))
		if err != nil {
			return
		}
		for i, tensor := range h.Tensors {
			if h.Offsets[i] < 0 || tensor.Bytes() < 1 || h.Offsets[i]+tensor.Bytes() > int64(len(file)) {
				t.Fatalf("%v at %d lies outside the file", tensor, h.Offsets[i])
			}
		}
		for _, key := range h.Metadata.Keys() {
			h.Metadata.String(key)
			h.Metadata.Float(key)
			h.Metadata.Bool(key)
			h.Metadata.Strings(key)
			h.Metadata.Int32s(key)
			h.Metadata.Float32s(key)
		}
	})
}
