// Package lora merges a low-rank adapter into a model's weights as they are read.
package lora

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/weft/weft/internal/llm/model"
)

const (
	embedding = "token_embd.weight"
	head      = "output.weight"
)

// Apply merges the adapter at path, a llama.cpp GGUF file or a PEFT folder, into
// m's tensors. A quantised matrix becomes Q8_0, since fewer bits would round the
// change away. After an error m is as it was.
func Apply(m *model.Model, path string) error {
	changes, err := read(m, path)
	if err == nil && len(changes) == 0 {
		err = errors.New("it changes no weights: give a LoRA adapter")
	}
	merged := map[string]model.Tensor{}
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

func read(m *model.Model, path string) ([]change, error) {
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
func matrix(m *model.Model, name string) (model.Tensor, bool) {
	t, ok := m.Tensors[name]
	if !ok && name == head {
		t, ok = m.Tensors[embedding]
		t.Name = head
	}
	return t, ok && len(t.Shape) > 1
}

// targets lists the tensors of m whose rows make up the named one. There are
// several where the model has taken a fused projection apart.
func targets(m *model.Model, name string) (parts []model.Tensor) {
	names := []string{name}
	if block, ok := strings.CutSuffix(name, "attn_qkv.weight"); ok && m.Tensors[name].Source == nil {
		names = []string{block + "attn_q.weight", block + "attn_k.weight", block + "attn_v.weight"}
	} else if block, ok := strings.CutSuffix(name, "ffn_up.weight"); ok && m.Config.Arch == "phi3" {
		names = []string{block + "ffn_gate.weight", name}
	}
	for _, name := range names {
		t, ok := matrix(m, name)
		if !ok {
			return nil
		}
		parts = append(parts, t)
	}
	return parts
}

// change is what an adapter adds to a matrix, or to each of a stack: scale × left × right.
type change struct {
	name        string
	left, right factor // with a row for each of the matrix's, and for each rank
	scale       float32
	interleaved bool // as in model.Rope
}

func (c change) mergeInto(merged map[string]model.Tensor, m *model.Model) error {
	const advice = "use the model that the adapter was trained on"
	parts, rows := targets(m, c.name), int64(0)
	if parts == nil {
		return fmt.Errorf("it changes the matrix %.80q, which the model lacks: %s", c.name, advice)
	}
	for _, t := range parts {
		rows += t.Shape[1]
	}
	columns, stack := parts[0].Shape[0], model.Tensor{Shape: parts[0].Shape[2:]}.Len()
	if c.left.rows != rows || c.left.columns != c.right.rows || c.right.columns != columns || c.left.stack != stack || c.right.stack != stack {
		return fmt.Errorf("its factors for %q are %s and %s, and the model's matrix is %d × %d: %s", c.name, c.left, c.right, rows, columns, advice)
	}
	first := int64(0)
	for _, t := range parts {
		part := c
		part.left, first = c.left.cut(first, t.Shape[1]), first+t.Shape[1]
		rotated := slices.ContainsFunc([]string{".attn_q.weight", ".attn_k.weight"}, func(s string) bool { return strings.HasSuffix(t.Name, s) })
		if rotated && c.interleaved != m.Config.Rope.Interleaved {
			part.left = part.left.regrouped(m.Config.HeadDim, m.Config.Rope.Interleaved)
		}
		merged[t.Name] = merge(t, part)
	}
	return nil
}
