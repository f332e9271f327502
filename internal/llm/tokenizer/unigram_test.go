package tokenizer

import (
	"encoding/base64"
	"encoding/binary"
	"slices"
	"testing"
)

// testCharsMap replaces "A" by "a", "AB" by "b" and a tab by a space.
func testCharsMap() []byte {
	units := make([]uint32, 1024)
	node := func(base uint32, label byte, children, replacement uint32) {
		at := base ^ uint32(label)
		units[at], units[children] = (at^children)<<10|unitHasValue|uint32(label), unitIsValue|replacement
	}
	node(0, 'A', 256, 0)
	node(256, 'B', 512, 2)
	node(0, '\t', 768, 4)
	data, _ := binary.Append(binary.LittleEndian.AppendUint32(nil, 4*1024), binary.LittleEndian, units)
	return append(data, "a\x00b\x00 \x00"...)
}

func unigramJSON() string {
	return `{"added_tokens":[{"id":0,"content":"<s>","special":true},{"id":1,"content":"</s>","special":true}],
"normalizer":{"type":"Precompiled","precompiled_charsmap":"` + base64.StdEncoding.EncodeToString(testCharsMap()) + `"},
"pre_tokenizer":{"type":"Sequence","pretokenizers":[{"type":"WhitespaceSplit"},{"type":"Metaspace","replacement":"▁"}]},
"post_processor":{"type":"RobertaProcessing","cls":["<s>",0],"sep":["</s>",1]},
"model":{"unk_id":2,"vocab":[["<s>",0],["</s>",0],["<unk>",0],["▁",-3],["a",-3],["b",-3],["▁a",-2],["▁ab",-6],["bb",-1]]}}`
}

func unigramGGUF(t *testing.T) *Tokenizer {
	t.Helper()
	v := withTokens(withTokens(withTokens(Vocab{Model: "t5"}, Control, "<s> </s>"), Unknown, "<unk>"), Normal, "▁ a b ▁a ▁ab bb")
	v.Scores = []float32{0, 0, 0, -3, -3, -3, -2, -6, -1}
	meta := metadataOf(v)
	var charsMap []int32
	for _, b := range testCharsMap() {
		charsMap = append(charsMap, int32(b))
	}
	meta.SetInt32s("tokenizer.ggml.precompiled_charsmap", charsMap)
	meta.SetBool("tokenizer.ggml.remove_extra_whitespaces", true)
	meta.SetBool("tokenizer.ggml.add_bos_token", true)
	meta.SetUint32("tokenizer.ggml.bos_token_id", 0)
	meta.SetUint32("tokenizer.ggml.seperator_token_id", 1) //nolint:misspell // the format's spelling
	return mustRead(t, meta)
}

func TestUnigramReadsAlikeFromBothFormats(t *testing.T) {
	for _, tok := range []*Tokenizer{mustOpen(t, map[string]string{"tokenizer.json": unigramJSON()}), unigramGGUF(t)} {
		for text, want := range map[string]string{
			"ab":        "▁a b",
			"abb":       "▁a bb",
			" A\t\t a ": "▁a ▁a",
			"a?中b ?":    "▁a <unk> b ▁ <unk>",
			"<s>":       "▁ <unk>",
		} {
			if got := spellings(tok, tok.Encode(text, Options{})); got != want {
				t.Errorf("%q gave %q, want %q", text, got, want)
			}
		}
		ids, types := tok.EncodePair("a", "ab")
		if got := spellings(tok, ids); got != "<s> ▁a </s> </s> ▁a b </s>" || !slices.Equal(types.First(len(ids)), make([]int32, 7)) || tok.Decode(ids) != "a ab" {
			t.Errorf("a pair gave %q with types %v", got, types)
		}
	}
}

func TestACharsMapIsAppliedAsEachFormatsOwnLibraryDoes(t *testing.T) {
	m, err := parseCharsMap(testCharsMap())
	if err != nil {
		t.Fatal(err)
	}
	const text = "AB A\u0301\xff"
	if longest, byGrapheme := m.byLongestRule(text), m.byGrapheme(text); longest != "b a\u0301\xff" || byGrapheme != "aB a\xff" {
		t.Errorf("got %q and %q", longest, byGrapheme)
	}
}

func FuzzCharsMap(f *testing.F) {
	f.Add(testCharsMap(), "AB\tA")
	f.Fuzz(func(t *testing.T, data []byte, text string) {
		m, err := parseCharsMap(data)
		if err != nil {
			return
		}
		if limit := len(text) * len(data); len(m.byLongestRule(text)) > limit || len(m.byGrapheme(text)) > limit {
			t.Error("a replacement is longer than the map")
		}
	})
}
