//go:build conformance

package conformance

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weft/weft/internal/format/gguf"
)

type jsonObject = map[string]json.RawMessage

// sentencePieceFile is a tokenizer.json with Llama 2's vocabulary and no stages.
func sentencePieceFile(t *testing.T) jsonObject {
	t.Helper()
	file, err := gguf.Open("../../shared/tokenizers/ggml-vocab-llama-spm.gguf")
	must(t, err)
	defer file.Close()
	tokens, _ := file.Metadata.Strings("tokenizer.ggml.tokens")
	ids, merges := map[string]int{}, [][2]string{}
	for id, token := range tokens {
		ids[token] = id
	}
	for _, token := range tokens {
		for cut := range token {
			if ids[token[:cut]] > 0 && ids[token[cut:]] > 0 {
				merges = append(merges, [2]string{token[:cut], token[cut:]})
			}
		}
	}
	vocab, err := json.Marshal(ids)
	must(t, err)
	pairs, err := json.Marshal(merges)
	must(t, err)
	var added []string
	for id, token := range tokens[:3] {
		added = append(added, addedToken(fmt.Sprintf(`"id":%d,"special":true`, id), token, false))
	}
	return jsonObject{
		"added_tokens": json.RawMessage("[" + strings.Join(added, ",") + "]"),
		"model":        fmt.Appendf(nil, `{"type":"BPE","unk_token":"<unk>","fuse_unk":true,"byte_fallback":true,"vocab":%s,"merges":%s}`, vocab, pairs),
	}
}

func addedToken(fields, content string, stripAndNormalize bool) string {
	return fmt.Sprintf(`{%s,"content":%q,"single_word":false,"lstrip":%t,"rstrip":%[3]t,"normalized":%[3]t}`, fields, content, stripAndNormalize)
}

func publishedFile(t *testing.T, model string) (file jsonObject) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(askTokenizerScript[string](t, "fetch", model), "tokenizer.json"))
	must(t, err)
	must(t, json.Unmarshal(text, &file))
	return file
}

func splitStage(pattern, behavior string, invert bool) string {
	return fmt.Sprintf(`{"type":"Split","pattern":{"Regex":%q},"behavior":%q,"invert":%t}`, pattern, behavior, invert)
}

func preTokenizerStages(stages ...string) string {
	return `"pre_tokenizer":{"type":"Sequence","pretokenizers":[` + strings.Join(stages, ",") + `]}`
}

func startsWith(token string, id int) string {
	special, text := fmt.Sprintf(`{"SpecialToken":{"id":%q,"type_id":0}}`, token), `{"Sequence":{"id":"A","type_id":0}}`
	return fmt.Sprintf(`"post_processor":{"type":"TemplateProcessing","single":[%s,%s],"pair":[%[1]s,%[2]s,%[1]s,{"Sequence":{"id":"B","type_id":1}}],
		"special_tokens":{%[3]q:{"id":%[3]q,"ids":[%[4]d],"tokens":[%[3]q]}}}`, special, text, token, id)
}

// A tokenizerVariant is a vocabulary with some of its stages replaced, and files beside it.
type tokenizerVariant struct {
	base           jsonObject
	stages, config string
	others         map[string]string
}

