package hub

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/weft/weft/internal/llm/mmproj"
)

const (
	wholeWeights = "model.safetensors"
	shardIndex   = "model.safetensors.index.json"
)

// coreFiles describe a folder's model, which must not run without those of them
// that its repository has.
var coreFiles = []string{
	"config.json", "generation_config.json", "tokenizer.json", "tiktoken.model", "tokenizer_config.json",
	"special_tokens_map.json", "chat_template.jinja", "chat_template.json", "modules.json", "1_Pooling/config.json",
}

// extraPattern matches the files that only some uses of a model need.
var extraPattern = regexp.MustCompile(`^(?:added_tokens\.json|additional_chat_templates/[^/]+\.jinja|` +
	`(?:pre)?processor_config\.json|sentence_\w+_config\.json|config_sentence_transformers\.json|\d+_\w+/config\.json)$`)

// densePattern matches the weights of the layers that follow an embedding model's pooling.
var densePattern = regexp.MustCompile(`^\d+_Dense/model\.safetensors$`)

func (f File) isExtra() bool {
	return mmproj.Is(f.Name) || extraPattern.MatchString(f.Name) && !slices.Contains(coreFiles, f.Name)
}

func (f File) isGGUF() bool    { return strings.EqualFold(path.Ext(f.Name), ".gguf") }
func (f File) isWeights() bool { return f.isGGUF() || path.Ext(f.Name) == ".safetensors" }

// choose returns the files that make up the model. Weights come last, so that
// a snapshot that has them has the rest. It uses read for the index of shards.
func choose(files []File, name modelName, read func(File) ([]byte, error)) ([]File, error) {
	ggufs := ggufSets(files, name.repo)
	if name.tag == "" {
		err := checkFolder(files)
		if err == nil {
			return chooseFolder(files, read)
		}
		if len(ggufs) == 0 {
			return nil, err
		}
	}
	if len(ggufs) > 0 {
		return chooseGGUF(ggufs, name)
	}
	if err := checkFolder(files); err != nil {
		return nil, err
	}
	return nil, fmt.Errorf("%w: the repository has no GGUF files, so leave out :%s", ErrNotFound, name.tag)
}

func checkFolder(files []File) error {
	switch {
	case !hasFile(files, wholeWeights) && (!hasFile(files, shardIndex) || !slices.ContainsFunc(files, isSafetensors)):
		return errors.New("the repository has no complete safetensors or GGUF weights: look for a conversion of the model")
	case !hasFile(files, "config.json"):
		return errors.New("the repository has no config.json: look for a GGUF conversion of the model")
	case !hasFile(files, "tokenizer.json") && !hasFile(files, "tiktoken.model"):
		return errors.New("the repository has no tokenizer.json: look for a GGUF conversion of the model")
	}
	return nil
}

func isSafetensors(f File) bool { return f.isWeights() && !f.isGGUF() }

// chooseFolder takes the weights that the loader will open, and no other copy.
func chooseFolder(files []File, read func(File) ([]byte, error)) ([]File, error) {
	chosen := slices.DeleteFunc(slices.Clone(files), func(f File) bool {
		return !slices.Contains(coreFiles, f.Name) && !extraPattern.MatchString(f.Name)
	})
	for _, f := range files {
		if densePattern.MatchString(f.Name) {
			chosen = append(chosen, f)
		}
	}
	if whole, ok := findFile(files, wholeWeights); ok {
		return append(chosen, whole), nil
	}
	indexFile, _ := findFile(files, shardIndex)
	text, err := read(indexFile)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", shardIndex, err)
	}
	var index struct {
		WeightMap map[string]string `json:"weight_map"`
	}
	if json.Unmarshal([]byte(strings.TrimPrefix(string(text), "\ufeff")), &index) != nil || len(index.WeightMap) == 0 {
		return nil, fmt.Errorf("the repository's %s lists no shards: look for a conversion of the model", shardIndex)
	}
	chosen = append(chosen, indexFile)
	for _, name := range slices.Compact(slices.Sorted(maps.Values(index.WeightMap))) {
		shard, ok := findFile(files, path.Clean(name))
		if !ok {
			return nil, fmt.Errorf("the repository lacks the shard %.100q: look for a conversion of the model", name)
		}
		chosen = append(chosen, shard)
	}
	return chosen, nil
}

func findFile(files []File, name string) (File, bool) {
	if i := slices.IndexFunc(files, func(f File) bool { return f.Name == name }); i >= 0 {
		return files[i], true
	}
	return File{}, false
}

func hasFile(files []File, name string) bool {
	_, ok := findFile(files, name)
	return ok
}
