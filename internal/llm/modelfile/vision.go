package modelfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
)

// Vision is a folder as its image encoder reads it, and needs no closing. The settings
// of its image processor are among the others, with the prefix "processor.".
func (f *File) Vision() (*File, error) {
	v := &File{Path: f.Path, IsFolder: true, stored: f.stored, tensor: f.tensor, Closer: io.NopCloser(nil)}
	var err error
	if v.Kind, v.Settings, err = readConfig(filepath.Join(f.Path, "config.json")); err != nil {
		return nil, err
	}
	for _, name := range []string{"preprocessor_config.json", "processor_config.json"} {
		s, err := readSettings(filepath.Join(f.Path, name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for key, value := range s.values {
			inner, nested := strings.CutPrefix(key, "image_processor.")
			if inner = "processor." + inner; nested || !v.Settings.Has(inner) {
				v.Settings.values[inner] = value
			}
		}
	}
	return v, nil
}

// HasStored reports whether the file has a tensor whose name there is accepted.
func (f *File) HasStored(accept func(stored string) bool) bool {
	return slices.ContainsFunc(f.stored, accept)
}

// Unwrap makes f the model that its text_config describes, which is of the given kind
// unless that says otherwise.
func (f *File) Unwrap(kind string) {
	if inner := ""; json.Unmarshal(f.Settings.values["model_type"], &inner) == nil && inner != f.Kind {
		kind = inner
	}
	f.Kind = kind
}

// Default gives a setting a value, unless it has one.
func (s Settings) Default(key string, value int64) {
	if !s.Has(key) {
		s.values[key] = json.RawMessage(fmt.Sprint(value))
	}
}
