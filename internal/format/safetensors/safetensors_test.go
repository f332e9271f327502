package safetensors

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/tensorfile"
)

func encode(header, data string) string {
	return string(binary.LittleEndian.AppendUint64(nil, uint64(len(header)))) + header + data
}

var (
	first = encode(`{"__metadata__":{"format":"pt"},"w":{"dtype":"BF16","shape":[2,3],"data_offsets":[1,13]},`+
		`"mask":{"dtype":"BOOL","shape":[1],"data_offsets":[0,1]}}  `, "?aabbccddeeff")
	second = encode(`{"s":{"dtype":"F32","shape":[],"data_offsets":[0,4]}}`, "ssss")
)

const (
	single    = "model.safetensors"
	indexName = "model.safetensors.index.json"
	index     = `{"weight_map":{"w":"1.safetensors","mask":"1.safetensors","s":"2.safetensors"}}`
)

func folder(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, data := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(data), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestShardsReadAsOneFileInGGMLOrder(t *testing.T) {
	f, err := OpenFolder(folder(t, map[string]string{indexName: "\ufeff" + index, "1.safetensors": first, "2.safetensors": second}))
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	if !slices.Equal(f.Names(), []string{"mask", "s", "w"}) {
		t.Errorf("got the names %q", f.Names())
	}
	for data, want := range map[string]Tensor{
		"aabbccddeeff": {Name: "w", Type: graph.BF16, Shape: []int64{3, 2}},
		"ssss":         {Name: "s", Type: graph.F32, Shape: []int64{1}},
	} {
		got, err := f.Tensor(want.Name)
		if err != nil {
			t.Fatal(err)
		}
		raw, err := io.ReadAll(io.NewSectionReader(got.Source, 0, 100))
		if err != nil || string(raw) != data || got.Type != want.Type || !slices.Equal(got.Shape, want.Shape) {
			t.Errorf("got %v holding %q (%v), want %v", got, raw, err, want)
		}
	}
	if _, err := f.Tensor("mask"); err == nil || !strings.Contains(err.Error(), "BOOL") {
		t.Errorf("a boolean tensor gave the error %v", err)
	}
}

func TestAShardThatChangesGivesItsOldBytesOrAnError(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows does not replace an open file")
	}
	dir := folder(t, map[string]string{indexName: index, "1.safetensors": first, "2.safetensors": second, "new": strings.ToUpper(first)})
	f, err := OpenFolder(dir)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	t.Chdir(dir)
	if err := errors.Join(os.Rename("new", "1.safetensors"), os.WriteFile("2.safetensors", []byte(strings.ToUpper(second)), 0o600)); err != nil {
		t.Fatal(err)
	}
	read := func(name string) ([]byte, error) {
		tensor, _ := f.Tensor(name)
		return io.ReadAll(io.NewSectionReader(tensor.Source, 0, tensor.Bytes()))
	}
	if got, err := read("w"); string(got) != "aabbccddeeff" || err != nil {
		t.Errorf("the replaced shard gave %q, %v", got, err)
	}
	if got, err := read("s"); len(got) > 0 || !errors.Is(err, graph.ErrSourceChanged) {
		t.Errorf("the overwritten shard gave %q, %v", got, err)
	}
}

func TestBadFoldersAreRefusedByNameAndCause(t *testing.T) {
	for cause, files := range map[string]map[string]string{
		"has neither":        {"pytorch_model.bin": ""},
		"shard is missing":   {indexName: index, "1.safetensors": first},
		"is in both":         {indexName: index, "1.safetensors": first, "2.safetensors": first},
		"outside its folder": {indexName: `{"weight_map":{"w":"../1.safetensors"}}`},
		"lists no shards":    {indexName: `{}`},
		"git lfs pull":       {single: "version https://git-lfs.github.com/spec/v1\n"},
		"not a safetensors":  {single: "<!DOCTYPE html>"},
		"the limit is":       {single: "\xff\xff\xff\xff\xff\xff\xff\xff{}"},
		"header is damaged":  {single: encode(`{"w"`, "")},
		`"w" is damaged`:     {single: encode(`{"w":{"data_offsets":[4,0]}}`, "wwww")},
	} {
		dir := folder(t, files)
		if _, err := OpenFolder(dir); err == nil || !strings.Contains(err.Error(), cause) || !strings.Contains(err.Error(), dir) {
			t.Errorf("got the error %v, want one that names the file and says %q", err, cause)
		}
	}
}

func TestAFileCutAtAnyByteIsReportedAsCutOff(t *testing.T) {
	for size := range len(first) {
		if _, err := ReadHeader(strings.NewReader(first[:size]), int64(size)); !errors.Is(err, tensorfile.ErrCutOff) {
			t.Fatalf("at %d bytes: %v", size, err)
		}
	}
}

func FuzzReadHeader(f *testing.F) {
	f.Add([]byte(first))
	f.Add([]byte(second))
	f.Fuzz(func(t *testing.T, file []byte) {
		entries, _ := ReadHeader(bytes.NewReader(file), int64(len(file)))
		for name, e := range entries {
			if tensor, err := e.Tensor(name); err == nil && (e.Range[0] < 0 || e.Range[0]+tensor.Bytes() > int64(len(file))) {
				t.Fatalf("%v at %v lies outside the file", tensor, e.Range)
			}
		}
	})
}
