package runner

import (
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/synth"
)

// reranker loads a tiny one, which is asked in words if there is a prompt.
func reranker(t *testing.T, prompt string) (*Runner, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "m.gguf")
	check(t, synth.Tiny("bert-reranker").WriteFile(path))
	m, err := models.Open(path, models.Options{})
	check(t, err)
	m.Embedder.PairPrompt = prompt
	r, err := New(m, Options{Limits: nn.Limits{Context: 64}})
	check(t, err)
	t.Cleanup(r.Close)
	return r, r.LoadHere(t.Context())
}

func TestAScoreDependsOnTokenTypesAndNotOnTheOtherPairs(t *testing.T) {
	r, err := reranker(t, "")
	check(t, err)
	typed := r.EncodePair("tea", "hot water")
	pairs := []Pair{{Tokens: typed.Tokens}, typed, r.EncodePair("rain", ""), {Tokens: typed.Tokens}}
	together, err := r.Rerank(t.Context(), pairs)
	check(t, err)
	if together[0] == together[1] || together[0] != together[3] {
		t.Errorf("the scores are %v, of which only the second has token types", together)
	}
	for i := range pairs {
		if alone, err := r.Rerank(t.Context(), pairs[i:i+1]); err != nil || alone[0] != together[i] {
			t.Errorf("pair %d has the score %v alone (%v), and %v with the others", i, alone, err, together[i])
		}
	}
}

func TestACutPairKeepsItsQueryAndItsEnding(t *testing.T) {
	for _, prompt := range []string{"", "[CLS] q {query} d {document} [SEP] so"} {
		r, err := reranker(t, prompt)
		check(t, err)
		room := 64 - len(r.EncodePair("tea", "").Tokens)
		got, want := r.CutDocument(r.EncodePair("tea", strings.Repeat("!", 200)), "tea"), r.EncodePair("tea", strings.Repeat("!", room))
		if len(got.Tokens) != 64 || !slices.Equal(got.Tokens, want.Tokens) || !slices.Equal(got.types.First(64), want.types.First(64)) {
			t.Errorf("with the prompt %q, got %v, want %v", prompt, got, want)
		}
	}
}

func TestTheTextsOfAPromptStayText(t *testing.T) {
	r, err := reranker(t, "{query}[SEP]{document}")
	check(t, err)
	if got, _ := r.pairPrompt.fill("{document}", "{query}"); got != "{document}[SEP]{query}" {
		t.Errorf("the prompt is %q", got)
	}
	separator, _ := r.Tokenizer.Lookup("[SEP]")
	tokens := r.EncodePair("a [SEP]", "b [SEP]").Tokens
	if got := slices.DeleteFunc(tokens, func(id int32) bool { return id != separator }); len(got) != 1 {
		t.Errorf("there are %d separators, and the prompt itself has 1", len(got))
	}
	if _, err := reranker(t, "{query} alone"); err == nil || !strings.Contains(err.Error(), "one for a document") {
		t.Errorf("got the error %v", err)
	}
}

// The decoder has 1 GiB of cache for each 8,192 of its positions.
func TestAnEmbeddersDefaultContextLeavesRoomForALanguageModel(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the model's file would not be sparse")
	}
	decoder, err := synth.Preset("llama-3.1-8b", "Q4_K_M")
	check(t, err)
	decoder.Merges, decoder.Context, decoder.Pooling = 0, 32768, modelfile.LastPooling
	encoder := synth.Tiny("nomic-bert")
	encoder.Context = 1 << 20
	for name, c := range map[string]struct {
		spec    synth.Spec
		gib     float64
		given   nn.Limits
		context int
	}{
		"a large machine":                       {decoder, 32, nn.Limits{Sequences: 16, CacheTokens: 5000}, 32768},
		"most spare memory stays free":          {decoder, 12, nn.Limits{}, 16384},
		"an ample text takes what it must":      {decoder, 6.5, nn.Limits{}, 8192},
		"a small machine":                       {decoder, 5.5, nn.Limits{}, 4096},
		"a given context stands":                {decoder, 32, nn.Limits{Context: 1000}, 1000},
		"an encoder's text must fit one run":    {encoder, 32, nn.Limits{}, 65536},
		"a given context is cut to what can be": {encoder, 32, nn.Limits{Context: 1 << 17}, 65536},
	} {
		path := filepath.Join(t.TempDir(), "m.gguf")
		check(t, c.spec.WriteHollow(path))
		m, err := models.Open(path, models.Options{})
		check(t, err)
		r, err := New(m, Options{Limits: c.given})
		check(t, err)
		check(t, r.Fit(t.Context(), table{device("a", "cpu", c.gib)}))
		if got := r.Network.Limits.Context; got != c.context {
			t.Errorf("%s: chose a context of %d, want %d", name, got, c.context)
		}
		r.Close()
	}
}
