package tokenizer

import (
	"os"
	"path/filepath"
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
		splitAtB = `"pre_tokenizer":{"type":"Sequence","pretokenizers":[{"type":"Split","pattern":{"Regex":"b"},"behavior":"Isolated"},
			{"type":"ByteLevel","add_prefix_space":false,"use_regex":false}]}`
	)
	for _, c := range []struct{ stages, model, text, want string }{
		{metaspace, marked, "ab!</s>ab", "▁a b <0x21> </s> ab"},
		{metaspace, marked, " a??", "▁a <unk>"},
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
		if got != "<s> </s> a b" || tok.EOS() != 2 || tok.ChatTemplate() != template || tok.ToolTemplate() != "tools "+template {
			t.Errorf("got %q, EOS %d and template %q", got, tok.EOS(), tok.ChatTemplate())
		}
		files["chat_template.jinja"] = "own file"
		files["additional_chat_templates/tool_use.jinja"] = "tools own file"
	}
}

func TestBadFoldersAreRefusedByName(t *testing.T) {
	good := tokenizerJSON(byteLevel, `"merges":[]`)
	for want, content := range map[string]string{
		"has no tokenizer.json": "",
		"LFS":                   "version https://git-lfs.github.com/spec/v1\n",
		"JSON":                  good[:50],
		`model "Unigram"`:       `{"model":{"type":"Unigram","vocab":[["a",0.5]]}}`,
		`normalizer "Lowercase`: tokenizerJSON(`"normalizer":{"type":"Lowercase"}`, `"merges":[]`),
		`pre-tokenizer "Bert"`:  tokenizerJSON(`"pre_tokenizer":{"type":"Bert"}`, `"merges":[]`),
		"neither byte-level":    tokenizerJSON(`"normalizer":null`, `"merges":[]`),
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
	f.Fuzz(func(t *testing.T, text string) {
		file, err := parseTokenizerFile(text)
		if err != nil {
			return
		}
		tok, err := file.tokenizer(&folderConfig{})
		if err != nil {
			return
		}
		for _, id := range tok.Encode("ab <s> bb é", Options{AddSpecial: true, ParseSpecial: true}) {
			if id < 0 || int(id) >= tok.Len() {
				t.Fatalf("id %d is outside the vocabulary", id)
			}
		}
	})
}
