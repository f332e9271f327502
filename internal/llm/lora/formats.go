package lora

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/weft/weft/internal/format/gguf"
	"github.com/weft/weft/internal/format/safetensors"
	"github.com/weft/weft/internal/format/tensorfile"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/models"
)

const mergeElsewhere = "merge the adapter with PEFT, and run the merged model"

var errActivated = errors.New("it is an activated LoRA, which applies to only part of a prompt and cannot be merged: use a plain one")

func notAFactor(name string) error {
	return fmt.Errorf("tensor %.80q is not a LoRA factor of a matrix that weft knows: %s", name, mergeElsewhere)
}

// readPair reads both factors of a matrix, so that a missing one is noticed from either.
func readPair(find func(string) (modelfile.Tensor, error), nameA, nameB string) (a, b factor, err error) {
	var factors [2]factor
	for i, name := range []string{nameA, nameB} {
		t, err := find(name)
		if err != nil {
			return a, b, err
		}
		if factors[i], err = readFactor(t); err != nil {
			return a, b, err
		}
	}
	return factors[0], factors[1], nil
}

func readGGUF(m *models.Model, path string) (changes []change, err error) {
	f, err := gguf.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	kind, _ := f.Metadata.String("adapter.type")
	arch, _ := f.Metadata.String("general.architecture")
	alpha, _ := f.Metadata.Float("adapter.lora.alpha")
	switch {
	case kind != "lora":
		return nil, errors.New("it is not a LoRA adapter: give one that llama.cpp's convert_lora_to_gguf.py made")
	case arch != m.Arch:
		return nil, fmt.Errorf("it is for the architecture %.40q, and the model's is %q: use the model that it was trained on", arch, m.Arch)
	case f.Metadata.Has("adapter.alora.invocation_tokens"):
		return nil, errActivated
	case !finite(float32(alpha)):
		return nil, fmt.Errorf("its alpha is %g: convert it again", alpha)
	}
	for _, t := range f.Tensors {
		name, side, _ := strings.Cut(t.Name, ".lora_")
		if side != "a" && side != "b" {
			return nil, notAFactor(t.Name)
		}
		if _, err := f.Tensor(name + ".lora_a"); err == nil && side == "b" {
			continue
		}
		a, b, err := readPair(f.Tensor, name+".lora_a", name+".lora_b")
		if err != nil {
			return nil, err
		}
		c := change{name: name, left: b, right: a, scale: cmp.Or(float32(alpha)/float32(b.columns), 1), fromGGUF: true}
		if name == embedding {
			c.left, c.right = a, b.transposed()
		}
		changes = append(changes, c)
	}
	return changes, nil
}

type peftConfig struct {
	Type       string             `json:"peft_type"`
	Alpha      *float32           `json:"lora_alpha"`
	Stabilised bool               `json:"use_rslora"`
	Alphas     map[string]float32 `json:"alpha_pattern"`
	Start      json.RawMessage    `json:"init_lora_weights"` // true, false or a method's name
	Activation []int              `json:"alora_invocation_tokens"`
	Replicated [][]int            `json:"layer_replication"`
}

// changesBase matches the methods that PEFT applies to the base model whenever it loads the adapter.
var changesBase = regexp.MustCompile(`(?i)^"(pissa|corda|astra|olora|loftq|lora_ga)`)

func readPEFTConfig(dir string) (c peftConfig, err error) {
	switch err := tensorfile.ReadJSON(filepath.Join(dir, "adapter_config.json"), &c); {
	case errors.Is(err, fs.ErrNotExist):
		return c, errors.New("it has no adapter_config.json: give a PEFT folder, or a GGUF adapter by its own name")
	case err != nil:
		return c, err
	case !strings.EqualFold(c.Type, "lora") || c.Alpha == nil:
		return c, fmt.Errorf("its peft_type is %.40q, and only LORA with a lora_alpha is read: %s", c.Type, mergeElsewhere)
	case len(c.Activation) > 0:
		return c, errActivated
	case len(c.Replicated) > 0:
		return c, fmt.Errorf("layer_replication is not read: %s", mergeElsewhere)
	case changesBase.Match(c.Start):
		return c, fmt.Errorf("its init_lora_weights is %.40s, which changes the base weights too: %s", c.Start, mergeElsewhere)
	}
	return c, nil
}

// scale uses the alpha of the first pattern that matches the end of the module's name.
// PEFT saves them in sorted order.
func (c peftConfig) scale(module string, rank int64) (float32, error) {
	alpha := *c.Alpha
	for _, pattern := range slices.Sorted(maps.Keys(c.Alphas)) {
		matches, err := regexp.MatchString(`^(.*\.)?(`+pattern+`)$`, strings.TrimPrefix(module, "base_model.model."))
		if err != nil {
			return 0, fmt.Errorf("its alpha_pattern %.80q is not read: %s", pattern, mergeElsewhere)
		}
		if matches {
			alpha = c.Alphas[pattern]
			break
		}
	}
	if c.Stabilised {
		return alpha / float32(math.Sqrt(float64(rank))), nil
	}
	return alpha / float32(rank), nil
}

func readPEFT(m *models.Model, dir string) (changes []change, err error) {
	config, err := readPEFTConfig(dir)
	if err != nil {
		return nil, err
	}
	f, err := safetensors.Open(filepath.Join(dir, "adapter_model.safetensors"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errors.New("it has no adapter_model.safetensors: save it again with a recent PEFT")
	} else if err != nil {
		return nil, err
	}
	defer f.Close()
	seen := map[string]bool{}
	for _, stored := range f.Names() {
		if isFrozenCopy(m, f, stored) {
			continue
		}
		module, suffix, _ := strings.Cut(stored, ".lora_")
		sides := []string{"A.weight", "B.weight"}
		isEmbedding := strings.HasPrefix(suffix, "embedding_")
		if isEmbedding {
			sides = []string{"embedding_A", "embedding_B"}
		}
		name, known := peftName(m, module)
		if !known || !slices.Contains(sides, suffix) {
			return nil, notAFactor(stored)
		}
		if seen[module] {
			continue
		}
		seen[module] = true
		a, b, err := readPair(f.Tensor, module+".lora_"+sides[0], module+".lora_"+sides[1])
		if err != nil {
			return nil, err
		}
		c := change{name: name, left: b, right: a}
		if c.scale, err = config.scale(module, a.rows); err != nil {
			return nil, err
		}
		if isEmbedding {
			c.left, c.right = a.transposed(), b.transposed()
		}
		changes = append(changes, c)
	}
	return changes, nil
}

func peftName(m *models.Model, module string) (string, bool) {
	return m.TensorName(strings.TrimPrefix(module, "base_model.") + ".weight")
}

// isFrozenCopy recognises the base's embedding or head, which PEFT saves beside
// an adapter of either in case the vocabulary has grown.
func isFrozenCopy(m *models.Model, f *safetensors.File, stored string) bool {
	module, ok := strings.CutSuffix(stored, ".base_layer.weight")
	name, _ := peftName(m, module)
	ours, _ := matrix(m, name)
	theirs, err := f.Tensor(stored)
	return ok && err == nil && slices.Equal(ours.Shape, theirs.Shape)
}
