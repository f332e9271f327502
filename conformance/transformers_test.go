//go:build conformance

package conformance

import (
	"cmp"
	"encoding/json"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/internal/format/npy"
	"github.com/weft/weft/internal/format/tensorfile"
	"github.com/weft/weft/internal/llm/cache"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/runner"
	"github.com/weft/weft/internal/llm/tokenizer"
	"github.com/weft/weft/split"
)

const smolLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"

// A modelCase is an entry of a file in families/; reference.py says what its keys mean.
type modelCase struct {
	family, name string
	Hub          string `json:"hub"`
	Convert      bool   `json:"convert"`
}

// eachCase runs a test on each case, as FAMILY/NAME.
func eachCase(t *testing.T, test func(t *testing.T, c modelCase, ref reference)) {
	paths, err := filepath.Glob("families/*.json")
	must(t, err)
	for _, path := range paths {
		var cases map[string]modelCase
		must(t, tensorfile.ReadJSON(path, &cases))
		for _, name := range slices.Sorted(maps.Keys(cases)) {
			c := cases[name]
			c.family, c.name = strings.TrimSuffix(filepath.Base(path), ".json"), name
			t.Run(c.family+"/"+name, func(t *testing.T) { test(t, c, loadReference(t, c.family, name)) })
		}
	}
}

// tolerance bounds the worst error of a logit, as a share of the standard
// deviation of its row. It leaves room for weft's F16 attention cache.
const tolerance = 0.02

// referenceContext holds the prompt and the greedy tokens.
const referenceContext = 128

// A reference is what transformers computed for one model.
type reference struct {
	Folder     string  `json:"folder"`
	Prompt     string  `json:"prompt"`
	PromptIDs  []int32 `json:"prompt_ids"`
	GreedyIDs  []int32 `json:"greedy_ids"`
	GreedyText string  `json:"greedy_text"`
	// RunnersUp has the second best token at each greedy step, and its gap to the best in standard deviations.
	RunnersUp []struct {
		ID  int32   `json:"id"`
		Gap float64 `json:"gap"`
	} `json:"runners_up"`

	values []float32 // the logits
}

// loadReference runs transformers, unless the folder CONFORMANCE_REFERENCES has its results already.
func loadReference(t *testing.T, family, name string) (ref reference) {
	t.Helper()
	dir := filepath.Join(cmp.Or(os.Getenv("CONFORMANCE_REFERENCES"), scratch), family, name)
	if _, err := os.Stat(filepath.Join(dir, "reference.json")); err != nil {
		_, _, err := run(t.Context(), supplied(t, "CONFORMANCE_PYTHON"), "reference.py", dir, family, name)
		must(t, err)
	}
	text, err := os.ReadFile(filepath.Join(dir, "reference.json"))
	must(t, err)
	must(t, json.Unmarshal(text, &ref))
	values, err := npy.ReadFile(filepath.Join(dir, "values.npy"))
	must(t, err)
	ref.values = values.Floats()
	return ref
}

func TestLogitsAgreeWithTransformers(t *testing.T) {
	eachCase(t, func(t *testing.T, c modelCase, ref reference) {
		limits := nn.Limits{Context: referenceContext}
		alone := open(t, ref.Folder, limits, nil)
		if unknown := alone.Model.UnknownSettings(); len(unknown) > 0 {
			t.Errorf("its family neither uses, refuses nor knows to be harmless the settings %v", unknown)
		}
		want := compareLogits(t, alone, ref)
		if !slices.Equal(compareLogits(t, open(t, ref.Folder, limits, threeWorkers(t, split.Layers)), ref), want) {
			t.Error("three workers by layers give other bits than one")
		}
		shared := open(t, ref.Folder, limits, threeWorkers(t, split.Tensor))
		if compareLogits(t, shared, ref); shared.Program().Plan().Parallel != split.Tensor {
			t.Error("its tensors were not shared")
		}
		if c.Convert {
			converted := open(t, convert(t, ref.Folder), limits, nil)
			if compareLogits(t, converted, ref); len(converted.Model.UnknownSettings()) > 0 {
				t.Errorf("its family does not know the GGUF keys %v", converted.Model.UnknownSettings())
			}
		}
	})
	t.Run("F16 GGUF", func(t *testing.T) {
		compareLogits(t, open(t, supplied(t, "CONFORMANCE_GGUF"), nn.Limits{Context: referenceContext}, nil), loadReference(t, "llama", "smollm2"))
	})
}

// convert returns a folder as llama.cpp's converter writes it, in F32.
func convert(t *testing.T, folder string, flags ...string) string {
	t.Helper()
	return convertTo(t, folder, folder+".gguf", append([]string{"--outtype", "f32"}, flags...)...)
}

