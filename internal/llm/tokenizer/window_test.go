package tokenizer

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/unicode/norm"
)

// randomText repeats units a few times each, and now and then for more than a window.
func randomText(random *rand.Rand, size int, units ...string) string {
	var text strings.Builder
	for text.Len() < size {
		count := 1 + random.IntN(4)
		if random.IntN(2000) == 0 {
			count = random.IntN(2 * window)
		}
		text.WriteString(strings.Repeat(units[random.IntN(len(units))], count))
	}
	return text.String()
}

type span struct {
	end     int
	matched bool
}

func TestWindowsCutALongTextAsOnePassDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for _, source := range []string{gpt2Pattern, llama3Pattern, gpt4oPattern, hanAndKana, threes} {
		p, err := compilePattern(source)
		if err != nil {
			t.Fatal(err)
		}
		text := randomText(random, 12*window, "a", "é", "中", " b", "1", "!", "\n", "\xff")
		var got, want []span
		p.spans(text, new([]rune), func(end int, matched bool) { got = append(got, span{end, matched}) })
		p.windowSpans(text, new([]rune), func(end int, matched bool) bool {
			want = append(want, span{end, matched})
			return true
		})
		if !slices.Equal(got, want) {
			t.Errorf("%s: windows gave %d spans, which are not the %d of one pass", source, len(got), len(want))
		}
	}
}

func TestWindowsMergeALongWordAsOnePassDoes(t *testing.T) {
	tok := mustNew(t, sentencePieceVocab("bc", "aa", "ab", "▁a", "aaaa", "abc", "▁▁", "é", "aé", "a", "b", "c"))
	text := randomText(rand.New(rand.NewPCG(2, 2)), 8*window, "a", "b", "c", " ", "é", "中")
	whole, spelled := tok.newEncoder(len(text)), markedSpaces.append(nil, " "+text)
	whole.pieces(spelled, len(spelled))
	if got := tok.Encode(text, Options{}); !slices.Equal(got, whole.out) {
		t.Errorf("windows gave %d tokens, which are not the %d of one pass", len(got), len(whole.out))
	}
}

func TestWindowsNormalizeALongTextAsOnePassDoes(t *testing.T) {
	text := randomText(rand.New(rand.NewPCG(3, 3)), 16*window, "e\u0301", "\u1100\u1161\u11a8", "a\u0323\u0307")
	if inWindows(norm.NFC.String)(text) != norm.NFC.String(text) {
		t.Error("a window's edge parted a character from its marks")
	}
}

// The tokens alone take four bytes each, and most of these texts have one for every byte.
func TestEncodingAllocatesLessThanEightTimesTheText(t *testing.T) {
	if testing.Short() {
		t.Skip("the race detector adds allocations of its own")
	}
	const size = 2 << 20
	for name, tok := range map[string]*Tokenizer{
		"byte-level BPE": mustNew(t, byteLevelVocab("gpt-4o", "a a", "aa aa")),
		"SentencePiece":  mustNew(t, sentencePieceVocab("aa", "aaaa", "a")),
	} {
		for _, unit := range []string{"a", " b"} {
			text := strings.Repeat(unit, size/len(unit))
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			tok.Encode(text, Options{AddSpecial: true})
			runtime.ReadMemStats(&after)
			if ratio := float64(after.TotalAlloc-before.TotalAlloc) / size; ratio >= 8 {
				t.Errorf("%s: a text of %q took %.1f times its size", name, unit, ratio)
			}
		}
	}
}

func TestClassesAreReadAsOnigurumaReadsThem(t *testing.T) {
	for source, want := range map[string]string{
		`[a[bc]]+`:             "abc",
		`[\p{L}&&[^\p{Han}]]+`: "abc d",
		`[^\[[a-c]]++`:         "]中d",
		`.$`:                   "d",
	} {
		p, err := compilePattern(source)
		if err != nil {
			t.Fatal(err)
		}
		const text = "[abc]中d"
		var matches []string
		done := 0
		p.spans(text, new([]rune), func(end int, matched bool) {
			if matched {
				matches = append(matches, text[done:end])
			}
			done = end
		})
		if got := strings.Join(matches, " "); got != want {
			t.Errorf("%s matched %q, want %q", source, got, want)
		}
	}
}
