package tokenizer

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/weft/weft/internal/format/tensorfile"
)

// maxFileBytes is several times the largest tokenizer.json in use.
const maxFileBytes = 256 << 20

// vocabularyFiles are the files that can hold a folder's vocabulary, the preferred one first.
var vocabularyFiles = []struct {
	name  string
	parse func(text string, cfg *folderConfig) (*definition, error)
}{
	{"tokenizer.json", parseTokenizerJSON},
	{"tiktoken.model", parseTiktoken},
}

// FromFolder reads a Hugging Face model's vocabulary, and the files beside it
// that hold its settings, its special tokens and its chat templates.
func FromFolder(dir string) (*Tokenizer, error) {
	cfg, err := readFolderConfig(dir)
	if err != nil {
		return nil, err
	}
	for _, file := range vocabularyFiles {
		path := filepath.Join(dir, file.name)
		text, err := readText(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		d, err := file.parse(text, cfg)
		var t *Tokenizer
		if err == nil {
			t, err = cfg.finish(d)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		return t, nil
	}
	return nil, fmt.Errorf("%s has no tokenizer.json: fetch it from the model's repository, or use a GGUF file of the model", dir)
}

func optional(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func readText(path string) (string, error) {
	file, err := tensorfile.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	if file.Size > maxFileBytes {
		return "", fmt.Errorf("%s has %d bytes, and the limit is %d", path, file.Size, maxFileBytes)
	}
	var text strings.Builder
	text.Grow(int(file.Size))
	_, err = io.CopyN(&text, file, file.Size)
	return strings.TrimPrefix(text.String(), "\ufeff"), err
}
