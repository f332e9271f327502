package synth

import (
	"slices"
	"unicode"

	"github.com/weft/weft/internal/format/gguf"
	"github.com/weft/weft/internal/llm/tokenizer"
)

// The vocabulary is the 256 bytes, then lower-case words from the shortest up,
// with and without a space before them, and last the control tokens.
const (
	byteTokens = 256
	letters    = "etaoinshrdlcumwfgypbvkjxqz"
	minVocab   = byteTokens + int64(len(controls)) + 1
)

var controls = [...]string{"<|begin_of_text|>", "<|im_start|>", "<|im_end|>"}

const chatTemplate = `{{ bos_token }}{% for message in messages %}<|im_start|>{{ message['role'] }}
{{ message['content'] }}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}`

// ToolTemplate is ChatML with tools, which are called as Qwen's models call them.
const ToolTemplate = `{{ bos_token }}{% if tools %}<|im_start|>system
{% for tool in tools %}{{ tool | tojson }}
{% endfor %}<|im_end|>
{% endif %}{% for message in messages %}<|im_start|>{{ message['role'] }}
{{ message['content'] or '' }}{% for call in message['tool_calls'] or [] %}<tool_call>
{"name": {{ call['function']['name'] | tojson }}, "arguments": {{ call['function']['arguments'] | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}`

func printable(id, vocab int64) bool {
	return id >= ' ' && id <= '~' || id >= byteTokens && id < vocab-int64(len(controls))
}

func addVocabulary(meta *gguf.Metadata, size, wantMerges int) {
	tokens := byteSpellings()
	words := shortestWords(tokens[' '], size-byteTokens-len(controls))
	tokens = slices.Concat(tokens, words, controls[:])
	kinds := slices.Repeat([]int32{int32(tokenizer.Normal)}, size)
	for i := size - len(controls); i < size; i++ {
		kinds[i] = int32(tokenizer.Control)
	}
	meta.SetString("tokenizer.ggml.model", "gpt2")
	meta.SetString("tokenizer.ggml.pre", "llama-bpe")
	meta.SetStrings("tokenizer.ggml.tokens", tokens)
	meta.SetInt32s("tokenizer.ggml.token_type", kinds)
	meta.SetStrings("tokenizer.ggml.merges", merges(words, wantMerges))
	meta.SetUint32("tokenizer.ggml.bos_token_id", uint32(size-len(controls)))
	meta.SetUint32("tokenizer.ggml.eos_token_id", uint32(size-1))
	meta.SetBool("tokenizer.ggml.add_bos_token", true)
}

// addWordPieces makes an uncased BERT vocabulary: the special tokens, the visible
// ASCII characters, and short words. A GGUF marks the pieces that start a word.
func addWordPieces(meta *gguf.Metadata, size int) {
	const wordStart = "▁"
	tokens := []string{"[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"}
	kinds := slices.Repeat([]int32{int32(tokenizer.Normal)}, size)
	for id, key := range []string{"padding", "unknown", "bos", "seperator", "mask"} { //nolint:misspell // the format's spelling
		meta.SetUint32("tokenizer.ggml."+key+"_token_id", uint32(id))
		kinds[id] = int32(tokenizer.Control)
	}
	for c := '!'; c <= '~'; c++ {
		if !unicode.IsUpper(c) {
			tokens = append(tokens, wordStart+string(c), string(c))
		}
	}
	tokens = append(tokens, shortestWords(wordStart, size+len(letters))[len(letters):]...)[:size]
	meta.SetString("tokenizer.ggml.model", "bert")
	meta.SetStrings("tokenizer.ggml.tokens", tokens)
	meta.SetInt32s("tokenizer.ggml.token_type", kinds)
	meta.SetUint32("tokenizer.ggml.token_type_count", 2)
}

// byteSpellings gives each byte the visible character that byte-level BPE writes for it.
func byteSpellings() []string {
	spellings, spare := make([]string, byteTokens), rune(byteTokens)
	for b := range rune(byteTokens) {
		if b > ' ' && b <= '~' || b >= '¡' && b != '\u00ad' {
			spellings[b] = string(b)
		} else {
			spellings[b] = string(spare)
			spare++
		}
	}
	return spellings
}

// shortestWords lists count words, in an order in which each follows all its parts.
func shortestWords(space string, count int) []string {
	words := []string{space}
	for _, letter := range letters {
		words = append(words, string(letter))
	}
	singles := len(words)
	for stem := 0; len(words) < singles+count; stem++ {
		for _, letter := range letters {
			words = append(words, words[stem]+string(letter))
		}
	}
	return words[singles : singles+count]
}

// merges joins each word from its stem and last letter and, until there are as
// many as wanted, from its other parts too.
func merges(words []string, want int) []string {
	var list []string
	spare := want - len(words)
	for _, word := range words {
		for cut := range word {
			isLast := cut == len(word)-1
			if cut == 0 || !isLast && spare <= 0 {
				continue
			}
			if list = append(list, word[:cut]+" "+word[cut:]); !isLast {
				spare--
			}
		}
	}
	return list
}
