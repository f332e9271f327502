package tokenizer

import (
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/internal/format/gguf"
)

func metadataOf(v Vocab) *gguf.Metadata {
	meta := &gguf.Metadata{}
	meta.SetString("tokenizer.ggml.model", v.Model)
	meta.SetString("tokenizer.ggml.pre", v.Pre)
	meta.SetStrings("tokenizer.ggml.tokens", v.Tokens)
	meta.SetStrings("tokenizer.ggml.merges", v.Merges)
	if v.Scores != nil {
		meta.SetFloat32s("tokenizer.ggml.scores", v.Scores)
	}
	kinds := make([]int32, len(v.Kinds))
	for i, kind := range v.Kinds {
		kinds[i] = int32(kind)
	}
	meta.SetInt32s("tokenizer.ggml.token_type", kinds)
	return meta
}

func mustRead(t *testing.T, meta *gguf.Metadata) *Tokenizer {
	t.Helper()
	tok, err := FromGGUF(meta)
	if err != nil {
		t.Fatal(err)
	}
	return tok
}

func withTokens(v Vocab, kind Kind, spellings string) Vocab {
	for spelling := range strings.FieldsSeq(spellings) {
		v.Tokens, v.Kinds = append(v.Tokens, spelling), append(v.Kinds, kind)
		if v.Scores != nil {
			v.Scores = append(v.Scores, 0)
		}
	}
	return v
}

func TestWhatEndsATurnDependsOnTheVocabulary(t *testing.T) {
	for _, c := range []struct{ family, controls, userDefined, normal, want string }{
		{"Qwen2", "<|endoftext|> <|im_start|> <|im_end|>", "", "</s>", "<|endoftext|> <|im_end|>"},
		{"Yi", "", "", "<|im_end|>", "<|im_end|>"},
		{"Mistral", "</s> [INST]", "", "", "</s>"},
		{"Gemma 3", "<eos> <end_of_turn>", "</s>", "", "<eos> <end_of_turn>"},
		{"Gemma 4", "<eos> <|turn> <turn|>", "<|tool_response>", "</s>", "<eos> <turn|> <|tool_response>"},
		{"Phi-3", "<|endoftext|> <|user|> <|end|>", "", "", "<|endoftext|> <|end|>"},
		{"gpt-oss", "<|return|> <|end|> <|call|>", "", "", "<|return|> <|call|>"},
		{"Solar", "<|end|> <|flush|> <|calls|>", "", "", "<|flush|> <|calls|>"},
		{"GLM", "[gMASK] <|user|> <|assistant|> <|observation|>", "", "", "<|user|> <|observation|>"},
		{"Kimi", "[BOS] [EOS] <|im_end|> [EOT]", "", "", "[EOS] <|im_end|> [EOT]"},
	} {
		v := withTokens(Vocab{Model: "gpt2"}, Control, c.controls)
		tok := mustRead(t, metadataOf(withTokens(withTokens(v, UserDefined, c.userDefined), Normal, c.normal)))
		if got := spellings(tok, tok.EndTokens()); got != c.want {
			t.Errorf("%s: the ends are %q, want %q", c.family, got, c.want)
		}
		if got := spellings(tok, tok.Encode(strings.ReplaceAll(c.want, " ", ""), Options{ParseSpecial: true})); got != c.want {
			t.Errorf("%s: a template that writes the ends gets %q", c.family, got)
		}
	}
}

func TestEveryEndThatAGGUFListsIsUsed(t *testing.T) {
	meta := metadataOf(byteLevelVocab("gpt-2"))
	meta.SetUint32("tokenizer.ggml.eos_token_id", 'a')
	meta.SetInt32s("tokenizer.ggml.eos_token_ids", []int32{'b', 'a', 'c', 9999})
	meta.SetUint32("tokenizer.ggml.eom_token_id", 'd')
	tok := mustRead(t, meta)
	if got := spellings(tok, tok.EndTokens()); got != "a b c d <|im_end|>" || !tok.IsEnd('b') || tok.IsEnd('e') {
		t.Errorf("the ends are %q", got)
	}
}

