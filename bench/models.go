package main

import (
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/weft/weft/internal/llm/synth"
)

const densePreset = "llama-3.2-1b"

// generateModels returns a file of random weights in the preset's shapes for
// each mix, and writes those that dir lacks. Speed depends on shapes and types alone.
// Unless layers is 0, the model has only so many.
func generateModels(dir, preset string, layers int64, mixes []string) ([]string, error) {
	var paths []string
	for _, mix := range mixes {
		spec, err := synth.Preset(preset, mix)
		if err != nil {
			return nil, err
		}
		name := preset
		if layers > 0 {
			name, spec.Layers = fmt.Sprintf("%s-%d-layers", preset, layers), layers
		}
		path := filepath.Join(dir, name+"-random-"+strings.ToUpper(mix)+".gguf")
		paths = append(paths, path)
		if err := generate(path, spec); err != nil {
			return nil, err
		}
	}
	return paths, nil
}

// generate writes a model, unless its file is there.
func generate(path string, spec synth.Spec) error {
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	log.Print("generating ", path)
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return err
	}
	return spec.WriteFile(path)
}
