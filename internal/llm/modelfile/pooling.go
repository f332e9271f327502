package modelfile

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/weft/weft/internal/gguf/tensorfile"
)

// Pooling is how an embedding model makes one vector of a text's many.
// The values are those of a GGUF's pooling_type.
type Pooling int

// The poolings. A model that predicts text has none.
const (
	NoPooling Pooling = iota
	MeanPooling
	FirstPooling // the CLS token's
	LastPooling
)

// Dense is a linear module that follows the pooling.
type Dense struct {
	Name    string
	Outputs int64
	Tanh    bool
}

// rankPooling marks a cross-encoder in a GGUF.
const rankPooling = 4

var errCrossEncoder = errors.New("this is a classifier or a cross-encoder, whose vectors mean nothing alone: use an embedding model")

// Pooling says how the model pools, if its files do.
func (f *File) Pooling() (Pooling, error) {
	var s struct {
		Kind    Pooling  `gguf:"pooling_type" range:"0,4"`
		Labels  []string `gguf:"classifier.output_labels"`
		Classes []string `hf:"architectures"`
	}
	if err := f.Settings.Decode(&s); err != nil {
		return NoPooling, err
	}
	classifies := func(class string) bool { return strings.HasSuffix(class, "ForSequenceClassification") }
	switch {
	case s.Kind == rankPooling || len(s.Labels) > 0 || slices.ContainsFunc(s.Classes, classifies) || slices.Contains(f.stored, "cls.output.weight"):
		return NoPooling, errCrossEncoder
	case f.IsFolder:
		return folderPooling(f.Path)
	}
	return s.Kind, nil
}

// folderPooling reads the files of sentence-transformers.
func folderPooling(dir string) (Pooling, error) {
	err := checkModules(filepath.Join(dir, "modules.json"))
	hasModules := !errors.Is(err, fs.ErrNotExist)
	if err != nil && hasModules {
		return NoPooling, err
	}
	path := filepath.Join(dir, "1_Pooling", "config.json")
	settings, err := readSettings(path)
	switch {
	case errors.Is(err, fs.ErrNotExist) && !hasModules:
		return NoPooling, nil
	case errors.Is(err, fs.ErrNotExist):
		return NoPooling, fmt.Errorf("%s, which says how the model pools, is missing: download it", path)
	case err != nil:
		return NoPooling, err
	}
	var p struct {
		Mode  string `hf:"pooling_mode"`
		First bool   `hf:"pooling_mode_cls_token"`
		Mean  bool   `hf:"pooling_mode_mean_tokens"`
		Last  bool   `hf:"pooling_mode_lasttoken"`
		_     Only   `hf:"pooling_mode_max_tokens" only:"false"`
		_     Only   `hf:"pooling_mode_mean_sqrt_len_tokens" only:"false"`
		_     Only   `hf:"pooling_mode_weightedmean_tokens" only:"false"`
	}
	if err := settings.Decode(&p); err != nil {
		return NoPooling, fmt.Errorf("%s: %w", path, err)
	}
	switch chosen := [...]bool{p.Mean || p.Mode == "mean", p.First || p.Mode == "cls", p.Last || p.Mode == "lasttoken"}; chosen {
	case [...]bool{true, false, false}:
		return MeanPooling, nil
	case [...]bool{false, true, false}:
		return FirstPooling, nil
	case [...]bool{false, false, true}:
		return LastPooling, nil
	}
	return NoPooling, fmt.Errorf("the pooling in %s is not supported: use a model with mean, CLS or last-token pooling", path)
}

// checkModules refuses a model whose vectors pass through more than weft computes.
func checkModules(path string) error {
	var modules []struct {
		Type string `json:"type"`
	}
	if err := tensorfile.ReadJSON(path, &modules); err != nil {
		return err
	}
	for _, m := range modules {
		if class := m.Type[strings.LastIndex(m.Type, ".")+1:]; class != "Transformer" && class != "Pooling" && class != "Normalize" {
			return fmt.Errorf("%s has the module %q, which is not supported: use a model that only pools and normalises", path, m.Type)
		}
	}
	return nil
}
