//go:build conformance

package conformance

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/internal/llm/tokenizer"
)

// variedTexts mix words, marks and blocks whose characters are old enough for every Unicode table to agree on.
func variedTexts() []string {
	blocks := [][2]rune{
		{0, 0x7F}, {0x80, 0x24F}, {0x300, 0x36F}, {0x370, 0x52F}, {0x5D0, 0x5F4}, {0x621, 0x66F}, {0x900, 0x97F}, {0xE01, 0xE5B},
		{0x1E00, 0x1FFF}, {0x2000, 0x206F}, {0x2100, 0x22FF}, {0x3000, 0x30FF}, {0x4E00, 0x4FFF}, {0xAC00, 0xD7A3}, {0xE000, 0xE010},
		{0xF900, 0xFB4F}, {0xFE00, 0xFFFF}, {0x1F600, 0x1F64F}, {0x20000, 0x20010}, {0x2B810, 0x2B930},
	}
	words := []string{" ", " ", "The ", "unbelievably", "İSTANBUL", "ΟΔΟΣ", "naïve", "don't", "3.14", "##ing", "[SEP]", "\r\n", strings.Repeat("ab", 50)}
	random := rand.New(rand.NewPCG(1, 1))
	texts := make([]string, 20000)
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

func TestWordPieceAgreesWithTheTokenizersLibrary(t *testing.T) {
	texts := variedTexts()
	for _, name := range []string{"sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-multilingual-cased"} {
		want := askTextScript[struct {
			Folder string
			IDs    [][]int32
		}](t, texts, "tokens", name)[0]
		tok, err := tokenizer.FromFolder(want.Folder)
		must(t, err)
		wrong := 0
		for i := 0; i < len(texts) && wrong < 5; i++ {
			if got := tok.Encode(texts[i], tokenizer.Options{AddSpecial: true, ParseSpecial: true}); !slices.Equal(got, want.IDs[i]) {
				wrong++
				t.Errorf("%s: %+q gave %v, want %v", name, texts[i], got, want.IDs[i])
			}
		}
	}
}
