package tokenizer

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func writeFolder(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range files {
		if err := os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

const (
	testVocab = `"vocab":{"<unk>":0,"<s>":1,"</s>":2,"▁":3,"a":4,"b":5,"▁a":6,"ab":7,"<0x21>":8,"Ġ":9,"Ã":10,"©":11,"ba":12},"unk_token":"<unk>"`
	testAdded = `"added_tokens":[{"id":1,"content":"<s>","special":true},{"id":2,"content":"</s>","special":true},
		{"id":13,"content":"<m>","lstrip":true,"rstrip":true},{"id":15,"content":"bb","single_word":true}]`
	byteLevel = `"pre_tokenizer":{"type":"ByteLevel","add_prefix_space":false}`
)

func tokenizerJSON(stages, model string) string {
	return `{` + testAdded + `,` + stages + `,"model":{"type":"BPE",` + testVocab + `,` + model + `}}`
}

func TestTokenizerJSONIsFollowed(t *testing.T) {
	const (
		marked    = `"byte_fallback":true,"merges":[["▁","a"],["a","b"]]`
		plain     = `"merges":["a b"]`
		metaspace = `"pre_tokenizer":{"type":"Metaspace","replacement":"▁","prepend_scheme":"first","split":false}`
		prepend   = `"normalizer":{"type":"Sequence","normalizers":[{"type":"Prepend","prepend":"▁"},{"type":"Replace","pattern":{"String":" "},"content":"▁"}]}`
		framed    = `,"post_processor":{"type":"Sequence","processors":[{"type":"ByteLevel"},{"type":"TemplateProcessing",
			"single":[{"SpecialToken":{"id":"<s>"}},{"Sequence":{"id":"A"}}]}]}`
		gemma = `"normalizer":{"type":"Replace","pattern":{"String":" "},"content":"▁"},
			"pre_tokenizer":{"type":"Split","pattern":{"String":" "},"behavior":"MergedWithPrevious","invert":false}`
		twoBefore = byteLevel + `,"post_processor":{"type":"TemplateProcessing","special_tokens":{"both":{"ids":[1,13]}},
			"single":[{"SpecialToken":{"id":"both"}},{"Sequence":{"id":"A"}}]}`
		splitAtB = `"pre_tokenizer":{"type":"Sequence","pretokenizers":[{"type":"Split","pattern":{"Regex":"b"},"behavior":"Isolated"},
			{"type":"ByteLevel","add_prefix_space":false,"use_regex":false}]}`
	)
	for _, c := range []struct{ stages, model, text, want string }{
		{metaspace, marked, "ab!</s>ab", "▁a b <0x21> </s> ab"},
		{metaspace, marked + `,"fuse_unk":true`, " a??", "▁a <unk>"},
		{metaspace, marked, " a??", "▁a <unk> <unk>"},
		{gemma, marked, "ab a  a", "ab ▁a ▁ ▁a"},
		{byteLevel + `,"normalizer":{"type":"Lowercase"}`, plain, "AB<M>", "ab <unk> <unk> <unk>"},
		{byteLevel + `,"normalizer":{"type":"Replace","pattern":{"Regex":"b{3,}"},"content":"a"}`, plain, "bbbbb", "a"},
		{byteLevel + `,"normalizer":{"type":"Strip","strip_right":true}`, plain, " a ", "Ġ a"},
		{twoBefore, plain, "a", "<s> <m> a"},
		{prepend, marked, " a</s>a", "▁ ▁a </s> ▁a"},
		{byteLevel + framed, plain, "ab ba", "<s> ab Ġ b a"},
		{byteLevel, plain + `,"ignore_merges":true`, "ba", "ba"},
		{byteLevel + `,"normalizer":{"type":"NFC"}`, plain, "e\u0301", "Ã ©"},
		{byteLevel, plain, "a  <m> a", "a <m> a"},
		{byteLevel, plain, "bb bba", "bb Ġ b b a"},
		{splitAtB, plain, "ab", "a b"},
	} {
		tok, err := FromFolder(writeFolder(t, map[string]string{"tokenizer.json": tokenizerJSON(c.stages, c.model)}))
		if err != nil {
			t.Fatal(err)
		}
		if got := spellings(tok, tok.Encode(c.text, Options{AddSpecial: true, ParseSpecial: true})); got != c.want {
			t.Errorf("%s: %q gave %q, want %q", c.stages, c.text, got, c.want)
		}
	}
}

func TestSpecialTokensAndTemplateComeFromTheFilesBeside(t *testing.T) {
	files := map[string]string{
		"tokenizer.json": tokenizerJSON(byteLevel, `"merges":[]`),
		"tokenizer_config.json": "\ufeff" + `{"bos_token":{"content":"<s>"},"eos_token":"</s>","add_bos_token":true,
			"chat_template":[{"name":"default","template":"listed"},{"name":"tool_use","template":"tools listed"}]}` + "\r\n",
		"config.json":            `{"bos_token_id":null,"eos_token_id":4}`,
		"generation_config.json": `{"eos_token_id":[5,50256]}`,
	}
	for _, template := range []string{"listed", "own file"} {
		tok, err := FromFolder(writeFolder(t, files))
		if err != nil {
			t.Fatal(err)
		}
		got := spellings(tok, append(tok.Encode("", Options{AddSpecial: true}), tok.EndTokens()...))
		if got != "</s> b" || tok.EOS() != 2 || tok.ChatTemplate() != template || tok.ToolTemplate() != "tools "+template {
			t.Errorf("got %q, EOS %d and template %q", got, tok.EOS(), tok.ChatTemplate())
		}
		files["chat_template.jinja"] = "own file"
		files["additional_chat_templates/tool_use.jinja"] = "tools own file"
	}
}

func mustOpen(t *testing.T, files map[string]string) *Tokenizer {
	t.Helper()
	tok, err := FromFolder(writeFolder(t, files))
	if err != nil {
		t.Fatal(err)
	}
	return tok
}

// The conformance tests check most of these settings against transformers itself.
func TestTheFilesBesideChangeTokensAsInTransformers(t *testing.T) {
	const bosFirst = `,"post_processor":{"type":"TemplateProcessing","single":[{"SpecialToken":{"id":"<s>"}},{"Sequence":{"id":"A"}}]}`
	bare, framed := tokenizerJSON(byteLevel, `"merges":[]`), tokenizerJSON(byteLevel+bosFirst, `"merges":[]`)
	llama := tokenizerJSON(`"normalizer":{"type":"Sequence","normalizers":[{"type":"Prepend","prepend":"▁"},
		{"type":"Replace","pattern":{"String":" "},"content":"▁"}]}`, `"merges":["▁ a"]`)
	wrongPattern := tokenizerJSON(`"pre_tokenizer":{"type":"Sequence","pretokenizers":[{"type":"Split","pattern":{"Regex":"."},"behavior":"Isolated"},
		{"type":"ByteLevel","add_prefix_space":false,"use_regex":false}]}`, `"merges":["a b"]`)
	const config = "tokenizer_config.json"
	for _, c := range []struct{ vocabulary, file, content, text, want string }{
		{bare, config, `{"add_bos_token":true,"add_eos_token":true,"bos_token":"<s>","eos_token":"</s>"}`, "a", "a"},
		{framed, config, `{"add_bos_token":false,"bos_token":"<s>"}`, "a", "<s> a"},
		{bare, config, `{"tokenizer_class":"GPT2TokenizerFast","add_prefix_space":true}`, "a", "Ġ a"},
		{llama, config, `{"tokenizer_class":"PreTrainedTokenizerFast","legacy":false}`, " a</s>a", "▁ ▁a </s> ▁a"},
		{llama, config, `{"tokenizer_class":"LlamaTokenizer","legacy":true}`, " a</s>a", "▁a </s> ▁a"},
		{llama, config, `{"tokenizer_class":"LlamaTokenizer","legacy":false}`, "a</s>a", "▁a </s> a"},
		{llama, config, `{"tokenizer_class":"LlamaTokenizer","add_prefix_space":false}`, "a", "a"},
		{wrongPattern, config, `{"fix_mistral_regex":true}`, "ab", "ab"},
		{wordPieceJSON, config, `{"tokenizer_class":"BertTokenizer","do_lower_case":false}`, "A a", "[CLS] [UNK] a [SEP]"},
		{bare, config, `{"added_tokens_decoder":{"16":{"content":"<n>","rstrip":true},"2":{"content":"</s>","lstrip":true}}}`, "<n> a </s>", "<n> a </s>"},
		{bare, config, `{"extra_special_tokens":{"image_token":"<i>"},"audio_token":"<j>"}`, "<i><j>", "<i> <j>"},
		{bare, "special_tokens_map.json", `{"additional_special_tokens":[{"content":"<n>","rstrip":true}]}`, "<n> a", "<n> a"},
		{bare, "added_tokens.json", `{"aab":16}`, "aab", "aab"},
	} {
		tok := mustOpen(t, map[string]string{"tokenizer.json": c.vocabulary, c.file: c.content})
		if got := spellings(tok, tok.Encode(c.text, Options{AddSpecial: true, ParseSpecial: true})); got != c.want {
			t.Errorf("%s: %q gave %q, want %q", c.content, c.text, got, c.want)
		}
	}
}

func TestAWordThatServesAsPaddingStaysAWord(t *testing.T) {
	tok := mustOpen(t, map[string]string{"tokenizer.json": tokenizerJSON(byteLevel, `"merges":[]`), "tokenizer_config.json": `{"pad_token":"a"}`})
	if got := tok.Decode(tok.Encode("b a", Options{})); got != "b a" {
		t.Errorf("got %q", got)
	}
}

func TestSplitSpecialTokensIsRefusedByName(t *testing.T) {
	_, err := FromFolder(writeFolder(t, map[string]string{"tokenizer_config.json": `{"split_special_tokens":true}`}))
	if err == nil || !strings.Contains(err.Error(), "split_special_tokens") {
		t.Errorf("got %v", err)
	}
}

func TestAModelWithImagesNamesItsEndsInTheTextConfig(t *testing.T) {
	tok := mustOpen(t, map[string]string{
		"tokenizer.json": tokenizerJSON(byteLevel, `"merges":[]`),
		"config.json":    `{"text_config":{"eos_token_id":[13]}}`,
	})
	if ends := spellings(tok, tok.EndTokens()); ends != "</s> <m>" {
		t.Errorf("the ends are %q", ends)
	}
}

func tiktokenModel(pieces ...string) string {
	var lines strings.Builder
	for id := range 256 + len(pieces) {
		token := []byte{byte(id)}
		if id >= 256 {
			token = []byte(pieces[id-256])
		}
		fmt.Fprintf(&lines, "%s %d\r\n", base64.StdEncoding.EncodeToString(token), id)
	}
	return lines.String()
}

func TestKimiFoldersHaveATiktokenModel(t *testing.T) {
	files := map[string]string{
		"tiktoken.model": tiktokenModel("bc", "ab", "whole", "a\xe4"),
		"tokenizer_config.json": `{"auto_map":{"AutoTokenizer":["tokenization_kimi.TikTokenTokenizer",null]},"eos_token":"[EOS]",
			"added_tokens_decoder":{"261":{"content":"[EOS]","special":true},"263":{"content":"<|im_end|>","special":true}}}`,
	}
	tok := mustOpen(t, files)
	got := tok.Encode("whole1abc中<|im_end|>a中", Options{AddSpecial: true, ParseSpecial: true})
	if want := []int32{258, '1', 'a', 256, 0xe4, 0xb8, 0xad, 263, 'a', 0xe4, 0xb8, 0xad}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if ends := tok.EndTokens(); !slices.Equal(ends, []int32{261, 263}) {
		t.Errorf("the ends are %v", ends)
	}
	delete(files, "tokenizer_config.json")
	if _, err := FromFolder(writeFolder(t, files)); err == nil || !strings.Contains(err.Error(), "Kimi models alone") {
		t.Errorf("a tiktoken.model whose pattern is unknown gave %v", err)
	}
}

func FuzzTiktoken(f *testing.F) {
	f.Add("YQ== 0\nYg== 1\nYWI= 3\n")
	f.Fuzz(func(t *testing.T, text string) {
		cfg := &folderConfig{AutoMap: []byte("tokenization_kimi")}
		if d, err := parseTiktoken(text, cfg); err == nil {
			checkIDs(t, cfg, d)
		}
	})
}

func TestBadFoldersAreRefusedByName(t *testing.T) {
	good := tokenizerJSON(byteLevel, `"merges":[]`)
	for want, content := range map[string]string{
		"has no tokenizer.json": "",
		"LFS":                   "version https://git-lfs.github.com/spec/v1\n",
		"JSON":                  good[:50],
		`model "WordLevel"`:     `{"model":{"type":"WordLevel","vocab":{"a":0}}}`,
		`normalizer "Nmt`:       tokenizerJSON(`"normalizer":{"type":"Nmt"}`, `"merges":[]`),
		`pre-tokenizer "Bert"`:  tokenizerJSON(`"pre_tokenizer":{"type":"Bert"}`, `"merges":[]`),
		"neither byte-level":    tokenizerJSON(`"normalizer":null`, `"merges":[]`),
		"dropout":               tokenizerJSON(byteLevel, `"merges":[],"dropout":0.1`),
		"end_of_word_suffix":    tokenizerJSON(byteLevel, `"merges":[],"end_of_word_suffix":"</w>"`),
		`post-processor "X"`:    tokenizerJSON(byteLevel+`,"post_processor":{"type":"X"}`, `"merges":[]`),
		"precompiled_charsmap":  tokenizerJSON(byteLevel+`,"normalizer":{"type":"Precompiled","precompiled_charsmap":"AAAA"}`, `"merges":[]`),
		"unsupported pattern":   tokenizerJSON(`"pre_tokenizer":{"type":"Split","pattern":{"Regex":"[a&&b]"}}`, `"merges":[]`),
		"merge 2 is not a pair": tokenizerJSON(byteLevel, `"merges":["a b",7]`),
		"not valid":             good[:len(good)-150],
		"has id 2000000000":     strings.Replace(good, `"a":4`, `"a":2000000000`, 1),
	} {
		files := map[string]string{}
		if content != "" {
			files["tokenizer.json"] = content
		}
		_, err := FromFolder(writeFolder(t, files))
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "tokenizer.json") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzTokenizerJSON(f *testing.F) {
	f.Add(tokenizerJSON(byteLevel, `"merges":[["a","b"],"b a"]`))
	f.Add(wordPieceJSON)
	f.Add(unigramJSON())
	f.Fuzz(func(t *testing.T, text string) {
		cfg := &folderConfig{}
		if d, err := parseTokenizerJSON(text, cfg); err == nil {
			checkIDs(t, cfg, d)
		}
	})
}

func checkIDs(t *testing.T, cfg *folderConfig, d *definition) {
	t.Helper()
	tok, err := cfg.finish(d)
	if err != nil {
		return
	}
	pair, _ := tok.EncodePair("a", "ｂ")
	for _, id := range append(pair, tok.Encode("ab <s> bb é", Options{AddSpecial: true, ParseSpecial: true})...) {
		if tok.vocab.outside(id) {
			t.Fatalf("id %d is outside the vocabulary", id)
		}
	}
}
