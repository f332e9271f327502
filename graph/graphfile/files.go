package graphfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/gguf"
	"github.com/weft/weft/internal/format/npy"
	"github.com/weft/weft/internal/format/safetensors"
	"github.com/weft/weft/internal/format/tensorfile"
	"github.com/weft/weft/internal/suggest"
)

// tensorFiles opens the files that a graph file names, each once.
type tensorFiles struct {
	dir      string // of the graph file
	archives map[string]archive
	arrays   map[request]graph.Data
}

// An archive is an open file of many tensors.
type archive struct {
	io.Closer
	names  []string
	tensor func(name string) (tensorfile.Tensor, error)
}

type request struct {
	path, name string
	convert    bool
	as         graph.Type
}

type weight struct {
	typ    graph.Type
	shape  []int64
	source graph.Source
}

func newTensorFiles(dir string) *tensorFiles {
	return &tensorFiles{dir: dir, archives: map[string]archive{}, arrays: map[request]graph.Data{}}
}

func (f *tensorFiles) Close() error {
	var errs []error
	for _, a := range f.archives {
		errs = append(errs, a.Close())
	}
	clear(f.archives)
	return errors.Join(errs...)
}

func (f *tensorFiles) tensor(r request) (weight, error) {
	if !filepath.IsAbs(r.path) {
		r.path = filepath.Join(f.dir, r.path)
	}
	switch strings.ToLower(filepath.Ext(r.path)) {
	case ".npy":
		return f.array(r)
	case ".safetensors":
		return f.fromArchive(r, openSafetensors)
	case ".gguf":
		return f.fromArchive(r, openGGUF)
	}
	return weight{}, fmt.Errorf("%s: a tensor's file must end in .npy, .safetensors or .gguf", r.path)
}

func (f *tensorFiles) array(r request) (weight, error) {
	r.name = ""
	d, cached := f.arrays[r]
	if !cached {
		var err error
		if r.convert {
			d, err = npy.ReadFileAs(r.path, r.as)
		} else {
			d, err = npy.ReadFile(r.path)
		}
		if err != nil {
			return weight{}, err
		}
		f.arrays[r] = d
	}
	return weight{d.Type, d.Shape, bytes.NewReader(d.Bytes)}, nil
}

func (f *tensorFiles) fromArchive(r request, open func(path string) (archive, error)) (weight, error) {
	a, opened := f.archives[r.path]
	if !opened {
		var err error
		if a, err = open(r.path); err != nil {
			return weight{}, err
		}
		f.archives[r.path] = a
	}
	t, err := a.tensor(r.name)
	if err != nil {
		if near, _ := suggest.Nearest(r.name, a.names); near != r.name {
			err = fmt.Errorf("%s has no tensor %.80q: %s", r.path, r.name, suggest.Hint(r.name, a.names))
		}
		return weight{}, err
	}
	if r.convert && r.as != t.Type {
		return weight{}, fmt.Errorf("%q is %s in %s, not %s: remove the type, and convert it with a copy node", r.name, t.Type, r.path, r.as)
	}
	return weight{t.Type, t.Shape, t.Source}, nil
}

func openSafetensors(path string) (archive, error) {
	file, err := safetensors.Open(path)
	if err != nil {
		return archive{}, err
	}
	return archive{file, file.Names(), file.Tensor}, nil
}

func openGGUF(path string) (archive, error) {
	file, err := gguf.Open(path)
	if err != nil {
		return archive{}, err
	}
	names := make([]string, len(file.Tensors))
	for i, t := range file.Tensors {
		names[i] = t.Name
	}
	return archive{file, names, file.Tensor}, nil
}
