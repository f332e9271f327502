package tokenizer

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/weft/weft/internal/format/gguf"
)

// FromGGUF returns the tokenizer in a GGUF file's metadata.
func FromGGUF(meta *gguf.Metadata) (*Tokenizer, error) {
	keys := &ggufKeys{meta: meta}
	v := keys.vocab()
	if v.Tokens == nil {
		return nil, errors.New("the file has no vocabulary (tokenizer.ggml.tokens): convert the model again with its tokenizer")
	}
	settings := keys.settings(&v)
	keys.readSpecialTokens(&v, settings)
	if keys.err != nil {
		return nil, keys.err
	}
	d, err := define(v, settings)
	if err != nil {
		return nil, err
	}
	markEndsAsControls(&d.vocab)
	return d.build()
}

// ggufKeys reads the keys under "tokenizer.", and keeps the first fault.
type ggufKeys struct {
	meta *gguf.Metadata
	err  error
}

// read returns a key's value, or otherwise if the file lacks the key.
func read[T any](k *ggufKeys, name string, get func(string) (T, bool), otherwise T) T {
	key := "tokenizer." + name
	value, ok := get(key)
	if ok {
		return value
	}
	if k.meta.Has(key) && k.err == nil {
		k.err = fmt.Errorf("%s has a value of the wrong type: convert the model again", key)
	}
	return otherwise
}

func (k *ggufKeys) flag(name string, otherwise bool) bool {
	return read(k, "ggml."+name, k.meta.Bool, otherwise)
}

func (k *ggufKeys) id(name string, otherwise int32) int32 {
	id := read(k, "ggml."+name+"_token_id", k.meta.Int, int64(otherwise))
	if id < 0 || id > math.MaxInt32 { // some converters write -1 unsigned
		return None
	}
	return int32(id)
}

func (k *ggufKeys) vocab() Vocab {
	v := Vocab{
		Model:        read(k, "ggml.model", k.meta.String, ""),
		Pre:          read(k, "ggml.pre", k.meta.String, ""),
		Tokens:       read(k, "ggml.tokens", k.meta.Strings, nil),
		Merges:       read(k, "ggml.merges", k.meta.Strings, nil),
		Scores:       read(k, "ggml.scores", k.meta.Float32s, nil),
		Infill:       k.infill(),
		ChatTemplate: read(k, "chat_template", k.meta.String, ""),
		ToolTemplate: read(k, "chat_template.tool_use", k.meta.String, ""),
	}
	if slices.Contains([]string{"gemma4", "granite-embed-multi-311m"}, v.Pre) && len(v.Merges) > 0 {
		v.Model = "gemma4"
	}
	v.NoSpacePrefix = !k.flag("add_space_prefix", v.Model == "llama")
	for _, kind := range read(k, "ggml.token_type", k.meta.Int32s, nil) {
		v.Kinds = append(v.Kinds, Kind(kind))
	}
	return v
}

func (k *ggufKeys) settings(v *Vocab) ggufSettings {
	s := ggufSettings{
		unknown:           k.id("unknown", None),
		separator:         k.id("seperator", k.id("separator", None)), //nolint:misspell // the format's spelling
		oneTokenType:      read(k, "ggml.token_type_count", k.meta.Int, 0) == 1,
		removeExtraSpaces: k.flag("remove_extra_whitespaces", false),
	}
	s.architecture, _ = k.meta.String("general.architecture")
	for _, b := range read(k, "ggml.precompiled_charsmap", k.meta.Int32s, nil) {
		s.charsMap = append(s.charsMap, byte(b))
	}
	if v.Model == "bert" {
		lowercase := k.flag("normalizer.lowercase", !hasCapitals(v.Tokens))
		s.bert = &bertNormalizer{true, true, k.flag("normalizer.strip_accents", lowercase), lowercase}
	}
	for _, key := range k.meta.Keys() {
		name, ok := strings.CutPrefix(key, "tokenizer.ggml.normalizer.")
		if ok && name != "lowercase" && name != "strip_accents" {
			k.err = cmp.Or(k.err, fmt.Errorf("unsupported setting %s: use the model's Hugging Face folder", key))
		}
	}
	return s
}

// readSpecialTokens takes llama.cpp's defaults where the file is silent.
func (k *ggufKeys) readSpecialTokens(v *Vocab, s ggufSettings) {
	ifPresent := func(id int32) int32 {
		if v.outside(id) {
			return None
		}
		return id
	}
	switch v.Model {
	case "bert":
		v.BOS, v.EOS = k.id("cls", k.id("bos", v.find("[CLS]"))), s.separator
		if v.EOS == None {
			v.EOS = k.id("eos", v.find("[SEP]"))
		}
		// BERT reads every text between these two, whatever a converter wrote.
		v.AddBOS, v.AddEOS = true, true
		return
	case "llama":
		v.BOS, v.EOS, v.AddBOS = k.id("bos", ifPresent(1)), k.id("eos", ifPresent(2)), k.flag("add_bos_token", true)
	case "t5":
		v.BOS, v.EOS, v.AddBOS = k.id("bos", None), k.id("eos", ifPresent(1)), k.flag("add_bos_token", false)
	case "gemma4":
		// The first conversions say not to add BOS, and the model does not work without it.
		v.BOS, v.EOS, v.AddBOS = k.id("bos", None), k.id("eos", None), true
	default:
		pre, _ := findPreTokenizer(v.Pre, s.architecture) // define reports an unknown one
		v.BOS, v.EOS, v.AddBOS = k.id("bos", None), k.id("eos", None), k.flag("add_bos_token", pre.addBOS)
	}
	v.AddEOS = k.flag("add_eos_token", v.Model == "t5")
	v.Ends = read(k, "ggml.eos_token_ids", k.meta.Int32s, nil)
	for _, name := range []string{"eot", "eom", "fim_pad", "fim_rep", "fim_sep"} {
		v.Ends = append(v.Ends, k.id(name, None))
	}
	v.Ends = slices.DeleteFunc(v.Ends, v.outside)
}
