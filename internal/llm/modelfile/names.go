package modelfile

import (
	"maps"
	"regexp"
	"strings"
)

// Names gives the GGUF name of each Hugging Face module, where each # is an index.
// A module's weight and bias keep those endings. A name that ends in ".bias", or
// in "!", which is dropped, is a whole tensor's.
type Names map[string]string

// With returns a copy that has more names, or other ones.
func (n Names) With(more Names) Names {
	n = maps.Clone(n)
	maps.Copy(n, more)
	return n
}

var (
	wrappers = regexp.MustCompile(`^((model|transformer|language_model|text_model|backbone|bert|roberta)\.)*`)
	index    = regexp.MustCompile(`\b\d+\b`)
	oldNames = strings.NewReplacer(".block_sparse_moe.", ".mlp.", "LayerNorm.gamma", "LayerNorm.weight", "LayerNorm.beta", "LayerNorm.bias")
)

// Translate returns the GGUF name of a Hugging Face tensor.
func (n Names) Translate(stored string) (name string, known bool) {
	stored = oldNames.Replace(wrappers.ReplaceAllString(stored, ""))
	module, isBias := strings.CutSuffix(stored, ".bias")
	module = strings.TrimSuffix(module, ".weight") // which stacks of experts lack
	name, known = n[index.ReplaceAllString(module, "#")]
	for _, i := range index.FindAllString(module, -1) {
		name = strings.Replace(name, "#", i, 1)
	}
	switch whole, isWhole := strings.CutSuffix(name, "!"); {
	case isWhole || strings.HasSuffix(name, ".bias"):
		return whole, known
	case isBias:
		return name + ".bias", known
	}
	return name + ".weight", known
}
