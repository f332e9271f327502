package main

import (
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/weft/weft/internal/llm/synth"
)

const densePreset = "llama-3.2-1b"

// generateModels returns a file of random weights in the preset's shapes for
// each mix, and writes those that dir lacks. Speed depends on shapes and types alone.
func generateModels(dir, preset string, mixes []string) ([]string, error) {
	var paths []string
	for _, mix := range mixes {
		spec, err := synth.Preset(preset, mix)
		if err != nil {
			return nil, err
		}
		path := filepath.Join(dir, preset+"-random-"+strings.ToUpper(mix)+".gguf")
		paths = append(paths, path)
		if _, err := os.Stat(path); err == nil {
			continue
		}
		log.Print("generating ", path)
		if err := os.MkdirAll(dir, 0o750); err != nil {
			return nil, err
		}
		if err := spec.WriteFile(path); err != nil {
			return nil, err
		}
	}
	return paths, nil
}
