package model

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/weft/weft/internal/gguf/tensorfile"
	"github.com/weft/weft/internal/llm/tokenizer"
	"github.com/weft/weft/internal/safetensors"
)

func openFolder(dir string) (*Model, error) {
	m := &Model{Path: dir, tokenizer: func() (*tokenizer.Tokenizer, error) { return tokenizer.FromFolder(dir) }}
	configPath := filepath.Join(dir, "config.json")
	hf, err := readHFConfig(configPath)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s has no config.json: give a Hugging Face model's folder, or a GGUF file by its own name", dir)
	} else if err != nil {
		return nil, err
	}
	if m.Config, err = hf.config(); err != nil {
		return nil, fmt.Errorf("%s: %w", configPath, err)
	}
	family := families[m.Config.Arch]
	if family.embeds {
		if m.Config.Pooling, err = folderPooling(dir); err != nil {
			return nil, err
		}
	}
	err = tensorfile.ReadJSON(filepath.Join(dir, "generation_config.json"), &m.Sampling)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	weights, err := safetensors.OpenFolder(dir)
	if err != nil {
		return nil, err
	}
	m.files = weights
	if m.Tensors, err = renameTensors(weights, family); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	if _, ok := m.Tensors[outputProjection]; !ok && !family.embeds && hf.Tied != nil && !*hf.Tied {
		return nil, errors.Join(fmt.Errorf("%s has no lm_head.weight, so it cannot predict text: use a causal language model", dir), m.Close())
	}
	return m, nil
}

func renameTensors(weights *safetensors.File, f family) (map[string]Tensor, error) {
	tensors := map[string]Tensor{}
	for _, name := range weights.Names() {
		renamed, ok := f.ggufName(name)
		if !ok {
			continue
		}
		t, err := weights.Tensor(name)
		if err != nil {
			return nil, err
		}
		if t.Name = renamed; f.conv1D && len(t.Shape) == 2 && strings.HasPrefix(renamed, "blk.") {
			t = transpose(t)
		}
		if f.gainsLessOne && strings.HasSuffix(renamed, "norm.weight") {
			t = addOne(t)
		}
		tensors[renamed] = t
	}
	return tensors, nil
}
