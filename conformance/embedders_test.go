//go:build conformance

package conformance

import (
	"cmp"
	"maps"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/internal/format/tensorfile"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/runner"
	"github.com/weft/weft/internal/llm/synth"
	"github.com/weft/weft/internal/llm/tokenizer"
	"github.com/weft/weft/split"
)

// An embedderReference is what embedders.py computed for a case of embedders.json.
type embedderReference struct {
	Query   string      `json:"query"` // only a reranker has one
	Texts   []string    `json:"texts"`
	IDs     [][]int32   `json:"ids"`
	Vectors [][]float32 `json:"vectors"`
	Scores  []float32   `json:"scores"`
}

// loadEmbedder returns a case's folder, and runs transformers unless its results are there already.
func loadEmbedder(t *testing.T, name string) (folder string, ref embedderReference) {
	t.Helper()
	dir := filepath.Join(cmp.Or(os.Getenv("CONFORMANCE_REFERENCES"), scratch), "embedders")
	path := filepath.Join(dir, name, "reference.json")
	if _, err := os.Stat(path); err != nil {
		_, _, err := run(t.Context(), supplied(t, "CONFORMANCE_PYTHON"), "-B", "embedders.py", dir, name)
		must(t, err)
	}
	must(t, tensorfile.ReadJSON(path, &ref))
	return filepath.Join(dir, name, "model"), ref
}

func TestEmbeddersAndRerankersAgreeWithTransformers(t *testing.T) {
	var cases map[string]struct {
		Convert []string `json:"convert"`
	}
	must(t, tensorfile.ReadJSON("embedders.json", &cases))
	limits := nn.Limits{Context: 256}
	for _, name := range slices.Sorted(maps.Keys(cases)) {
		t.Run(name, func(t *testing.T) {
			folder, ref := loadEmbedder(t, name)
			want := ref.compare(t, open(t, folder, limits, nil))
			if !reflect.DeepEqual(ref.compare(t, open(t, folder, limits, threeWorkers(t, split.Layers))), want) {
				t.Error("three workers by layers give other bits than one")
			}
			ref.compare(t, open(t, folder, limits, threeWorkers(t, split.Tensor)))
			if flags := cases[name].Convert; flags != nil {
				ref.compare(t, open(t, convert(t, folder, flags...), limits, nil))
			}
		})
	}
}

// compare returns the vectors, or the scores as one vector.
func (ref embedderReference) compare(t *testing.T, r *runner.Runner) [][]float32 {
	t.Helper()
	if unknown := r.Model.UnknownSettings(); len(unknown) > 0 {
		t.Errorf("its family neither uses, refuses nor knows to be harmless the settings %v", unknown)
	}
	pairs := make([]runner.Pair, len(ref.Texts))
	for i, text := range ref.Texts {
		if pairs[i].Tokens = r.Tokenizer.Encode(text, tokenizer.Options{AddSpecial: true}); ref.Query != "" {
			pairs[i] = r.EncodePair(ref.Query, text)
		}
		if !slices.Equal(pairs[i].Tokens, ref.IDs[i]) {
			t.Errorf("the tokens of %q are\n%v\nand transformers has\n%v", text, pairs[i].Tokens, ref.IDs[i])
		}
	}
	if ref.Query == "" {
		vectors, err := r.Embed(t.Context(), ref.IDs)
		must(t, err)
		compareVectors(t, vectors, ref.Vectors)
		return vectors
	}
	scores, err := r.Rerank(t.Context(), pairs)
	must(t, err)
	compareVectors(t, [][]float32{scores}, [][]float32{ref.Scores})
	return [][]float32{scores}
}

// llama.cpp's converter drops a BERT's pooler, which a cross-encoder's scores pass through.
func TestACrossEncodersGGUFAgreesWithTransformersOrIsRefused(t *testing.T) {
	folder, ref := loadEmbedder(t, "ms-marco")
	ref.compare(t, open(t, convert(t, filepath.Join(filepath.Dir(folder), "pooled")), nn.Limits{}, nil))
	path := convert(t, folder)
	if _, err := models.Open(path, models.Options{}); err == nil {
		ref.compare(t, open(t, path, nn.Limits{}, nil))
	} else if !strings.Contains(err.Error(), "lost its pooler") {
		t.Error(err)
	}
}

func TestARerankersGGUFAgreesWithLlamaCpp(t *testing.T) {
	type request struct {
		Query string   `json:"query"`
		Texts []string `json:"texts"`
	}
	type reply []struct {
		Index int
		Score float32
	}
	for _, name := range []string{"xlm-roberta-reranker", "qwen3-reranker"} {
		t.Run(name, func(t *testing.T) {
			folder, ref := loadEmbedder(t, name)
			path := convert(t, folder)
			r := open(t, path, nn.Limits{}, nil)
			for _, rank := range askLlamaServer[reply](t, "/v1/rerank", request{ref.Query, ref.Texts}, "-m", path, "--reranking", "--flash-attn", "off") {
				if ref.Scores[rank.Index] = rank.Score; r.AnswersYesOrNo() {
					ref.Scores[rank.Index] = float32(math.Log(float64(rank.Score / (1 - rank.Score))))
				}
			}
			ref.compare(t, r)
		})
	}
}

func TestAnEmbeddersGGUFAgreesWithLlamaCpp(t *testing.T) {
	texts := []string{"tea", "The rain, in 2 ways: thin & thick!", strings.Repeat("a long note on heat ", 12)}
	for _, c := range []struct {
		shape   string
		pooling modelfile.Pooling
	}{
		{"bert", modelfile.MeanPooling}, {"bert", modelfile.FirstPooling}, {"qwen3", modelfile.LastPooling},
		{"nomic-bert", modelfile.MeanPooling}, {"nomic-bert-moe", modelfile.MeanPooling}, {"gemma-embedding", modelfile.MeanPooling},
	} {
		t.Run(c.shape, func(t *testing.T) {
			spec := synth.Tiny(c.shape)
			spec.Pooling = c.pooling
			path := randomGGUF(t, spec, nil)
			r := open(t, path, nn.Limits{}, nil)
			var ids [][]int32
			for _, text := range texts {
				ids = append(ids, r.Tokenizer.Encode(text, tokenizer.Options{AddSpecial: true}))
			}
			got, err := r.Embed(t.Context(), ids)
			must(t, err)
			compareVectors(t, got, llamaEmbeddings(t, path, texts))
		})
	}
}
