//go:build conformance

package conformance

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weft/weft/internal/format/gguf"
	"github.com/weft/weft/internal/llm/tokenizer"
)

func llamaCppVocabulary(t *testing.T, name string) (path string) {
	t.Helper()
	return filepath.Join(supplied(t, "CONFORMANCE_VOCABS"), "ggml-vocab-"+name+".gguf")
}

func metadataIn(t *testing.T, path string) *gguf.Metadata {
	t.Helper()
	file, err := gguf.Open(path)
	must(t, err)
	t.Cleanup(func() { file.Close() })
	return file.Metadata
}

func compareWithLlamaTokenize(t *testing.T, path, text string) {
	t.Helper()
	textPath := filepath.Join(t.TempDir(), "text")
	must(t, os.WriteFile(textPath, []byte(text), 0o600))
	out, _, err := run(t.Context(), filepath.Join(supplied(t, "LLAMA_BIN"), "llama-tokenize"), "-m", path, "-f", textPath, "--ids", "--no-escape")
	must(t, err)
	var want []int32
	must(t, json.Unmarshal(out, &want))
	tok, err := tokenizer.FromGGUF(metadataIn(t, path))
	must(t, err)
	if diff := difference(tok, tok.Encode(text, tokenizer.Options{AddSpecial: true, ParseSpecial: true}), want); diff != "" {
		t.Error(diff)
	}
}

func TestGGUFVocabulariesAgreeWithLlamaCpp(t *testing.T) {
	// llama.cpp takes </s> for a control token in Qwen, and strips only ASCII's spaces after it in Phi-3.
	varied := strings.NewReplacer("\x00", "", "</s>", "").Replace(strings.Join(variedTexts(1500), ""))
	text := "<|user|>\nHello there<|end|>\n<|assistant|>\n" + varied + "."
	for _, name := range []string{"nomic-bert-moe", "phi-3", "gemma-4", "aquila", "baichuan", "qwen35", "falcon", "deepseek-llm", "deepseek-coder"} {
		t.Run(name, func(t *testing.T) { compareWithLlamaTokenize(t, llamaCppVocabulary(t, name), text) })
	}
}

// llama.cpp tells capitals from small letters only in ASCII, so the text has no others.
func TestGGUFPreTokenizersAgreeWithLlamaCpp(t *testing.T) {
	const text = "HelloWorld XMLParser don't WE'LL it'Sx 1234567 3.14, $+<=>^~|`a` f(x);\n/ a/b\r\n\r\n  \t x\n \n" +
		"naïve 中文abc的 かなカナ 한국어 привет, 🦙!! ...and   so\u00a0on #include <a.h>\n\n\n9."
	meta := metadataIn(t, llamaCppVocabulary(t, "llama-bpe"))
	for _, pre := range []string{
		"default", "gpt-4o", "pixtral", "tekken", "minimax-m2", "glm4", "kimi-k2", "deepseek-v3", "dbrx", "smollm", "seed-coder", "minicpm5",
	} {
		t.Run(pre, func(t *testing.T) {
			meta.SetString("tokenizer.ggml.pre", pre)
			var file bytes.Buffer
			_, err := gguf.WriteHeader(&file, meta, nil)
			must(t, err)
			path := filepath.Join(t.TempDir(), "vocabulary.gguf")
			must(t, os.WriteFile(path, file.Bytes(), 0o600))
			compareWithLlamaTokenize(t, path, text)
		})
	}
}

func TestPhi3PromptHasNoSpaceAfterControlTokens(t *testing.T) {
	tok, err := tokenizer.FromGGUF(metadataIn(t, llamaCppVocabulary(t, "phi-3")))
	must(t, err)
	got := tok.EncodeGuarded("<|user|>\nHello there<|end|>\n<|assistant|>\n", nil)
	if diff := difference(tok, got, []int32{32010, 15043, 727, 32007, 32001}); diff != "" {
		t.Error(diff)
	}
}
