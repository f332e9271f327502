package main

import (
	"fmt"
	"log"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"github.com/weft/weft/graph"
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

// generateEvenlyRouted returns a model of Qwen3.5's shapes whose tokens choose their experts evenly. In a
// plain random model all hidden states soon point one way, and most experts are never chosen. Here
// the embedding outweighs the layers, so each token chooses its own.
func generateEvenlyRouted(dir string, layers int64, head bool) (string, error) {
	const preset, embedding = "qwen3.5-35b-a3b", "token_embd"
	spec, err := synth.Preset(preset, "Q4_K_M")
	if err != nil {
		return "", err
	}
	spec.Layers, spec.DraftHead, spec.Types, spec.Ranges = layers, head, map[string]graph.Type{embedding: graph.Q4_0}, maps.Clone(spec.Ranges)
	spec.Ranges[embedding+".weight"] = [2]float32{-100, 100}
	path := filepath.Join(dir, fmt.Sprintf("%s-%d-layers-evenly-routed-Q4_K_M.gguf", preset, layers))
	return path, generate(path, spec)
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