func TestPhi3StripsTheSpaceAfterItsControlTokens(t *testing.T) {
	const text = "<s>\n<|user|>\na a<|end|>\n<|assistant|>\n"
	for controls, want := range map[string]string{
		"<|user|> <|end|> <|assistant|>": "<s> ▁ <0x0A> <|user|> ▁a ▁a <|end|> <|assistant|>",
		"<|user|> <|assistant|>":         "<s> ▁ <0x0A> <|user|> ▁ <0x0A> <0x61> ▁a",
	} {
		tok := mustRead(t, metadataOf(withTokens(sentencePieceVocab("▁a"), Control, controls)))
		if got := spellings(tok, tok.Encode(text, Options{ParseSpecial: true})); !strings.HasPrefix(got, want) || strings.HasSuffix(want, "|>") && got != want {
			t.Errorf("with %s got %q, want %q", controls, got, want)
		}
	}
}

func TestTheDefaultPreTokenizerYieldsToAnArchitecturesOwn(t *testing.T) {
	for architecture, want := range map[string]string{"gptneox": "12 oW", "gptoss": "12 o W", "mistral3": "1 2 o W", "qwen3next": "1 2 oW"} {
		meta := metadataOf(byteLevelVocab("default", "1 2", "o W"))
		meta.SetString("general.architecture", architecture)
		tok := mustRead(t, meta)
		if got := spellings(tok, tok.Encode("12oW", Options{})); got != want {
			t.Errorf("%s gave %q, want %q", architecture, got, want)
		}
	}
}

func TestGemma4MergesCharactersAndAlwaysHasBOS(t *testing.T) {
	for _, names := range [][2]string{{"gemma4", ""}, {"llama", "gemma4"}} {
		v := sentencePieceVocab("ab", "▁a", "a", "b")
		v.Model, v.Pre, v.Merges = names[0], names[1], []string{"▁ a", "a b"}
		meta := metadataOf(v)
		meta.SetUint32("tokenizer.ggml.bos_token_id", 1)
		meta.SetBool("tokenizer.ggml.add_bos_token", false)
		tok := mustRead(t, meta)
		if got := spellings(tok, tok.Encode("ab ab!", Options{AddSpecial: true})); got != "<s> ab ▁a b <0x21>" {
			t.Errorf("%q gave %q", names, got)
		}
	}
}

func TestAGGUFCanSayThatItKeepsCase(t *testing.T) {
	meta := metadataOf(withTokens(Vocab{Model: "bert"}, Normal, "[UNK] ▁a ▁á"))
	meta.SetBool("tokenizer.ggml.normalizer.lowercase", false)
	if got := mustRead(t, meta).Encode("A á", Options{}); !slices.Equal(got, []int32{0, 2}) {
		t.Errorf("got %v", got)
	}
	meta.SetBool("tokenizer.ggml.normalizer.strip_accents", true)
	if got := mustRead(t, meta).Encode("A á", Options{}); !slices.Equal(got, []int32{0, 1}) {
		t.Errorf("without accents got %v", got)
	}
}

func TestGGUFKeysThatCannotBeUsedAreRefusedByName(t *testing.T) {
	for _, name := range []string{"add_bos_token", "eos_token_ids", "eot_token_id", "merges", "normalizer.nfc"} {
		meta, key := metadataOf(byteLevelVocab("gpt-2")), "tokenizer.ggml."+name
		meta.SetString(key, "yes")
		if _, err := FromGGUF(meta); err == nil || !strings.Contains(err.Error(), key) {
			t.Errorf("%s gave %v", key, err)
		}
	}
}

func TestGGUFDefaultsYieldToTheFile(t *testing.T) {
	var meta gguf.Metadata
	if _, err := FromGGUF(&meta); err == nil {
		t.Error("metadata without a vocabulary was accepted")
	}
	meta.SetString("tokenizer.ggml.model", "llama")
	meta.SetStrings("tokenizer.ggml.tokens", []string{"<unk>", "<s>", "</s>", "▁", "a", "<eot>"})
	expect := func(want string) {
		t.Helper()
		tok, err := FromGGUF(&meta)
		if err != nil {
			t.Fatal(err)
		}
		if got := spellings(tok, append(tok.Encode("a", Options{AddSpecial: true}), tok.EndTokens()...)); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	expect("<s> ▁ a </s>")
	meta.SetBool("tokenizer.ggml.add_bos_token", false)
	meta.SetBool("tokenizer.ggml.add_space_prefix", false)
	meta.SetUint32("tokenizer.ggml.eot_token_id", 5)
	expect("a </s> <eot>")
}
