// Package modelfile reads a GGUF file or a Hugging Face folder as settings and named
// tensors. It knows the formats, and no family of models. Opening reads headers
// only: weights are read, and converted, on demand.
package modelfile

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/weft/weft/internal/format/gguf"
	"github.com/weft/weft/internal/format/safetensors"
	"github.com/weft/weft/internal/format/tensorfile"
	"github.com/weft/weft/internal/llm/tokenizer"
)

const getAgain = "download or convert the model again"

// Tensor is one weight.
type Tensor = tensorfile.Tensor

// Tensors are weights by their GGUF names.
type Tensors map[string]Tensor

// Change replaces each tensor whose name matches.
func (ts Tensors) Change(pattern string, change func(Tensor) (Tensor, error)) (err error) {
	matcher := regexp.MustCompile(pattern)
	for _, name := range slices.Sorted(maps.Keys(ts)) {
		if matcher.MatchString(name) {
			if ts[name], err = change(ts[name]); err != nil {
				return err
			}
		}
	}
	return nil
}

// File is an open model, whose tensors can be read until Close.
type File struct {
	Path     string
	IsFolder bool
	Kind     string // a GGUF's general.architecture, or a folder's model_type
	Settings Settings
	Sampling Sampling
	Embedder Embedder // complete after ReadEmbedder
	// Tensors is empty until Adopt has named them.
	Tensors Tensors

	stored    []string // the tensors' names in the file
	tensor    func(stored string) (Tensor, error)
	tokenizer func() (*tokenizer.Tokenizer, error)
	io.Closer
}

// Open opens a GGUF file (any one of its shards) or a Hugging Face folder.
func Open(path string) (*File, error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%s: %w: give a GGUF file, a Hugging Face folder, or a hub name such as owner/repo", path, fs.ErrNotExist)
	case err != nil:
		return nil, err
	case info.IsDir():
		return openFolder(path)
	case strings.EqualFold(filepath.Ext(path), ".safetensors"):
		return nil, fmt.Errorf("%s holds weights alone: give its folder, with config.json and tokenizer.json", path)
	}
	g, err := gguf.Open(path)
	if err != nil {
		return nil, err
	}
	f, err := FromGGUF(g.Metadata, g.Tensors)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), g.Close())
	}
	f.Path, f.Closer = path, g
	return f, nil
}

// FromGGUF is the model that a GGUF header describes. It needs no closing.
func FromGGUF(meta *gguf.Metadata, tensors []Tensor) (f *File, err error) {
	f = &File{tokenizer: sync.OnceValues(func() (*tokenizer.Tokenizer, error) { return tokenizer.FromGGUF(meta) })}
	f.Kind, _ = meta.String("general.architecture")
	f.Embedder.PairPrompt, _ = meta.String("tokenizer.chat_template.rerank")
	f.Settings = ggufSettings(meta, f.Kind+".")
	byName := Tensors{}
	for _, t := range tensors {
		f.stored, byName[t.Name] = append(f.stored, t.Name), t
	}
	f.tensor = func(name string) (Tensor, error) { return byName[name], nil }
	f.Sampling, err = ggufSampling(meta)
	return f, err
}

func openFolder(dir string) (f *File, err error) {
	// The tokenizer's files are read later, by name, and must still be this model's.
	checkUnchanged := tensorfile.WatchSettings(dir)
	f = &File{Path: dir, IsFolder: true, tokenizer: sync.OnceValues(func() (*tokenizer.Tokenizer, error) {
		t, err := tokenizer.FromFolder(dir)
		return t, cmp.Or(checkUnchanged(), err)
	})}
	f.Kind, f.Settings, err = readConfig(filepath.Join(dir, "config.json"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s has no config.json: give a Hugging Face model's folder, or a GGUF file by its own name", dir)
	} else if err != nil {
		return nil, err
	}
	if f.Sampling, err = folderSampling(dir); err != nil {
		return nil, err
	}
	weights, err := safetensors.OpenFolder(dir)
	if err != nil {
		return nil, err
	}
	f.stored, f.tensor, f.Closer = weights.Names(), weights.Tensor, weights
	return f, nil
}

// Adopt fills f.Tensors with the file's tensors, by the names that rename gives them. It leaves out
// those for which that is empty. Those of a folder get their GGUF names, and one that has none is an error.
func (f *File) Adopt(names Names, rename func(stored string) string) error {
	f.Tensors = make(Tensors, len(f.stored))
	for _, stored := range f.stored {
		name, known := rename(stored), true
		if name == "" {
			continue
		}
		if f.IsFolder {
			name, known = names.Translate(name)
		}
		if _, taken := f.Tensors[name]; !known || taken {
			return fmt.Errorf("tensor %.120q has no place in a %s model: this variant is not supported", stored, f.Kind)
		}
		t, err := f.tensor(stored)
		if err != nil {
			return err
		}
		t.Name = name
		f.Tensors[name] = t
	}
	return nil
}

// Tokenizer builds the tokenizer on first use. That takes a while for a large
// vocabulary, so call it while the weights are loading.
func (f *File) Tokenizer() (*tokenizer.Tokenizer, error) {
	t, err := f.tokenizer()
	if err != nil {
		return nil, fmt.Errorf("the tokenizer of %s: %w", f.Path, err)
	}
	return t, nil
}
