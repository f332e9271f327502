package synth

import (
	"bytes"
	"path/filepath"
	"testing"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/gguf"
	"github.com/weft/weft/internal/llm/chat"
	"github.com/weft/weft/internal/llm/model"
	"github.com/weft/weft/internal/llm/tokenizer"
)

func TestTheSeedAloneDecidesTheFile(t *testing.T) {
	var files [3]bytes.Buffer
	for i, seed := range []uint64{1, 1, 2} {
		spec := Tiny("qwen3")
		spec.Seed = seed
		if err := spec.Write(&files[i]); err != nil {
			t.Fatal(err)
		}
	}
	if !bytes.Equal(files[0].Bytes(), files[1].Bytes()) || bytes.Equal(files[0].Bytes(), files[2].Bytes()) {
		t.Error("equal seeds must give equal files, and others different ones")
	}
}

func TestATinyModelTokenizesAndChats(t *testing.T) {
	path := filepath.Join(t.TempDir(), "m.gguf")
	if err := Tiny("llama").WriteFile(path); err != nil {
		t.Fatal(err)
	}
	m, err := model.Open(path, model.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer m.Close()
	tok, err := m.Tokenizer()
	if err != nil {
		t.Fatal(err)
	}
	const text = "tea in the rain, naïve 雨\n"
	if ids := tok.Encode(text, tokenizer.Options{}); tok.Decode(ids) != text || len(ids) >= len(text) {
		t.Errorf("%d bytes became %d tokens, which read %q", len(text), len(ids), tok.Decode(ids))
	}
	template, err := chat.New(tok)
	if err != nil {
		t.Fatal(err)
	}
	const want = "<|begin_of_text|><|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n"
	if got, err := template.Render([]chat.Message{{Role: chat.User, Content: "hi"}}); got != want {
		t.Errorf("got %q (%v), want %q", got, err, want)
	}
}

func TestPresetsHaveThePublishedParameterCounts(t *testing.T) {
	for name, want := range map[string]int64{
		"llama-3.2-1b": 1_235_814_400, "Llama-3.1-8B": 8_030_261_248,
		"llama-3.1-405b": 405_853_388_800, "qwen3-30b-a3b": 30_532_122_624,
	} {
		spec, err := Preset(name, "Q8_0")
		if err != nil {
			t.Fatal(err)
		}
		var got int64
		for _, tensor := range spec.layout(mix{}).tensors {
			got += tensor.Len()
		}
		if got != want {
			t.Errorf("%s has %d parameters, want %d", name, got, want)
		}
	}
}

func TestThePresetVocabularyIsAsLargeAsLlama3s(t *testing.T) {
	spec, meta := presets["llama-3.2-1b"], &gguf.Metadata{}
	addVocabulary(meta, int(spec.Vocab), spec.Merges)
	if tokens, merges := meta.Len("tokenizer.ggml.tokens"), meta.Len("tokenizer.ggml.merges"); tokens != 128256 || merges != 280147 {
		t.Errorf("got %d tokens and %d merges", tokens, merges)
	}
}

func TestQ4KMGivesSixBitsToTheOutputAndHalfOfTheSensitiveMatrices(t *testing.T) {
	mix, err := parseMix("q4_k_m")
	if err != nil {
		t.Fatal(err)
	}
	counts := map[graph.Type]int{}
	for _, tensor := range presets["llama-3.2-1b"].layout(mix).tensors {
		counts[tensor.Type]++
	}
	if counts[graph.Q6_K] != 17 || counts[graph.Q4_K] != 96 || counts[graph.F32] != 33 {
		t.Errorf("got %v", counts)
	}
}
