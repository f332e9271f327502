//go:build conformance

package conformance

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/internal/llm/tokenizer"
)

// variedTexts mix words, marks and blocks whose characters are old enough for every Unicode table to agree on.
func variedTexts(count int) []string {
	blocks := [][2]rune{
		{0, 0x7F}, {0x80, 0x24F}, {0x300, 0x36F}, {0x370, 0x52F}, {0x5D0, 0x5F4}, {0x621, 0x66F}, {0x900, 0x97F}, {0xE01, 0xE5B},
		{0x1E00, 0x1FFF}, {0x2000, 0x206F}, {0x2100, 0x22FF}, {0x3000, 0x30FF}, {0x4E00, 0x4FFF}, {0xAC00, 0xD7A3}, {0xE000, 0xE010},
		{0xF900, 0xFB4F}, {0xFE00, 0xFFFF}, {0x1F600, 0x1F64F}, {0x20000, 0x20010}, {0x2B810, 0x2B930},
	}
	words := []string{
		" ", " ", "   ", "The ", "unbelievably", "İSTANBUL", "ΟΔΟΣ", "naïve", "don't", "WE'LL", "camelCase", "3.14", "1234567", "##ing",
		"[SEP]", "</s>", " <mask> ", "<|endoftext|>", " <New> ", "▁", "\r\n", "\n\n", "\t", ");\n/", strings.Repeat("ab", 50),
	}
	random := rand.New(rand.NewPCG(1, 1))
	texts := make([]string, count)
	for i := range texts {
		for range random.IntN(12) {
			block := blocks[random.IntN(len(blocks))]
			for range random.IntN(3) {
				texts[i] += string(block[0] + random.Int32N(block[1]-block[0]+1))
			}
			texts[i] += words[random.IntN(len(words))]
		}
	}
	return texts
}

func askTokenizerScript[T any](t *testing.T, args ...string) (result T) {
	t.Helper()
	out, _, err := run(t.Context(), supplied(t, "CONFORMANCE_PYTHON"), append([]string{"tokenizer_reference.py"}, args...)...)
	must(t, err)
	must(t, json.Unmarshal(out, &result))
	return result
}

// difference describes where two lists of tokens part, or is empty if they are equal.
func difference(tok *tokenizer.Tokenizer, got, want []int32) string {
	if slices.Equal(got, want) {
		return ""
	}
	same := 0
	for same < min(len(got), len(want)) && got[same] == want[same] {
		same++
	}
	around := func(ids []int32) (spellings []string) {
		for _, id := range ids[max(0, same-2):min(len(ids), same+6)] {
			spellings = append(spellings, tok.Token(id))
		}
		return spellings
	}
	return fmt.Sprintf("at token %d got %+q, want %+q", same, around(got), around(want))
}

// compareFolders checks each folder on short texts, on one of many windows, on one giant word, and on pairs.
func compareFolders(t *testing.T, folders map[string]string, textCount int) {
	t.Helper()
	names, texts := slices.Sorted(maps.Keys(folders)), variedTexts(textCount)
	var jobs struct {
		Folders, Texts []string
		Pairs          [][2]string
	}
	random, genes := rand.New(rand.NewPCG(2, 2)), make([]byte, 60_000)
	for i := range genes {
		genes[i] = "acgt"[random.IntN(4)]
	}
	jobs.Texts = slices.Concat(texts, []string{strings.Join(texts[:min(textCount, 1000)], ""), string(genes)})
	jobs.Pairs = [][2]string{{"How many live in Berlin?", "Berlin has 3,520,031 people."}, {" naïve ", " 中文"}}
	for _, name := range names {
		jobs.Folders = append(jobs.Folders, folders[name])
	}
	path := filepath.Join(t.TempDir(), "jobs.json")
	writeJSONFile(t, path, jobs)
	wants := askTokenizerScript[[]struct {
		IDs   [][]int32
		Pairs []struct{ IDs, Types []int32 }
	}](t, "encode", path)
	for n, name := range names {
		t.Run(name, func(t *testing.T) {
			tok, err := tokenizer.FromFolder(folders[name])
			must(t, err)
			for i, wrong := 0, 0; i < len(jobs.Texts) && wrong < 3; i++ {
				got := tok.Encode(jobs.Texts[i], tokenizer.Options{AddSpecial: true, ParseSpecial: true})
				if diff := difference(tok, got, wants[n].IDs[i]); diff != "" {
					wrong++
					t.Errorf("text %d, %+.40q: %s", i, jobs.Texts[i], diff)
				}
			}
			for i, pair := range jobs.Pairs {
				want := wants[n].Pairs[i]
				if ids, types := tok.EncodePair(pair[0], pair[1]); !slices.Equal(ids, want.IDs) || !slices.Equal(types.First(len(ids)), want.Types) {
					t.Errorf("%q gave %v with types %v, want %v", pair, ids, types, want)
				}
			}
		})
	}
}

func writeJSONFile[T any](t *testing.T, path string, value T) {
	t.Helper()
	text, err := json.Marshal(value)
	must(t, err)
	must(t, os.WriteFile(path, text, 0o600))
}

func TestPublishedTokenizersAgreeWithTransformers(t *testing.T) {
	folders := map[string]string{}
	for _, model := range []string{
		"cross-encoder/ms-marco-MiniLM-L6-v2", "google-bert/bert-base-multilingual-cased", "sentence-transformers/all-mpnet-base-v2",
		"FacebookAI/xlm-roberta-base", "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", "google-t5/t5-small",
		"FacebookAI/roberta-base", "openai-community/gpt2",
	} {
		folders[model] = askTokenizerScript[string](t, "fetch", model)
	}
	compareFolders(t, folders, 5000)
}
