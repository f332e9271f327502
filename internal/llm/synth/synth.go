// Package synth writes GGUF models with seeded random weights and a working
// tokenizer: tiny ones for tests, and ones of real shapes for benchmarks.
package synth

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/gguf"
	"github.com/weft/weft/internal/llm/models"
)

// Spec describes a model. Equal specs give equal files.
type Spec struct {
	models.Shape
	// Mix is the weights' types: "Q4_0" and "Q4_K_M" vary by tensor as in
	// llama.cpp, and any other name of a graph.Type is used throughout.
	Mix  string
	Seed uint64
	// Template is the chat template. The default is ChatML, without tools.
	Template string
}

// WriteFile writes the model to path, where it appears only once it is whole.
func (s Spec) WriteFile(path string) error {
	f, err := os.Create(path + ".partial")
	if err != nil {
		return err
	}
	w := bufio.NewWriterSize(f, 1<<20)
	if err := errors.Join(s.Write(w), w.Flush(), f.Close()); err != nil {
		return errors.Join(err, os.Remove(f.Name()))
	}
	return os.Rename(f.Name(), path)
}

// WriteHollow writes the header, and leaves a hole for the weights. Where files
// can be sparse, that lets a model of any size be opened and planned.
func (s Spec) WriteHollow(path string) error {
	meta, l, err := s.describe()
	if err != nil {
		return err
	}
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	size, err := gguf.WriteHeader(f, meta, l.tensors)
	if err == nil {
		err = cmp.Or(f.Truncate(size), s.writeValues(f))
	}
	return errors.Join(err, f.Close())
}

// writeValues fills in a hollow file the vectors that the shape gives, since opening a model reads them.
func (s Spec) writeValues(f *os.File) error {
	written, err := gguf.Open(f.Name())
	if err != nil {
		return err
	}
	defer written.Close()
	for _, t := range written.Tensors {
		if values := s.Values[t.Name]; values != nil {
			if _, err := f.WriteAt(graph.Floats(values).Bytes, t.Source.Origin().Offset); err != nil {
				return err
			}
		}
	}
	return nil
}

// Write streams the model to w.
func (s Spec) Write(w io.Writer) error {
	meta, l, err := s.describe()
	if err != nil {
		return err
	}
	rng := rand.New(rand.NewPCG(s.Seed, 0))
	return gguf.Write(w, meta, l.tensors, func(w io.Writer, t gguf.Tensor) error { return l.fills[t.Name](w, t, rng) })
}

// Tensors lists the model's tensors, without their data.
func (s Spec) Tensors() ([]gguf.Tensor, error) {
	_, l, err := s.layout()
	if err != nil {
		return nil, err
	}
	return l.tensors, nil
}

func (s Spec) describe() (*gguf.Metadata, *layout, error) {
	if s.Vocab < minVocab {
		return nil, nil, fmt.Errorf("the vocabulary has %d tokens, and needs at least %d", s.Vocab, minVocab)
	}
	meta, l, err := s.layout()
	if err != nil {
		return nil, nil, err
	}
	meta.SetString("general.name", "Random weights")
	meta.SetUint32("general.file_type", l.mix.fileType)
	meta.SetUint32("general.quantization_version", 2)
	if causal, known := meta.Bool(s.Arch + ".attention.causal"); known && !causal {
		addWordPieces(meta, int(s.Vocab))
	} else {
		addVocabulary(meta, int(s.Vocab), s.Merges)
		meta.SetString("tokenizer.chat_template", cmp.Or(s.Template, chatTemplate))
	}
	return meta, l, nil
}
