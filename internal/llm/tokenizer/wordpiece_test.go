package tokenizer

import (
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/internal/format/gguf"
)

const wordPieceJSON = `{
"added_tokens": [{"id": 0, "content": "[UNK]", "special": true}, {"id": 1, "content": "[CLS]", "special": true}, {"id": 2, "content": "[SEP]", "special": true}],
"normalizer": {"type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true, "strip_accents": null, "lowercase": true},
"pre_tokenizer": {"type": "BertPreTokenizer"},
"post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
"model": {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100,
  "vocab": {"[UNK]": 0, "[CLS]": 1, "[SEP]": 2, "a": 3, "ab": 4, "##b": 5, "##e": 6, "$": 7, "中": 8}}}`

func wordPieceGGUF(t *testing.T, more ...string) *Tokenizer {
	t.Helper()
	var meta gguf.Metadata
	meta.SetString("tokenizer.ggml.model", "bert")
	meta.SetStrings("tokenizer.ggml.tokens", append([]string{"[UNK]", "[CLS]", "[SEP]", "▁a", "▁ab", "b", "e", "▁$", "▁中"}, more...))
	tok, err := FromGGUF(&meta)
	if err != nil {
		t.Fatal(err)
	}
	return tok
}

func TestWordPieceReadsAlikeFromBothFormats(t *testing.T) {
	fromJSON, err := FromFolder(writeFolder(t, map[string]string{"tokenizer.json": wordPieceJSON}))
	if err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]string{
		"":                             "",
		"ABbÉ":                         "ab ##b ##e",
		"a$a中a":                        "a $ a 中 a",
		"a\u200bb\x00\xff\u00a0a":      "ab a",
		"abx x a":                      "[UNK] [UNK] a",
		"[SEP]":                        "[UNK] [UNK] [UNK]",
		"a" + strings.Repeat("b", 100): "[UNK]",
	} {
		for _, tok := range []*Tokenizer{fromJSON, wordPieceGGUF(t)} {
			got := spellings(fromJSON, tok.Encode(text, Options{AddSpecial: true}))
			if got != strings.Join(strings.Fields("[CLS] "+want+" [SEP]"), " ") {
				t.Errorf("%q gave %q, want %q", text, got, want)
			}
			if got := tok.Decode([]int32{4, 5, 3}); got != "abb a" {
				t.Errorf("decoded as %q", got)
			}
		}
	}
}

func TestAPairHasTwoTypesOfToken(t *testing.T) {
	for _, tok := range []*Tokenizer{mustOpen(t, map[string]string{"tokenizer.json": wordPieceJSON}), wordPieceGGUF(t)} {
		ids, types := tok.EncodePair("a", "abe")
		if !slices.Equal(ids, []int32{1, 3, 2, 4, 6, 2}) || !slices.Equal(types.First(len(ids)), []int32{0, 0, 0, 1, 1, 1}) {
			t.Errorf("got %v with types %v", ids, types)
		}
	}
}

func TestAGGUFWithCapitalsKeepsCaseAndAccents(t *testing.T) {
	tok := wordPieceGGUF(t, "▁A", "é")
	if got := spellings(tok, tok.Encode("Aé", Options{})); got != "▁A é" {
		t.Errorf("got %q", got)
	}
}