func (v tokenizerVariant) write(t *testing.T) string {
	t.Helper()
	dir, file := t.TempDir(), maps.Clone(v.base)
	must(t, json.Unmarshal([]byte("{"+v.stages+"}"), &file))
	writeJSONFile(t, filepath.Join(dir, "tokenizer.json"), file)
	config := jsonObject{"tokenizer_class": json.RawMessage(`"PreTrainedTokenizerFast"`)}
	must(t, json.Unmarshal([]byte("{"+v.config+"}"), &config))
	writeJSONFile(t, filepath.Join(dir, "tokenizer_config.json"), config)
	for name, content := range v.others {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	return dir
}

func TestTokenizerSettingsAgreeWithTransformers(t *testing.T) {
	const (
		spell      = `{"type":"ByteLevel","add_prefix_space":false,"trim_offsets":true,"use_regex":false}`
		gpt2Split  = `{"type":"ByteLevel","add_prefix_space":false,"trim_offsets":true,"use_regex":true}`
		markSpaces = `{"type":"Replace","pattern":{"String":" "},"content":"▁"}`
		llama      = `"normalizer":{"type":"Sequence","normalizers":[{"type":"Prepend","prepend":"▁"},` + markSpaces + `]}`
		gemma      = `"normalizer":` + markSpaces + `,"pre_tokenizer":{"type":"Split","pattern":{"String":" "},"behavior":"MergedWithPrevious","invert":false}`
		llamaClass = `"tokenizer_class":"LlamaTokenizer",`
		addBoth    = `"add_bos_token":true,"add_eos_token":true,"bos_token":"<|endoftext|>","eos_token":"<|endoftext|>"`
		kimi       = `[\p{Han}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*[\p{Ll}\p{Lo}\p{M}&&[^\p{Han}]]+(?i:'s|'t|'ll)?|\p{N}{1,3}|\s+(?!\S)|\s+`
	)
	gpt2, bert, spm := publishedFile(t, "openai-community/gpt2"), publishedFile(t, "cross-encoder/ms-marco-MiniLM-L6-v2"), sentencePieceFile(t)
	newToken := `"added_tokens_decoder":{"50257":` + addedToken(`"special":false`, "<New>", true) + `}`
	variants := map[string]tokenizerVariant{
		"add_bos_token with no frame":   {base: gpt2, stages: `"post_processor":null`, config: addBoth},
		"add_bos_token with ByteLevel":  {base: gpt2, config: addBoth + `,"tokenizer_class":"GPT2Tokenizer"`},
		"no add_bos_token with a frame": {base: gpt2, stages: startsWith("<|endoftext|>", 50256), config: `"add_bos_token":false`},
		"add_bos_token in Llama":        {base: spm, stages: llama, config: llamaClass + `"add_bos_token":true`},
		"no add_bos_token in Llama":     {base: spm, stages: llama + "," + startsWith("<s>", 1), config: llamaClass + `"add_bos_token":false`},
		"legacy":                        {base: spm, stages: llama, config: llamaClass + `"legacy":true`},
		"no prefix space":               {base: spm, stages: llama, config: llamaClass + `"add_prefix_space":false`},
		"Llama's class in Phi-3":        {base: spm, stages: llama, config: llamaClass + `"legacy":false`, others: map[string]string{"config.json": `{"model_type":"phi3"}`}},
		"Gemma":                         {base: spm, stages: gemma, config: `"tokenizer_class":"GemmaTokenizer","extra_special_tokens":{"boi_token":"<New>"},"bos_token":"<s>","eos_token":"</s>","pad_token":"<unk>","mask_token":null`},
		"a normalized token in Gemma":   {base: spm, stages: gemma, config: newToken},
		"Metaspace":                     {base: spm, stages: preTokenizerStages(`{"type":"Digits","individual_digits":false}`, `{"type":"Metaspace","replacement":"▁","prepend_scheme":"first","split":true}`)},
		"a prefix space":                {base: gpt2, config: `"tokenizer_class":"GPT2Tokenizer","add_prefix_space":true`},
		"a prefix space with no class":  {base: gpt2, config: `"add_prefix_space":true`},
		"BERT's options":                {base: bert, config: `"tokenizer_class":"BertTokenizer","do_lower_case":false,"strip_accents":true,"tokenize_chinese_chars":false`},
		"Whitespace":                    {base: bert, stages: `"pre_tokenizer":{"type":"Whitespace"}`},
		"added_tokens_decoder":          {base: gpt2, stages: `"normalizer":{"type":"Lowercase"}`, config: newToken},
		"added_tokens.json":             {base: gpt2, others: map[string]string{"added_tokens.json": `{"camel":50258,"<New>":50257}`}},
		"special_tokens_map.json":       {base: gpt2, others: map[string]string{"special_tokens_map.json": `{"pad_token":"<New>","mask_token":{"content":"<mask>","lstrip":true}}`}},
		"normalizers":                   {base: spm, stages: `"normalizer":{"type":"Sequence","normalizers":[{"type":"NFKD"},{"type":"StripAccents"},{"type":"Strip","strip_left":true,"strip_right":true},{"type":"Replace","pattern":{"Regex":" {2,}"},"content":" "},` + markSpaces + `]}`},
		"SmolVLM":                       {base: publishedFile(t, "HuggingFaceTB/SmolVLM-256M-Instruct")},
		"Falcon":                        {base: gpt2, stages: preTokenizerStages(`{"type":"Punctuation","behavior":"Contiguous"}`, gpt2Split, `{"type":"Digits","individual_digits":false}`, splitStage(`[0-9]{3}`, "Isolated", false))},
		"Kimi":                          {base: gpt2, stages: `"normalizer":{"type":"NFC"},` + preTokenizerStages(splitStage(kimi, "Isolated", false), spell)},
		"a nested class":                {base: gpt2, stages: preTokenizerStages(splitStage(` ?[^(\s|[.,!?…。])]+`, "Isolated", false), spell)},
	}
	for _, behavior := range []string{"Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"} {
		for _, invert := range []bool{false, true} {
			variants[fmt.Sprint(behavior, " ", invert)] = tokenizerVariant{base: gpt2, stages: preTokenizerStages(splitStage(`[aeiou ]`, behavior, invert), spell)}
		}
	}
	folders := map[string]string{}
	for name, variant := range variants {
		folders[name] = variant.write(t)
	}
	compareFolders(t, folders, 400)
}
