// Package safetensors reads safetensors files, whole or in shards.
package safetensors

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/tensorfile"
)

// Tensor is one named array in a file. Its shape is in ggml's order, the
// reverse of the file's.
type Tensor = tensorfile.Tensor

// File is an open checkpoint: one file, or all of its shards.
type File struct {
	path    string
	entries map[string]located
	shards  []*tensorfile.File
}

type located struct {
	Entry
	shard *tensorfile.File
	// scales is set for quantised weights, whose scales were a tensor of their own.
	scales *located
}

func (e located) section() graph.FileSource {
	return e.shard.Section(e.Range[0], e.Range[1]-e.Range[0])
}

// Open reads the header of one file. The tensors' sources work until Close.
func Open(path string) (*File, error) {
	f := &File{path: path, entries: map[string]located{}}
	if err := f.add(path); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	f.foldScales()
	return f, nil
}

// OpenFolder opens dir's model.safetensors, or else the shards that
// model.safetensors.index.json lists.
func OpenFolder(dir string) (*File, error) {
	f, err := Open(filepath.Join(dir, "model.safetensors"))
	if !errors.Is(err, fs.ErrNotExist) {
		return f, err
	}
	names, err := shardNames(filepath.Join(dir, "model.safetensors.index.json"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s has neither model.safetensors nor model.safetensors.index.json: download the model's safetensors weights", dir)
	} else if err != nil {
		return nil, err
	}
	f = &File{path: dir, entries: map[string]located{}}
	for _, name := range names {
		path := filepath.Join(dir, name)
		err := f.add(path)
		if errors.Is(err, fs.ErrNotExist) {
			err = fmt.Errorf("a shard is missing: download %s", path)
		}
		if err != nil {
			return nil, errors.Join(err, f.Close())
		}
	}
	f.foldScales()
	return f, nil
}

func shardNames(indexPath string) ([]string, error) {
	var index struct {
		WeightMap map[string]string `json:"weight_map"`
	}
	if err := tensorfile.ReadJSON(indexPath, &index); err != nil {
		return nil, err
	}
	names := slices.Compact(slices.Sorted(maps.Values(index.WeightMap)))
	for _, name := range names {
		if !filepath.IsLocal(name) {
			return nil, fmt.Errorf("%s names the shard %q, which is outside its folder", indexPath, name)
		}
	}
	if len(names) == 0 {
		return nil, fmt.Errorf("%s lists no shards: download it again", indexPath)
	}
	return names, nil
}

func (f *File) add(path string) error {
	shard, err := tensorfile.Open(path)
	if err != nil {
		return err
	}
	f.shards = append(f.shards, shard)
	entries, err := ReadHeader(shard, shard.Size)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	for name, e := range entries {
		if other, taken := f.entries[name]; taken {
			return fmt.Errorf("tensor %q is in both %s and %s: download the shards again", name, other.shard.Name(), path)
		}
		f.entries[name] = located{Entry: e, shard: shard}
	}
	return nil
}

// Names lists the tensors in alphabetical order. Quantised weights and their scales
// are one tensor, under the name that the weights have when they are not quantised.
func (f *File) Names() []string { return slices.Sorted(maps.Keys(f.entries)) }

// Tensor returns the tensor with the given name.
func (f *File) Tensor(name string) (Tensor, error) {
	e, ok := f.entries[name]
	if !ok {
		return Tensor{}, fmt.Errorf("%s has no tensor %q", f.path, name)
	}
	t, err := e.read(name)
	if err != nil {
		return Tensor{}, fmt.Errorf("%s: %w", e.shard.Name(), err)
	}
	return t, nil
}

func (e located) read(name string) (Tensor, error) {
	switch {
	case e.DType == "F8_E4M3":
		return readFP8(name, e)
	case e.scales != nil && e.DType == "I32":
		return readInt4(name, e)
	case e.scales != nil:
		return readMXFP4(name, e)
	case e.DType == "I64":
		return readI64(name, e)
	}
	t, err := e.Tensor(name)
	t.Source = e.section()
	return t, err
}

// Close closes every shard.
func (f *File) Close() error {
	var err error
	for _, shard := range f.shards {
		err = errors.Join(err, shard.Close())
	}
	return err
}
