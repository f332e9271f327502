package model

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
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
)

func unsupportedPooling(kind string) error {
	return fmt.Errorf("the pooling %s is not supported: use a model with mean or CLS pooling", kind)
}

func ggufPooling(keys archKeys) (Pooling, error) {
	switch kind := keys.int("pooling_type"); kind {
	case int64(NoPooling), int64(MeanPooling):
		return MeanPooling, nil
	case int64(FirstPooling):
		return FirstPooling, nil
	default:
		return NoPooling, unsupportedPooling(fmt.Sprint("type ", kind))
	}
}

// folderPooling reads the files of sentence-transformers, whose default is the mean.
func folderPooling(dir string) (Pooling, error) {
	err := checkModules(filepath.Join(dir, "modules.json"))
	hasModules := !errors.Is(err, fs.ErrNotExist)
	if err != nil && hasModules {
		return NoPooling, err
	}
	var p struct {
		Mode     string `json:"pooling_mode"`
		First    bool   `json:"pooling_mode_cls_token"`
		Mean     bool   `json:"pooling_mode_mean_tokens"`
		Max      bool   `json:"pooling_mode_max_tokens"`
		Root     bool   `json:"pooling_mode_mean_sqrt_len_tokens"`
		Weighted bool   `json:"pooling_mode_weightedmean_tokens"`
		Last     bool   `json:"pooling_mode_lasttoken"`
	}
	path := filepath.Join(dir, "1_Pooling", "config.json")
	err = tensorfile.ReadJSON(path, &p)
	plain := p.Mode == "" && p.First != p.Mean && !p.Max && !p.Root && !p.Weighted && !p.Last
	switch {
	case errors.Is(err, fs.ErrNotExist) && !hasModules:
		return MeanPooling, nil
	case errors.Is(err, fs.ErrNotExist):
		return NoPooling, fmt.Errorf("%s, which says how the model pools, is missing: download it", path)
	case err != nil:
		return NoPooling, err
	case p.Mode == "mean" || plain && p.Mean:
		return MeanPooling, nil
	case p.Mode == "cls" || plain && p.First:
		return FirstPooling, nil
	}
	return NoPooling, unsupportedPooling("in " + path)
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
