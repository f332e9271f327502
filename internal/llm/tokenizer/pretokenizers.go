package tokenizer

import (
	"fmt"
	"slices"
)

// The patterns that the models were trained with.
const (
	digit  = `\p{N}`
	digits = `\p{N}+`
	threes = `\p{N}{1,3}`

	gpt2Pattern   = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`
	llama3Pattern = words + `|` + threes + `|` + symbols + `[\r\n]*|` + spaces
	qwen2Pattern  = words + `|` + digit + `|` + symbols + `[\r\n]*|` + spaces
	qwen35Pattern = contractions + `|` + lead + `[\p{L}\p{M}]+|` + digit + `| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|` + spaces
	tekkenPattern = lead + upper + `*` + lower + `+|` + lead + upper + `+` + lower + `*|` + digit + `|` + symbols + `[\r\n/]*|` + spaces
	gpt4oPattern  = lead + upper + `*` + lower + `+` + contractions + `?|` + lead + upper + `+` + lower + `*` + contractions + `?|` +
		threes + `|` + symbols + `[\r\n/]*|` + spaces
	kimiPattern = `[\p{Han}]+|` + lead + upperNotHan + `*` + lowerNotHan + `+` + contractions + `?|` +
		lead + upperNotHan + `+` + lowerNotHan + `*` + contractions + `?|` + threes + `|` + symbols + `[\r\n]*|` + spaces
	deepseek3Pattern = "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+|" +
		" ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+"

	contractions = `(?i:'s|'t|'re|'ve|'m|'ll|'d)`
	lead         = `[^\r\n\p{L}\p{N}]?`
	words        = contractions + `|` + lead + `\p{L}+`
	symbols      = ` ?[^\s\p{L}\p{N}]+`
	spaces       = `\s*[\r\n]+|\s+(?!\S)|\s+`
	upper        = `[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`
	lower        = `[\p{Ll}\p{Lm}\p{Lo}\p{M}]`
	upperNotHan  = `[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]`
	lowerNotHan  = `[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]`

	hanAndKana   = "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+"
	hanAndHangul = "[\u0800-\u9fa5\uac00-\ud7ff]+" // and, as in the models' files, the scripts below Han
	// The first DeepSeek models list the letters that have case, less some blocks.
	deepseekLetters = `\s?[\p{Lu}\p{Ll}\p{Lt}&&[^` +
		"\u0560-\u0588\u10c6-\u10ff\u1c80-\u1c8f\u2d00-\u2d2f\ua790-\ua7ff\uab30-\uab6f\U00010570-\U000105bf\U00016e40-\U0001dfff]]+"
	deepseekSymbols = "\\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+"
)

// preTokenizer is how a byte-level BPE vocabulary in a GGUF file cuts text into words.
type preTokenizer struct {
	names      []string // as in tokenizer.ggml.pre
	patterns   []string // each cuts the parts that the one before made
	wholeWords bool
	addBOS     bool // where the file does not say

	// architectures use it when the file says "default", as ollama's files do whatever the model.
	architectures []string
}

const defaultPreTokenizer = "default"

var preTokenizers = []preTokenizer{
	{
		names: []string{
			"gpt-2", "phi-2", "mpt", "olmo", "jais", "gigachat", "mellum", "trillion", "granite-docling", "exaone4", "a.x-4.0",
			"modern-bert", "roberta-bpe", "jina-es", "jina-de", "jina-v1-en", "jina-v2-es", "jina-v2-de", "jina-v2-code",
		},
		patterns: []string{gpt2Pattern},
	},
	{
		names:    []string{"smollm", "starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b", "mellum2"},
		patterns: []string{digit, gpt2Pattern},
	},
	{
		names:    []string{"llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "pixtral", "midm-2.0", "lfm2", "jina-v5-nano"},
		patterns: []string{llama3Pattern}, wholeWords: true, addBOS: true,
	},
	{names: []string{"dbrx", "smaug-bpe", "chatglm-bpe"}, patterns: []string{llama3Pattern}},
	{names: []string{"glm4", "glm5"}, patterns: []string{llama3Pattern}, wholeWords: true},
	{
		names:    []string{"qwen2", "deepseek-r1-qwen", "stablelm2", "kormo", "f2llmv2", "megrez", "hunyuan", "solar-open", "grok-2"},
		patterns: []string{qwen2Pattern}, architectures: []string{"qwen25vl", "qwen3", "qwen3moe", "qwen3vl", "qwen3vlmoe", "qwen3next"},
	},
	{names: []string{"qwen35"}, patterns: []string{qwen35Pattern}, architectures: []string{"qwen35", "qwen35moe"}},
	{names: []string{"tekken"}, patterns: []string{tekkenPattern}, wholeWords: true, addBOS: true, architectures: []string{"mistral3"}},
	{
		names:    []string{"gpt-4o", "llama4", "minimax-m2", "kanana2", "talkie"},
		patterns: []string{gpt4oPattern}, architectures: []string{"gptoss", "gpt-oss", "llama4"},
	},
	{names: []string{"granite-embed-multi-97m"}, patterns: []string{gpt4oPattern}, wholeWords: true},
	{names: []string{"kimi-k2"}, patterns: []string{kimiPattern}},
	{names: []string{"deepseek-v3", "hunyuan-dense", "joyai-llm", "hy_v4"}, patterns: []string{threes, hanAndKana, deepseek3Pattern}},
	{names: []string{"deepseek-llm"}, patterns: []string{`[\r\n]`, deepseekLetters, deepseekSymbols, `\s+$`, hanAndHangul, digits}},
	{names: []string{"deepseek-coder"}, patterns: []string{`[\r\n]`, `\s?\p{L}+`, `\s?\p{P}+`, hanAndHangul, digit}},
	{names: []string{"falcon"}, patterns: []string{"[\\p{P}$+<=>^~|`]+", gpt2Pattern, `[0-9]{3}`}},
	{names: []string{"seed-coder"}, patterns: []string{words + `|` + digit + `|` + symbols + `|` + spaces}},
	{names: []string{"minicpm5"}, patterns: []string{threes, llama3Pattern}, wholeWords: true},
	{names: []string{defaultPreTokenizer, ""}, patterns: []string{`[\p{P}$+<=>^~|]+`, gpt2Pattern, digits, `[0-9]{3}`}},
}

func findPreTokenizer(name, architecture string) (preTokenizer, error) {
	unnamed := name == "" || name == defaultPreTokenizer
	for _, pre := range preTokenizers {
		if slices.Contains(pre.names, name) || unnamed && slices.Contains(pre.architectures, architecture) {
			return pre, nil
		}
	}
	return preTokenizer{}, fmt.Errorf(
		"unknown pre-tokenizer %q (tokenizer.ggml.pre): use the model's Hugging Face folder, whose tokenizer.json describes it", name)
}

// isKnownPattern reports whether source is in the table, and so does not backtrack for long.
func isKnownPattern(source string) bool {
	return slices.ContainsFunc(preTokenizers, func(pre preTokenizer) bool { return slices.Contains(pre.patterns, source) })
}
