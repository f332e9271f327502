package tokenizer

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/weft/weft/internal/format/gguf"
)

// byteLevelVocab has every byte, the results of merges, and three added tokens.
func byteLevelVocab(pre string, merges ...string) Vocab {
	v := Vocab{Model: "gpt2", Pre: pre, Merges: merges, AddBOS: true}
	for _, r := range byteRunes {
		v.Tokens = append(v.Tokens, string(r))
	}
	for _, merge := range merges {
		v.Tokens = append(v.Tokens, strings.ReplaceAll(merge, " ", ""))
	}
	v.Tokens = append(v.Tokens, "whole")
	n := len(v.Tokens)
	v.Tokens = append(v.Tokens, "<s>", "<|im_end|>", "<think>")
	v.Kinds = append(slices.Repeat([]Kind{Normal}, n), Control, Control, UserDefined)
	v.BOS, v.EOS = int32(n), None
	return v
}

// sentencePieceVocab has every byte, and pieces in order of falling score.
func sentencePieceVocab(pieces ...string) Vocab {
	v := Vocab{Model: "llama", Tokens: []string{"<unk>", "<s>", "</s>"}, Kinds: []Kind{Unknown, Control, Control}, BOS: 1, EOS: 2, AddBOS: true}
	for b := range 256 {
		v.Tokens, v.Kinds = append(v.Tokens, fmt.Sprintf("<0x%02X>", b)), append(v.Kinds, Byte)
	}
	for _, piece := range append(pieces, spaceMark) {
		v.Tokens, v.Kinds = append(v.Tokens, piece), append(v.Kinds, Normal)
	}
	for i := range v.Tokens {
		v.Scores = append(v.Scores, -float32(i))
	}
	return v
}

func mustNew(t testing.TB, v Vocab) *Tokenizer {
	t.Helper()
	tok, err := New(v)
	if err != nil {
		t.Fatal(err)
	}
	return tok
}

func spellings(tok *Tokenizer, ids []int32) string {
	var out []string
	for _, id := range ids {
		out = append(out, tok.Token(id))
	}
	return strings.Join(out, " ")
}

func TestEncodingFollowsTheVocabulary(t *testing.T) {
	merges := []string{"b c", "a b", "a a", "1 2", "12 3", "123 4", "Ġ Ġ", "< s", "<s >", "o W"}
	bpe := func(pre string) Vocab { return byteLevelVocab(pre, merges...) }
	spm := sentencePieceVocab("bc", "ab", "▁a", "<s", "a", "b", "c", "<", "s", ">")
	parse := Options{ParseSpecial: true}
	for _, c := range []struct {
		name  string
		vocab Vocab
		opts  Options
		text  string
		want  string
	}{
		{"the earlier merge wins", bpe("gpt-2"), Options{}, "abc", "a bc"},
		{"the leftmost of equals wins", bpe("gpt-2"), Options{}, "aaa", "aa a"},
		{"the last space joins the next word", bpe("gpt-2"), Options{}, "a   b", "a ĠĠ Ġ b"},
		{"gpt-2 keeps digits together", bpe("gpt-2"), Options{}, "1234", "1234"},
		{"llama3 takes digits in threes", bpe("llama3"), Options{}, "1234", "123 4"},
		{"qwen2 takes digits singly", bpe("qwen2"), Options{}, "123", "1 2 3"},
		{"smollm takes digits singly", bpe("smollm"), Options{}, "123", "1 2 3"},
		{"qwen2 keeps mixed case together", bpe("qwen2"), Options{}, "oWo", "oW o"},
		{"tekken cuts at a capital", bpe("tekken"), Options{}, "oWo", "o W o"},
		{"gpt-4o takes digits in threes", bpe("gpt-4o"), Options{}, "1234oWo", "123 4 o W o"},
		{"pixtral is as llama3", bpe("pixtral"), Options{}, "whole1234oW", "whole 123 4 oW"},
		{"the default cuts numbers in threes", bpe("default"), Options{}, "1234oW", "123 4 oW"},
		{"and so does a file that names none", bpe(""), Options{}, "1234", "123 4"},
		{"llama3 takes a whole word unmerged", bpe("llama-bpe"), Options{}, "whole", "whole"},
		{"gpt-2 does not", bpe("gpt-2"), Options{}, "whole", "w h o l e"},
		{"BOS is added on request", bpe("gpt-2"), Options{AddSpecial: true}, "a", "<s> a"},
		{"control tokens are parsed on request", bpe("gpt-2"), parse, "a<s><s>b", "a <s> <s> b"},
		{"and are otherwise text", bpe("gpt-2"), Options{}, "<s>", "< s >"},
		{"user-defined tokens always match", bpe("gpt-2"), Options{}, "a<think>", "a <think>"},
		{"the higher score wins", spm, Options{}, "abc", "▁a bc"},
		{"unknown characters fall back to bytes", spm, Options{}, "é", "▁ <0xC3> <0xA9>"},
		{"each run gains a space", spm, parse, "a</s>a", "▁a </s> ▁a"},
		{"merging never makes a control token", spm, Options{}, "<s>", "▁ <s >"},
		{"no text is no tokens", spm, Options{}, "", ""},
	} {
		tok := mustNew(t, c.vocab)
		if got := spellings(tok, tok.Encode(c.text, c.opts)); got != c.want {
			t.Errorf("%s: %q gave %q, want %q", c.name, c.text, got, c.want)
		}
	}
}

