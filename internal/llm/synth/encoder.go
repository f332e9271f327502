package synth

import (
	"bytes"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"

	"github.com/weft/weft/internal/format/gguf"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/models"
)

// WriteTinyVision writes a tiny text model, and beside it an mmproj file with one
// of models.TinyEncoders. It returns the model's path.
func WriteTinyVision(dir, encoder string) (string, error) {
	meta, text := models.TinyEncoder(encoder)
	s, path := Tiny(text), filepath.Join(dir, "vision.gguf")
	if err := s.WriteFile(path); err != nil {
		return "", err
	}
	m, err := models.Open(path, models.Options{})
	if err != nil {
		return "", err
	}
	defer m.Close()
	header, err := modelfile.FromGGUF(meta, nil)
	if err != nil {
		return "", err
	}
	l := &layout{Spec: s, optional: regexp.MustCompile(`\.bias$`), fills: map[string]fill{}}
	l.Ranges, l.Values = nil, nil
	if l.mix, err = parseMix(s.Mix); err != nil {
		return "", err
	}
	if err := m.TraceEncoder(header, l); err != nil {
		return "", err
	}
	file, rng := new(bytes.Buffer), rand.New(rand.NewPCG(s.Seed, 1))
	if err := gguf.Write(file, meta, l.tensors, func(w io.Writer, t gguf.Tensor) error { return l.fills[t.Name](w, t, rng) }); err != nil {
		return "", err
	}
	return path, os.WriteFile(filepath.Join(dir, "mmproj-vision.gguf"), file.Bytes(), 0o600)
}
