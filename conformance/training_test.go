//go:build conformance

package conformance

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/gguf"
	"github.com/weft/weft/internal/format/quant"
)

const tinyLlama = "../examples/tiny-llama"

func askPyTorch[T any](t *testing.T, args ...string) (result T) {
	t.Helper()
	out, _, err := run(t.Context(), supplied(t, "CONFORMANCE_PYTHON"), append([]string{"training.py"}, args...)...)
	must(t, err)
	must(t, json.Unmarshal(out, &result))
	return result
}

// trainTinyLlama runs the example on two workers.
func trainTinyLlama(t *testing.T, steps int) (path string, losses []float64) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "tiny.gguf")
	out, _, err := run(t.Context(), "go", "run", tinyLlama, "-steps", strconv.Itoa(steps), "-out", path)
	must(t, err)
	losses = make([]float64, steps)
	for line := range strings.Lines(string(out)) {
		var step int
		var loss float64
		_, err := fmt.Sscanf(line, "step %d loss %g", &step, &loss)
		must(t, err)
		losses[step] = loss
	}
	return path, losses
}

func TestTheTinyLlamasFirstStepsAgreeWithPyTorch(t *testing.T) {
	const steps = 20
	first, _ := trainTinyLlama(t, 1) // the warm-up starts from a rate of 0, so these are the first weights
	_, got := trainTinyLlama(t, steps)
	want, worst := askPyTorch[[steps]float64](t, "curve", first, tinyLlama+"/story.txt", strconv.Itoa(steps)), 0.0
	for step := range steps {
		worst = max(worst, math.Abs(got[step]/want[step]-1))
	}
	t.Logf("the loss falls from %.4f to %.4f, within %.1e of PyTorch's", got[0], got[steps-1], worst)
	if !(worst < 1e-5) {
		t.Errorf("weft:    %v\nPyTorch: %v", got, want)
	}
}

func weftContinues(t *testing.T, model, prompt string, tokens int, flags ...string) string {
	t.Helper()
	return coordinator[answer](t, append([]string{"run", prompt, "--model", model, "--local", "2", "--context", "64",
		"--raw", "--temperature", "0", "--max-tokens", strconv.Itoa(tokens)}, flags...)...).Text
}

// llamaCppContinues asks a server, since on a busy machine llama-completion's output lacks its end.
func llamaCppContinues(t *testing.T, model, prompt string, tokens int, flags ...string) string {
	t.Helper()
	question := struct {
		Prompt      string  `json:"prompt"`
		Tokens      int     `json:"n_predict"`
		Temperature float64 `json:"temperature"`
	}{prompt, tokens, 0}
	return askLlamaServer[struct{ Content string }](t, "/completion", question, append(flags, "-m", model, "-c", "64", "-np", "1")...).Content
}

func TestWeftAndLlamaCppBothReciteWhatTheTinyLlamaLearnt(t *testing.T) {
	const prompt, tokens = "Then the shuttle", 44
	story, err := os.ReadFile(tinyLlama + "/story.txt")
	must(t, err)
	_, rest, _ := strings.Cut(string(story), prompt)
	path, _ := trainTinyLlama(t, 400)
	ours, theirs := weftContinues(t, path, prompt, tokens), llamaCppContinues(t, path, prompt, tokens)
	if ours != theirs || ours != rest[:tokens] {
		t.Errorf("weft:      %q\nllama.cpp: %q\nthe story: %q", ours, theirs, rest[:tokens])
	}

	// llama.cpp aborts on an adapter of a tied embedding, such as SmolLM2's, so this model checks that layout.
	t.Run("and stray from it alike with an adapter", func(t *testing.T) {
		const tokens = 20
		adapter := tinyAdapter(t)
		ours, theirs := weftContinues(t, path, prompt, tokens, "--lora", adapter), llamaCppContinues(t, path, prompt, tokens, "--lora", adapter)
		if t.Logf("%q", ours); ours != theirs || ours == rest[:tokens] {
			t.Errorf("llama.cpp gives %q, and the story %q", theirs, rest[:tokens])
		}
	})
}