func TestGuardedBytesAreNeverPartOfAControlToken(t *testing.T) {
	tok := mustNew(t, byteLevelVocab("gpt-2"))
	for offset := 3; offset < 6; offset++ {
		got := spellings(tok, tok.EncodeGuarded("<s><s><s><think>", []int{offset, 9}))
		if want := "<s> < s > <s> <think>"; got != want {
			t.Errorf("guarding byte %d gave %q, want %q", offset, got, want)
		}
	}
}

func TestDecoderHoldsBackUnfinishedCharacters(t *testing.T) {
	tok := mustNew(t, byteLevelVocab("gpt-2"))
	d := tok.NewDecoder()
	var got []string
	for _, id := range []int32{0xF0, 0x9F, 0xA6, 0x99, 0xFF, tok.BOS(), 1 << 20, -7, 0xE2, 'a', 0xC3} {
		got = append(got, d.Push(id))
	}
	got = append(got, d.Flush())
	if want := []string{"", "", "", "🦙", "\xff", "", "", "", "", "\xe2a", "", "\xc3"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestOnlyAContinuationKeepsTheLeadingSpace(t *testing.T) {
	tok := mustNew(t, sentencePieceVocab("▁a"))
	id, _ := tok.Lookup("▁a")
	if fresh, continued := tok.Decode([]int32{1, id, id}), tok.NewContinuation().Push(id); fresh != "a a" || continued != " a" {
		t.Errorf("got %q and %q", fresh, continued)
	}
}

func TestBadVocabulariesAreRefused(t *testing.T) {
	for want, damage := range map[string]func(*Vocab){
		`unknown pre-tokenizer "x"`: func(v *Vocab) { v.Pre = "x" },
		`unknown tokenizer "rwkv"`:  func(v *Vocab) { v.Model = "rwkv" },
		"has no scores":             func(v *Vocab) { v.Model = "t5" },
		"no tokens":                 func(v *Vocab) { v.Tokens = nil },
		"but 1 token types":         func(v *Vocab) { v.Kinds = v.Kinds[:1] },
		"but 1 scores":              func(v *Vocab) { v.Scores = []float32{0} },
		"special token 9999":        func(v *Vocab) { v.EOS = 9999 },
	} {
		v := byteLevelVocab("gpt-2")
		damage(&v)
		if _, err := New(v); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func roundTrippers(t testing.TB) []*Tokenizer {
	toks := []*Tokenizer{mustNew(t, sentencePieceVocab("aa", "aaaa", "▁▁", "é", "a"))}
	for _, pre := range preTokenizers {
		toks = append(toks, mustNew(t, byteLevelVocab(pre.names[0], "a a", "aa aa", "Ġ Ġ", "Ã ©")))
	}
	return toks
}

// Quadratic time would make these take minutes.
func TestLongRunsRoundTrip(t *testing.T) {
	for _, tok := range roundTrippers(t) {
		for _, unit := range []string{"a", "A", " ", " \n", "7", "<", "\xff"} {
			if text := strings.Repeat(unit, 20_000) + "x"; tok.Decode(tok.Encode(text, Options{})) != text {
				t.Errorf("%q: a run of %q changed", tok.vocab.Pre, unit)
			}
		}
	}
}

func FuzzRoundTrip(f *testing.F) {
	for _, seed := range []string{"", " a  b\r\n", "<s>é🦙<|im_end|>", "\xff\xe2\x96 \xc3", "I'LL 12345\x00"} {
		f.Add(seed)
	}
	toks := roundTrippers(f)
	f.Fuzz(func(t *testing.T, text string) {
		for _, tok := range toks {
			want, got, d := text, "", tok.NewDecoder()
			if !tok.scheme.byteLevel {
				want = strings.ReplaceAll(text, spaceMark, " ")
			}
			for _, id := range tok.Encode(text, Options{}) {
				piece := d.Push(id)
				if got += piece; utf8.ValidString(text) && !utf8.ValidString(piece) {
					t.Fatalf("%q: broke a character at %q", tok.vocab.Pre, got)
				}
			}
			if got += d.Flush(); got != want {
				t.Fatalf("%q: %q came back as %q", tok.vocab.Pre, text, got)
			}
		}
	})
}

// CONFORMANCE_VOCABS names a further folder of cases, such as llama.cpp's models folder.
func TestLlamaCppCasesPass(t *testing.T) {
	paths, _ := filepath.Glob("../../../../shared/tokenizers/*.gguf.inp")
	if dir := os.Getenv("CONFORMANCE_VOCABS"); dir != "" {
		more, _ := filepath.Glob(filepath.Join(dir, "*.gguf.inp"))
		if len(more) == 0 {
			t.Fatalf("CONFORMANCE_VOCABS names %s, which has no *.gguf.inp", dir)
		}
		paths = append(paths, more...)
	}
	if len(paths) == 0 {
		t.Skip("llama.cpp's tokenizer cases are neither in shared/tokenizers beside the checkout nor in CONFORMANCE_VOCABS")
	}
	for _, path := range paths {
		path = strings.TrimSuffix(path, ".inp")
		t.Run(filepath.Base(path), func(t *testing.T) { checkLlamaCppCases(t, path) })
	}
}

func checkLlamaCppCases(t *testing.T, path string) {
	t.Helper()
	texts, err := os.ReadFile(path + ".inp")
	if err != nil {
		t.Fatal(err)
	}
	answers, err := os.ReadFile(path + ".out")
	if err != nil {
		t.Fatal(err)
	}
	tok := openGGUF(t, path)
	const separator = "\n__ggml_vocab_test__\n"
	lossless := tok.scheme.algorithm != wordPiece
	inputs := strings.Split(strings.TrimSuffix(string(texts), separator), separator)
	lines := strings.Split(strings.TrimSuffix(string(answers), "\n"), "\n")
	if len(lines) < 40 || len(inputs) != len(lines) {
		t.Fatalf("%d texts and %d answers", len(inputs), len(lines))
	}
	for i, line := range lines {
		ids := tok.Encode(inputs[i], Options{})
		if got, want := fmt.Sprint(ids), fmt.Sprint(strings.Fields(line)); got != want || lossless && tok.Decode(ids) != inputs[i] {
			t.Errorf("%q gave %s, want %s, and came back as %q", inputs[i], got, want, tok.Decode(ids))
		}
	}
}

func openGGUF(t *testing.T, path string) *Tokenizer {
	t.Helper()
	file, err := gguf.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	tok, err := FromGGUF(file.Metadata)
	if err != nil {
		t.Fatal(err)
	}
	return tok
}

// BenchmarkStartUp builds a vocabulary of Llama 3's size.
func BenchmarkStartUp(b *testing.B) {
	v := byteLevelVocab("llama-bpe")
	for i := range 280_000 {
		if v.Merges = append(v.Merges, fmt.Sprintf("Ġ%x %x", i>>8, i&255)); i < 128_000 {
			v.Tokens, v.Kinds = append(v.Tokens, fmt.Sprintf("Ġ%x", i)), append(v.Kinds, Normal)
		}
	}
	var meta gguf.Metadata
	meta.SetString("tokenizer.ggml.model", v.Model)
	meta.SetString("tokenizer.ggml.pre", v.Pre)
	meta.SetStrings("tokenizer.ggml.tokens", v.Tokens)
	meta.SetStrings("tokenizer.ggml.merges", v.Merges)
	for b.Loop() {
		if _, err := FromGGUF(&meta); err != nil {
			b.Fatal(err)
		}
	}
}
