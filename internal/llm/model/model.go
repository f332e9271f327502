// Package model opens a language model, from a GGUF file or a Hugging Face
// folder, as one typed configuration and tensors under their GGUF names.
// Opening reads headers only. Weights are read, and converted, on demand.
package model

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/gguf/tensorfile"
	"github.com/weft/weft/internal/llm/tokenizer"
)

// Tensor is one weight.
type Tensor = tensorfile.Tensor

// Options change how a model is opened.
type Options struct {
	// Quantize is Q8_0 or Q4_0 to convert an unquantised model's matrices as
	// they are read. The zero value leaves them as they are.
	Quantize graph.Type
}

// CheckQuantize reports whether a model can be quantised to t as it loads.
func CheckQuantize(t graph.Type) error {
	if t != graph.Q8_0 && t != graph.Q4_0 {
		return fmt.Errorf("cannot quantize to %s at load: use q8_0 or q4_0, or a GGUF file of that type", t)
	}
	return nil
}

// Model is an open model. Its tensors can be read until Close.
type Model struct {
	Path     string
	Config   Config
	Sampling Sampling
	Tensors  map[string]Tensor

	tokenizer func() (*tokenizer.Tokenizer, error)
	files     io.Closer
}

// Open opens a GGUF file (any one of its shards) or a Hugging Face folder.
func Open(path string, opts Options) (*Model, error) {
	if opts.Quantize != graph.F32 {
		if err := CheckQuantize(opts.Quantize); err != nil {
			return nil, err
		}
	}
	m, err := openAny(path)
	if err != nil {
		return nil, err
	}
	m.tokenizer = sync.OnceValues(m.tokenizer)
	if err = m.regroup(); err == nil {
		err = m.convertTensors(opts.Quantize)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), m.Close())
	}
	return m, nil
}

func openAny(path string) (*Model, error) {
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
	return openGGUF(path)
}

// Tokenizer builds the tokenizer on first use. That takes a while for a large
// vocabulary, so call it while the weights are loading.
func (m *Model) Tokenizer() (*tokenizer.Tokenizer, error) {
	t, err := m.tokenizer()
	if err != nil {
		return nil, fmt.Errorf("the tokenizer of %s: %w", m.Path, err)
	}
	return t, nil
}

// Close closes the model's files.
func (m *Model) Close() error { return m.files.Close() }

const (
	tokenEmbedding    = "token_embd.weight"
	positionEmbedding = "position_embd.weight"
	tokenTypes        = "token_types.weight"
	router            = "ffn_gate_inp.weight"
	outputProjection  = "output.weight"
)

func (m *Model) convertTensors(quantize graph.Type) error {
	for name, t := range m.Tensors {
		if quantize != graph.F32 && t.Type.Quantized() {
			return errors.New("the file is quantised already: leave out --quantize")
		}
		m.Tensors[name] = convert(t, m.storedType(t, quantize))
	}
	return nil
}

func (m *Model) storedType(t Tensor, quantize graph.Type) graph.Type {
	_, untied := m.Tensors[outputProjection]
	switch {
	case len(t.Shape) == 1 || strings.HasSuffix(t.Name, router): // a rounded score can choose another expert
		return graph.F32
	case quantize == graph.F32 || t.Name == positionEmbedding || t.Shape[0]%quantize.BlockLen() != 0:
		return t.Type
	case t.Name == outputProjection || t.Name == tokenEmbedding && !untied:
		return graph.Q8_0 // the logits suffer most from four bits
	}
	return quantize
}