// compareLogits returns the last logits that it compared.
func compareLogits(t *testing.T, r *runner.Runner, ref reference) (got []float32) {
	t.Helper()
	if ids := r.Tokenizer.Encode(ref.Prompt, tokenizer.Options{AddSpecial: true}); !slices.Equal(ids, ref.PromptIDs) {
		t.Errorf("the prompt's tokens are\n%v\nand transformers has\n%v", ids, ref.PromptIDs)
	}
	all, worst := len(ref.PromptIDs), 0.0
	vocab := len(ref.values) / all
	// The runner computes only what is new, so these lengths mix batches with single steps.
	for _, length := range []int{1, 2, 9, 10, 40, 41, all - 3, all - 2, all - 1, all} {
		var err error
		got, err = r.Logits(t.Context(), ref.PromptIDs[:length])
		must(t, err)
		if len(got) != vocab {
			t.Fatalf("%d logits, and transformers has %d", len(got), vocab)
		}
		e := relativeError(got, ref.values[(length-1)*vocab:length*vocab])
		if worst = max(worst, e); math.IsNaN(e) || e > tolerance {
			t.Errorf("after %d tokens a logit is off by %.2g standard deviations; the limit is %g", length, e, tolerance)
		}
	}
	t.Logf("worst error: %.2g standard deviations", worst)
	return got
}

func relativeError(got, want []float32) float64 {
	var sum, squares, worst float64
	for i, w := range want {
		sum, squares = sum+float64(w), squares+float64(w)*float64(w)
		worst = max(worst, math.Abs(float64(got[i]-w)))
	}
	mean := sum / float64(len(want))
	return worst / math.Sqrt(squares/float64(len(want))-mean*mean)
}

func threeWorkers(t *testing.T, way split.Parallel) *cluster.Cluster {
	t.Helper()
	c, err := cluster.Join(t.Context(), cluster.Config{Local: cluster.LocalWorkers{Count: 3, Threads: 1}, Parallel: way, Timeout: time.Minute})
	must(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

// open loads a model on a cluster or, if that is nil, on this process's CPU.
func open(t *testing.T, path string, limits nn.Limits, c *cluster.Cluster) *runner.Runner {
	t.Helper()
	m, err := models.Open(path, models.Options{})
	must(t, err)
	r, err := runner.New(m, runner.Options{Limits: limits})
	must(t, err)
	t.Cleanup(r.Close)
	if c == nil {
		must(t, r.LoadHere(t.Context()))
	} else {
		must(t, r.Load(t.Context(), c))
	}
	return r
}

func TestGreedyTextEqualsTransformers(t *testing.T) {
	eachCase(t, func(t *testing.T, c modelCase, ref reference) {
		got := coordinator[answer](t, "run", ref.Prompt, "--model", ref.Folder, "--local", "2", "--worker-timeout", "1m",
			"--context", strconv.Itoa(referenceContext), "--raw", "--temperature", "0", "--max-tokens", strconv.Itoa(len(ref.GreedyIDs)))
		// A random model's two best tokens can be closer than the cache's rounding, and the answers then part.
		if i := cache.CommonPrefix(got.Tokens, ref.GreedyIDs); c.Hub == "" && i < min(len(got.Tokens), len(ref.GreedyIDs)) {
			if second := ref.RunnersUp[i]; got.Tokens[i] == second.ID && second.Gap <= tolerance {
				t.Logf("the answers part after %d tokens, at two that are %.2g standard deviations apart", i, second.Gap)
				return
			}
		}
		// Where a run of byte tokens is not UTF-8, transformers replaces its valid bytes too.
		sameText := got.Text == ref.GreedyText || c.Hub == "" && strings.ContainsRune(ref.GreedyText, utf8.RuneError)
		if !slices.Equal(got.Tokens, ref.GreedyIDs) || !sameText {
			t.Errorf("weft:         %q %v\ntransformers: %q %v", got.Text, got.Tokens, ref.GreedyText, ref.GreedyIDs)
		}
	})
}

func compareVectors(t *testing.T, got, want [][]float32) {
	t.Helper()
	if len(got) != len(want) || len(got[0]) != len(want[0]) {
		t.Fatalf("%d vectors of %d values, want %d of %d", len(got), len(got[0]), len(want), len(want[0]))
	}
	worst := 0.0
	for i := range want {
		worst = max(worst, relativeError(got[i], want[i]))
	}
	wantTolerable(t, worst)
}

func wantTolerable(t *testing.T, worst float64) {
	t.Helper()
	t.Logf("worst error: %.2g standard deviations", worst)
	if !(worst <= tolerance) {
		t.Errorf("the limit is %g", tolerance)
	}
}