func tinyAdapter(t *testing.T) string {
	t.Helper()
	const rank = 4
	meta := &gguf.Metadata{}
	meta.SetString("general.architecture", "llama")
	meta.SetString("general.type", "adapter")
	meta.SetString("adapter.type", "lora")
	meta.SetFloat32("adapter.lora.alpha", 2*rank)
	tensors := []gguf.Tensor{
		{Name: "token_embd.weight.lora_a", Shape: []int64{rank, 258}}, {Name: "token_embd.weight.lora_b", Shape: []int64{rank, 64}},
		{Name: "blk.0.attn_k.weight.lora_a", Shape: []int64{64, rank}}, {Name: "blk.0.attn_k.weight.lora_b", Shape: []int64{rank, 32}},
		{Name: "output.weight.lora_a", Shape: []int64{64, rank}}, {Name: "output.weight.lora_b", Shape: []int64{rank, 258}},
	}
	var file bytes.Buffer
	rng, path := rand.New(rand.NewPCG(1, 2)), filepath.Join(t.TempDir(), "adapter.gguf")
	must(t, gguf.Write(&file, meta, tensors, func(w io.Writer, t gguf.Tensor) error {
		raw := make([]byte, t.Bytes())
		quant.Random(graph.F32, raw, rng, 0.12)
		_, err := w.Write(raw)
		return err
	}))
	must(t, os.WriteFile(path, file.Bytes(), 0o600))
	return path
}

func TestAMergedAdapterGivesTheTextOfPEFT(t *testing.T) {
	const prompt, tokens = "A loom is a machine that", 16
	dir, converted := t.TempDir(), supplied(t, "CONFORMANCE_GGUF")
	want := askPyTorch[struct{ Folder, Plain, Adapted string }](t, "adapter", smolLM2, dir, prompt, strconv.Itoa(tokens))
	t.Logf("without the adapter %q, and with it %q", want.Plain, want.Adapted)
	if want.Adapted == want.Plain {
		t.Fatal("the adapter changes nothing")
	}
	for _, base := range []string{want.Folder, converted} {
		for _, adapter := range []string{"peft", "adapter.gguf"} {
			if got := weftContinues(t, base, prompt, tokens, "--lora", filepath.Join(dir, adapter)); got != want.Adapted {
				t.Errorf("%s with %s gives %q", base, adapter, got)
			}
		}
	}
	if got := weftContinues(t, converted, prompt, tokens); got != want.Plain {
		t.Errorf("afterwards, the plain model gives %q", got)
	}
}

func TestConvolutionPoolingAndTheirGradientsAgreeWithPyTorch(t *testing.T) {
	type pair = [2]int64
	want, b := askPyTorch[map[string][]float32](t, "images"), graph.NewBuilder()
	x, w := b.Constant("x", graph.Floats(want["x"], 14, 11, 3, 2)), b.Constant("w", graph.Floats(want["w"], 3, 2, 3, 4))
	y := b.Conv2D(w, x, graph.Patches{Strides: pair{2, 1}, Padding: pair{1, 2}, Dilation: pair{1, 2}}).
		MaxPool(graph.Patches{Kernel: pair{3, 2}, Strides: pair{2, 1}, Padding: pair{1, 1}}).
		AvgPool(graph.Patches{Kernel: pair{2, 3}, Padding: pair{0, 1}}).Reshape(graph.Dim(len(want["y"])))
	b.Output("y", y)
	b.Output("loss", b.MatMul(y, y))
	g, err := b.Build()
	must(t, err)
	g, err = g.Backward(graph.Gradients{Loss: "loss", Of: []string{"x", "w"}})
	must(t, err)
	d, err := cpu.New(cpu.Options{Threads: 1})
	must(t, err)
	defer d.Close()
	program, err := devices.Load(d, g)
	must(t, err)
	got, err := program.Run(t.Context(), nil)
	must(t, err)
	for name, i := range map[string]int{"y": 0, "dx": 2, "dw": 3} {
		if off := relativeError(got[i].Floats(), want[name]); !(off < 1e-5) {
			t.Errorf("%s is off by %g of its deviation", name, off)
		}
	}
}
