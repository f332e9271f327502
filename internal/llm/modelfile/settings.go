package modelfile

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/weft/weft/internal/format/gguf"
	"github.com/weft/weft/internal/format/tensorfile"
)

// Settings is a model's hyperparameters as its file names them. Both formats are
// held as JSON, so that one decoder serves.
type Settings struct {
	tag    string // of the struct fields that name these: "gguf" or "hf"
	prefix string // that the keys have in the file
	values map[string]json.RawMessage
	read   map[string]bool
}

func newSettings(tag, prefix string) Settings {
	return Settings{tag: tag, prefix: prefix, values: map[string]json.RawMessage{}, read: map[string]bool{}}
}

// Has reports whether the file gives the setting a value other than null.
func (s Settings) Has(key string) bool { return s.values[key] != nil && !isNull(s.values[key]) }

func isNull(value json.RawMessage) bool { return string(value) == "null" }

// Alias lets a setting be given by another name.
func (s Settings) Alias(other, key string) {
	if s.read[other] = true; s.Has(other) {
		s.values[key] = s.values[other]
	}
}

// Unread lists the settings that no Decode has asked for.
func (s Settings) Unread() (keys []string) {
	for _, key := range slices.Sorted(maps.Keys(s.values)) {
		if s.Has(key) && s.values[key][0] != '{' && !s.read[key] {
			keys = append(keys, key)
		}
	}
	return keys
}

// maxListLen is far above any list of settings, and far below a vocabulary.
const maxListLen = 1 << 14

func ggufSettings(meta *gguf.Metadata, prefix string) Settings {
	s := newSettings("gguf", prefix)
	for _, key := range meta.Keys() {
		if short, ok := strings.CutPrefix(key, prefix); ok {
			s.values[short] = ggufJSON(meta, key)
		}
	}
	return s
}

func ggufJSON(meta *gguf.Metadata, key string) json.RawMessage {
	if meta.Len(key) > maxListLen {
		return json.RawMessage(`"too long a list"`)
	}
	if v, ok := meta.Int(key); ok {
		return marshal(v)
	} else if v, ok := meta.Float(key); ok {
		return marshal(v)
	} else if v, ok := meta.Bool(key); ok {
		return marshal(v)
	} else if v, ok := meta.String(key); ok {
		return marshal(v)
	} else if v, ok := meta.Int32s(key); ok {
		return marshal(v)
	} else if v, ok := meta.Float32s(key); ok {
		return marshal(v)
	} else if v, ok := meta.Bools(key); ok {
		return marshal(v)
	}
	v, _ := meta.Strings(key)
	return marshal(v)
}

func marshal[T int64 | float64 | bool | string | []int32 | []float32 | []bool | []string](v T) json.RawMessage {
	text, err := json.Marshal(v)
	if err != nil { // a number that is not finite, which Decode then refuses by name
		return json.RawMessage(strconv.Quote(fmt.Sprint(v)))
	}
	return text
}

// merged lists, in rising priority, the objects of a config.json whose settings count
// as those of another. The text model's stand beside a vision model's, and
// rope_parameters has replaced rope_scaling.
var merged = [][2]string{
	{"text_config.", ""},
	{"rope_scaling.", "rope_parameters."},
	{"rope_parameters.full_attention.", "rope_parameters."},
}

// readConfig reads a config.json. The settings inside its objects have dotted keys.
func readConfig(path string) (modelType string, s Settings, err error) {
	if s, err = readSettings(path); err != nil {
		return "", s, err
	}
	var top struct {
		ModelType string `hf:"model_type"`
	}
	if err := s.Decode(&top); err != nil {
		return "", s, fmt.Errorf("%s: %w", path, err)
	}
	for _, m := range merged {
		if object := strings.TrimSuffix(m[0], "."); s.Has(object) && s.values[object][0] != '{' {
			return "", s, fmt.Errorf("%s in %s is not an object: correct it or download it again", object, path)
		}
		for key, value := range maps.Clone(s.values) {
			if inner, ok := strings.CutPrefix(key, m[0]); ok {
				delete(s.values, key)
				s.values[m[1]+inner] = value
			}
		}
	}
	return top.ModelType, s, nil
}

func readSettings(path string) (Settings, error) {
	s := newSettings("hf", "")
	var top map[string]json.RawMessage
	err := tensorfile.ReadJSON(path, &top)
	s.flatten("", top, 0)
	return s, err
}

// maxDepth is enough for text_config.rope_parameters.full_attention.rope_theta.
const maxDepth = 4

func (s Settings) flatten(prefix string, object map[string]json.RawMessage, depth int) {
	for key, value := range object {
		s.values[prefix+key] = value
		var inner map[string]json.RawMessage
		if value[0] == '{' && depth < maxDepth && json.Unmarshal(value, &inner) == nil {
			s.flatten(prefix+key+".", inner, depth+1)
		}
	}
}
