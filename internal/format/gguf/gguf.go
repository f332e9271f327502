// Package gguf reads and writes GGUF files, whole or in shards. The reader
// checks every count against a limit and the file's size before it allocates.
package gguf

import (
	"errors"
	"fmt"
	"io/fs"
	"regexp"

	"github.com/weft/weft/internal/format/tensorfile"
)

// File is an open model: one file, or all of its shards.
type File struct {
	Metadata *Metadata
	Tensors  []Tensor
	byName   map[string]int
	shards   []*tensorfile.File
}

// Open reads the header of the file at path, which may be any shard of a set.
// The tensors' sources work until Close.
func Open(path string) (*File, error) {
	f := &File{byName: map[string]int{}}
	if err := f.load(path); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// Tensor returns the tensor with the given name.
func (f *File) Tensor(name string) (Tensor, error) {
	i, ok := f.byName[name]
	if !ok {
		return Tensor{}, fmt.Errorf("%s has no tensor %q", f.shards[0].Name(), name)
	}
	return f.Tensors[i], nil
}

// Close closes every shard.
func (f *File) Close() error {
	var err error
	for _, shard := range f.shards {
		err = errors.Join(err, shard.Close())
	}
	return err
}

var shardName = regexp.MustCompile(`(?is)^(.*-)(\d{5})(-of-(\d{5})\.gguf)$`)

func (f *File) load(path string) error {
	file, header, err := openShard(path)
	if err != nil {
		return err
	}
	count, _ := header.Metadata.Int("split.count")
	if count <= 1 {
		return f.add(file, header)
	}
	if err := file.Close(); err != nil {
		return err
	}
	parts := shardName.FindStringSubmatch(path)
	if parts == nil || parts[4] != fmt.Sprintf("%05d", count) {
		return fmt.Errorf("%s is one of %d shards: keep them in one folder, named like NAME-00001-of-%05d.gguf", path, count, count)
	}
	for i := range count {
		if err := f.addShard(fmt.Sprintf("%s%05d%s", parts[1], i+1, parts[3]), i, count); err != nil {
			return err
		}
	}
	if want, ok := f.Metadata.Int("split.tensors.count"); ok && want != int64(len(f.Tensors)) {
		return fmt.Errorf("%s: the shards hold %d tensors, not %d: download them all again", path, len(f.Tensors), want)
	}
	return nil
}

func (f *File) addShard(path string, index, count int64) error {
	file, header, err := openShard(path)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("shard %d of %d is missing: download %s", index+1, count, path)
	} else if err != nil {
		return err
	}
	if got, ok := header.Metadata.Int("split.no"); !ok || got != index {
		err := fmt.Errorf("%s is not shard %d of this model: download it again", path, index+1)
		return errors.Join(err, file.Close())
	}
	return f.add(file, header)
}

func (f *File) add(file *tensorfile.File, header *Header) error {
	f.shards = append(f.shards, file)
	if f.Metadata == nil {
		f.Metadata = header.Metadata
	}
	for i, t := range header.Tensors {
		if _, taken := f.byName[t.Name]; taken {
			return fmt.Errorf("%s: tensor %q appears twice: download the file again", file.Name(), t.Name)
		}
		t.Source = file.Section(header.Offsets[i], t.Bytes())
		f.byName[t.Name] = len(f.Tensors)
		f.Tensors = append(f.Tensors, t)
	}
	return nil
}

func openShard(path string) (*tensorfile.File, *Header, error) {
	file, err := tensorfile.Open(path)
	if err != nil {
		return nil, nil, err
	}
	header, err := ReadHeader(file, file.Size)
	if err != nil {
		return nil, nil, errors.Join(fmt.Errorf("%s: %w", path, err), file.Close())
	}
	return file, header, nil
}
