package tokenizer

import "testing"

func TestInfillTokensAreFoundByKeyOrBySpelling(t *testing.T) {
	for _, c := range []struct {
		tokens string
		keys   map[string]string // of the spelling that each names
		want   string            // empty if the model cannot fill in
	}{
		{"<|fim_middle|> <|fim_prefix|> <|fim_suffix|>", nil, "<|fim_prefix|><|fim_suffix|><|fim_middle|>"},
		{"<fim_prefix> <fim_suffix>", nil, ""},
		{"<p> <s> <m> <fim_prefix>", map[string]string{"fim_pre": "<p>", "fim_suf": "<s>", "fim_mid": "<m>"}, "<p><s><m>"},
		{"<p> <s> <m>", map[string]string{"prefix": "<p>", "suffix": "<s>", "middle": "<m>"}, "<p><s><m>"},
		{"<PRE> <SUF> <MID>", map[string]string{"fim_pre": "absent"}, "<PRE><SUF><MID>"},
	} {
		v := withTokens(byteLevelVocab("llama-bpe"), Control, c.tokens)
		meta := metadataOf(v)
		for key, spelling := range c.keys {
			meta.SetUint32("tokenizer.ggml."+key+"_token_id", uint32(v.find(spelling))&0xffffff)
		}
		tok, got := mustRead(t, meta), ""
		if f, ok := tok.Infill(); ok {
			got = tok.Token(f.Prefix) + tok.Token(f.Suffix) + tok.Token(f.Middle)
		}
		if got != c.want {
			t.Errorf("%s with %v gave %q, want %q", c.tokens, c.keys, got, c.want)
		}
	}
}
