//go:build conformance

package conformance

import (
	"bytes"
	"encoding/binary"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/weft/weft/internal/format/gguf"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/synth"
	"github.com/weft/weft/internal/llm/tokenizer"
)

// randomGGUF writes the spec's model, with its metadata edited unless edit is nil.
func randomGGUF(t *testing.T, spec synth.Spec, edit func(*gguf.Metadata)) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "random.gguf")
	must(t, spec.WriteFile(path))
	if edit == nil {
		return path
	}
	return editedGGUF(t, path, func(f *gguf.File) { edit(f.Metadata) })
}

// editedGGUF writes a copy of a file with other metadata or fewer tensors.
func editedGGUF(t *testing.T, path string, edit func(*gguf.File)) string {
	t.Helper()
	f, err := gguf.Open(path)
	must(t, err)
	defer f.Close()
	edit(f)
	var file bytes.Buffer
	must(t, gguf.Write(&file, f.Metadata, f.Tensors, gguf.CopySource))
	path = filepath.Join(t.TempDir(), "edited.gguf")
	must(t, os.WriteFile(path, file.Bytes(), 0o600))
	return path
}

func TestEachGGUFArchitectureAgreesWithLlamaCpp(t *testing.T) {
	text := englishText(t)
	compare := func(name string, spec synth.Spec, context int, edit func(*gguf.Metadata)) {
		t.Run(name, func(t *testing.T) { compareWithLlamaCpp(t, randomGGUF(t, spec, edit), text, context) })
	}
	for _, name := range synth.Decoders() {
		compare(name, synth.Tiny(name), 256, nil)
	}
	compare("phi3 with the long factors", synth.Tiny("phi3"), 512, nil)
	scaled := func(arch, kind string) func(*gguf.Metadata) {
		return func(meta *gguf.Metadata) {
			meta.SetString(arch+".rope.scaling.type", kind)
			meta.SetFloat32(arch+".rope.scaling.factor", 4)
			meta.SetUint32(arch+".rope.scaling.original_context_length", 256)
		}
	}
	compare("qwen3 with yarn", synth.Tiny("qwen3"), 256, scaled("qwen3", "yarn"))
	compare("gemma3 with linear scaling", synth.Tiny("gemma3"), 256, scaled("gemma3", "linear"))
}

// compareWithLlamaCpp checks the logits for the second half of a context of text.
func compareWithLlamaCpp(t *testing.T, path, text string, context int) {
	t.Helper()
	tokens, rows := llamaLogits(t, path, text, context)
	r := open(t, path, nn.Limits{Context: context}, nil)
	tokens[0] = r.Tokenizer.Encode("", tokenizer.Options{AddSpecial: true})[0] // as llama-perplexity does
	worst := 0.0
	for i, want := range rows {
		got, err := r.Logits(t.Context(), tokens[:context/2+i+1])
		must(t, err)
		best := slices.Max(got)
		for j := range got {
			got[j] = max(got[j]-best, -savedRange)
		}
		worst = max(worst, relativeError(got, want))
	}
	wantTolerable(t, worst)
}

// savedRange is how far below a row's best logit llama-perplexity saves them.
const savedRange = 16

// llamaLogits returns the text's first chunk, and each scored row's logits less its best.
func llamaLogits(t *testing.T, path, text string, context int) (tokens []int32, rows [][]float32) {
	t.Helper()
	saved, size := filepath.Join(t.TempDir(), "logits"), strconv.Itoa(context)
	_, _, err := run(t.Context(), filepath.Join(supplied(t, "LLAMA_BIN"), "llama-perplexity"), "-m", path, "-f", text, "-c", size, "-b", size,
		"--chunks", "1", "--threads", "1", "--flash-attn", "off", "--no-warmup", "--kl-divergence-base", saved)
	must(t, err)
	return savedLogits(t, saved)
}

// savedLogits reads the file that llama-perplexity writes for --kl-divergence-base.
func savedLogits(t *testing.T, saved string) (tokens []int32, rows [][]float32) {
	t.Helper()
	f, err := os.Open(saved)
	must(t, err)
	defer f.Close()
	var header struct {
		Magic                  [8]byte
		Context, Vocab, Chunks int32
	}
	must(t, binary.Read(f, binary.LittleEndian, &header))
	tokens = make([]int32, header.Context*header.Chunks)
	must(t, binary.Read(f, binary.LittleEndian, tokens))
	for range header.Chunks * (header.Context - 1 - header.Context/2) {
		var scale struct{ Step, Least float32 }
		steps, row := make([]uint16, header.Vocab+header.Vocab%2), make([]float32, header.Vocab)
		must(t, binary.Read(f, binary.LittleEndian, &scale))
		must(t, binary.Read(f, binary.LittleEndian, steps))
		for i := range row {
			row[i] = (float32(steps[i]) - math.MaxUint16) * scale.Step
		}
		rows = append(rows, row)
	}
	return tokens, rows
}

func llamaEmbeddings(t *testing.T, path string, texts []string) (vectors [][]float32) {
	t.Helper()
	type reply struct {
		Data []struct{ Embedding []float32 }
	}
	for _, d := range askLlamaServer[reply](t, "/v1/embeddings", map[string][]string{"input": texts}, "-m", path, "--embeddings", "--flash-attn", "off").Data {
		vectors = append(vectors, d.Embedding)
	}
	return vectors
}
