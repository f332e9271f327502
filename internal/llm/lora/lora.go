// Package lora merges a low-rank adapter into a model's weights as they are read.
package lora

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/models"
)

const (
	embedding = "token_embd.weight"
	head      = "output.weight"
)

// Apply merges the adapter at path, a llama.cpp GGUF file or a PEFT folder, into
// m's tensors. A quantised matrix becomes Q8_0, since fewer bits would round the
// change away. After an error m is as it was.
func Apply(m *models.Model, path string) error {
	changes, err := read(m, path)
	if err == nil && len(changes) == 0 {
		err = errors.New("it changes no weights: give a LoRA adapter")
	}
	merged := map[string]modelfile.Tensor{}
	for _, c := range changes {
		if err == nil {
			err = c.mergeInto(merged, m)
		}
	}
	if err != nil {
		return fmt.Errorf("the adapter %s: %w", path, err)
	}
	// The adapter was trained to change one use of a tied embedding, and not the other.
	if _, changed := merged[embedding]; changed && !m.Config.Embeds() {
		m.Tensors[head], _ = matrix(m, head)
	}
	maps.Copy(m.Tensors, merged)
	return nil
}

func read(m *models.Model, path string) ([]change, error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%w: give a GGUF adapter or a PEFT folder", fs.ErrNotExist)
	case err != nil:
		return nil, err
	case info.IsDir():
		return readPEFT(m, path)
	case strings.EqualFold(filepath.Ext(path), ".safetensors"):
		return nil, errors.New("it holds weights alone: give its folder, with adapter_config.json")
	}
	return readGGUF(m, path)
}

// matrix finds a tensor of m, where the head may be the embedding.
func matrix(m *models.Model, name string) (modelfile.Tensor, bool) {
	t, ok := m.Tensors[name]
	if !ok && name == head {
		t, ok = m.Tensors[embedding]
		t.Name = head
	}
	return t, ok && len(t.Shape) > 1
}

// change is what an adapter adds to a matrix, or to each of a stack: scale × left × right.
type change struct {
	name        string
	left, right factor // with a row for each of the matrix's, and for each rank
	scale       float32
	fromGGUF    bool
}

func (c change) mergeInto(merged map[string]modelfile.Tensor, m *models.Model) error {
	const advice = "use the model that the adapter was trained on"
	t, ok := matrix(m, c.name)
	if !ok {
		return fmt.Errorf("it changes the matrix %.80q, which the model lacks: %s", c.name, advice)
	}
	columns, rows, stack := t.Shape[0], t.Shape[1], modelfile.Tensor{Shape: t.Shape[2:]}.Len()
	if c.left.rows != rows || c.left.columns != c.right.rows || c.right.columns != columns || c.left.stack != stack || c.right.stack != stack {
		return fmt.Errorf("its factors for %q are %s and %s, and the model's matrix is %d × %d: %s", c.name, c.left, c.right, rows, columns, advice)
	}
	if c.fromGGUF == m.IsFolder && !m.FormatsAgreeOn(c.name) {
		rotated := strings.HasSuffix(c.name, ".attn_q.weight") || strings.HasSuffix(c.name, ".attn_k.weight")
		if !rotated || m.InterleavedHeads() == 0 {
			return fmt.Errorf("a GGUF and a folder order the values of %q differently: use an adapter in the model's own format", c.name)
		}
		c.left = c.left.regrouped(m.InterleavedHeads(), !m.IsFolder)
	}
	merged[t.Name] = merge(t, c)
	return nil
}
