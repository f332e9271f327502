package tokenizer

import (
	"errors"
	"math"
	"slices"

	"github.com/weft/weft/internal/gguf"
)

// FromGGUF returns the tokenizer in a GGUF file's metadata.
func FromGGUF(meta *gguf.Metadata) (*Tokenizer, error) {
	const key = "tokenizer.ggml."
	var v Vocab
	var ok bool
	if v.Tokens, ok = meta.Strings(key + "tokens"); !ok {
		return nil, errors.New("the file has no vocabulary (tokenizer.ggml.tokens): convert the model again with its tokenizer")
	}
	v.Model, _ = meta.String(key + "model")
	v.Pre, _ = meta.String(key + "pre")
	v.Merges, _ = meta.Strings(key + "merges")
	v.Scores, _ = meta.Float32s(key + "scores")
	v.ChatTemplate, _ = meta.String("tokenizer.chat_template")
	v.ToolTemplate, _ = meta.String("tokenizer.chat_template.tool_use")
	if kinds, ok := meta.Int32s(key + "token_type"); ok {
		v.Kinds = make([]Kind, len(kinds))
		for i, kind := range kinds {
			v.Kinds[i] = Kind(kind)
		}
	}

	id := func(name string, otherwise int32) int32 {
		n, ok := meta.Int(key + name + "_token_id")
		switch {
		case !ok && int(otherwise) < len(v.Tokens):
			return otherwise
		case !ok || n < 0 || n > math.MaxInt32: // some converters write -1 unsigned
			return None
		}
		return int32(n)
	}
	flag := func(name string, otherwise bool) bool {
		set, ok := meta.Bool(key + name)
		return set || !ok && otherwise
	}
	switch v.Model {
	case "bert":
		// The key is misspelled in the format itself.
		v.BOS = id("cls", id("bos", int32(slices.Index(v.Tokens, "[CLS]"))))
		v.EOS = id("seperator", id("eos", int32(slices.Index(v.Tokens, "[SEP]"))))
		v.AddBOS, v.AddEOS = true, true
		return New(v)
	case "llama":
		v.BOS, v.EOS, v.AddBOS = id("bos", 1), id("eos", 2), flag("add_bos_token", true)
	default:
		pre, _ := findPreTokenizer(v.Pre) // New reports an unknown one
		v.BOS, v.EOS, v.AddBOS = id("bos", None), id("eos", None), flag("add_bos_token", pre.addBOS)
	}
	v.Ends = []int32{id("eot", None), id("eom", None)}
	v.AddEOS = flag("add_eos_token", false)
	v.NoSpacePrefix = !flag("add_space_prefix", true)
	return New(v)
}
