//go:build conformance

package conformance

import (
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/internal/llm/arch"
	"github.com/weft/weft/internal/llm/embed"
	"github.com/weft/weft/internal/llm/generate"
	"github.com/weft/weft/internal/llm/model"
	"github.com/weft/weft/internal/llm/tokenizer"
	"github.com/weft/weft/internal/npy"
)

const smolLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"

// models are hub names, and the small random models that reference.py knows.
var models = []string{
	smolLM2, "openai-community/gpt2", "qwen2", "qwen3", "mistral", "llama3", "yarn",
	"qwen3moe", "qwen3moe-fused", "mixtral", "mixtral-fused", "gemma3", "gemma3-vision", "phi3-short", "phi3-long",
}

var embedders = []string{"sentence-transformers/all-MiniLM-L6-v2", "bert-cls"}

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
	// An embedding model has these instead.
	Texts   []string  `json:"texts"`
	TextIDs [][]int32 `json:"text_ids"`

	values []float32 // logits or vectors
}

func loadReference(t *testing.T, name string) (ref reference) {
	t.Helper()
	root, all := filepath.Join(scratch, "references"), slices.Concat(models, embedders)
	if _, err := os.Stat(root); err != nil {
		_, _, err := run(t.Context(), supplied(t, "CONFORMANCE_PYTHON"), append([]string{"reference.py", root}, all...)...)
		must(t, err)
	}
	dir := filepath.Join(root, strconv.Itoa(slices.Index(all, name)))
	text, err := os.ReadFile(filepath.Join(dir, "reference.json"))
	must(t, err)
	must(t, json.Unmarshal(text, &ref))
	values, err := npy.ReadFile(filepath.Join(dir, "values.npy"))
	must(t, err)
	ref.values = values.Floats()
	return ref
}

func TestLogitsAgreeWithTransformers(t *testing.T) {
	for _, name := range models {
		t.Run(name, func(t *testing.T) {
			ref := loadReference(t, name)
			compareLogits(t, ref.Folder, ref)
		})
	}
	t.Run("F16 GGUF", func(t *testing.T) {
		compareLogits(t, supplied(t, "CONFORMANCE_GGUF"), loadReference(t, smolLM2))
	})
}

func compareLogits(t *testing.T, path string, ref reference) {
	t.Helper()
	program, network, tok := open(t, path, arch.Limits{Context: referenceContext})
	session := generate.NewSession(program, network)
	if ids := tok.Encode(ref.Prompt, tokenizer.Options{AddSpecial: true}); !slices.Equal(ids, ref.PromptIDs) {
		t.Errorf("the prompt's tokens are\n%v\nand transformers has\n%v", ids, ref.PromptIDs)
	}
	all, worst := len(ref.PromptIDs), 0.0
	vocab := len(ref.values) / all
	// The session computes only what is new, so these lengths mix batches with single steps.
	for _, length := range []int{1, 2, 9, 10, 40, 41, all - 3, all - 2, all - 1, all} {
		got, err := session.Logits(t.Context(), ref.PromptIDs[:length])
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

// open loads a model on this process's CPU.
func open(t *testing.T, path string, limits arch.Limits) (*devices.Loaded, *arch.Network, *tokenizer.Tokenizer) {
	t.Helper()
	m, err := model.Open(path, model.Options{})
	must(t, err)
	t.Cleanup(func() { m.Close() })
	tok, err := m.Tokenizer()
	must(t, err)
	network, err := arch.Build(m, limits)
	must(t, err)
	device, err := cpu.New(cpu.Options{})
	must(t, err)
	t.Cleanup(func() { device.Close() })
	program, err := devices.Load(device, network.Graph)
	must(t, err)
	t.Cleanup(program.Free)
	return program, network, tok
}

func TestGreedyTextEqualsTransformers(t *testing.T) {
	for _, name := range models {
		t.Run(name, func(t *testing.T) {
			ref := loadReference(t, name)
			got := coordinator[answer](t, "run", ref.Prompt, "--model", ref.Folder, "--local", "2",
				"--context", strconv.Itoa(referenceContext), "--raw", "--temperature", "0", "--max-tokens", strconv.Itoa(len(ref.GreedyIDs)))
			if !slices.Equal(got.Tokens, ref.GreedyIDs) || got.Text != ref.GreedyText {
				t.Errorf("weft:         %q %v\ntransformers: %q %v", got.Text, got.Tokens, ref.GreedyText, ref.GreedyIDs)
			}
		})
	}
}

func TestEmbeddingsAgreeWithTransformers(t *testing.T) {
	for _, name := range embedders {
		t.Run(name, func(t *testing.T) {
			ref := loadReference(t, name)
			program, network, tok := open(t, ref.Folder, arch.Limits{})
			for i, text := range ref.Texts {
				if ids := tok.Encode(text, tokenizer.Options{AddSpecial: true}); !slices.Equal(ids, ref.TextIDs[i]) {
					t.Errorf("the tokens of %q are\n%v\nand transformers has\n%v", text, ids, ref.TextIDs[i])
				}
			}
			embedder, err := embed.New(program, network)
			must(t, err)
			got, err := embedder.Embed(t.Context(), ref.TextIDs)
			must(t, err)
			compareVectors(t, got, slices.Collect(slices.Chunk(ref.values, network.Dimensions)))
		})
	}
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
