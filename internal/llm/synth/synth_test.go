package synth

import (
	"bytes"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/gguf"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/prompt"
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
	m, err := models.Open(path, models.Options{})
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
	template, err := prompt.New(tok)
	if err != nil {
		t.Fatal(err)
	}
	const want = "<|begin_of_text|><|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n"
	if got, err := template.RenderRequest(t.Context(), prompt.Request{Messages: []prompt.Message{{Role: prompt.User, Content: "hi"}}}); got != want {
		t.Errorf("got %q (%v), want %q", got, err, want)
	}
}

func TestPresetsHaveThePublishedParameterCounts(t *testing.T) {
	for name, want := range map[string]int64{
		"llama-3.2-1b": 1_235_814_400, "Llama-3.1-8B": 8_030_261_248,
		"llama-3.1-405b": 405_853_388_800, "qwen3-30b-a3b": 30_532_122_624,
		"qwen3.5-35b-a3b": 34_660_610_688, "nemotron-3-nano-30b-a3b": 31_577_940_288,
	} {
		spec, err := Preset(name, "Q8_0")
		if err != nil {
			t.Fatal(err)
		}
		var got int64
		for _, tensor := range tensorsOf(t, spec) {
			got += tensor.Len()
		}
		if got != want {
			t.Errorf("%s has %d parameters, want %d", name, got, want)
		}
	}
}

func TestThePresetVocabularyIsAsLargeAsLlama3s(t *testing.T) {
	spec, meta := presets()["llama-3.2-1b"], &gguf.Metadata{}
	addVocabulary(meta, int(spec.Vocab), spec.Merges)
	if tokens, merges := meta.Len("tokenizer.ggml.tokens"), meta.Len("tokenizer.ggml.merges"); tokens != 128256 || merges != 280147 {
		t.Errorf("got %d tokens and %d merges", tokens, merges)
	}
}

func TestQ4KMGivesSixBitsToTheOutputAndHalfOfTheSensitiveMatrices(t *testing.T) {
	spec, err := Preset("llama-3.2-1b", "q4_k_m")
	if err != nil {
		t.Fatal(err)
	}
	counts := map[graph.Type]int{}
	for _, tensor := range tensorsOf(t, spec) {
		counts[tensor.Type]++
	}
	if counts[graph.Q6_K] != 17 || counts[graph.Q4_K] != 96 || counts[graph.F32] != 33 {
		t.Errorf("got %v", counts)
	}
}

func tensorsOf(t *testing.T, spec Spec) []gguf.Tensor {
	t.Helper()
	tensors, err := spec.Tensors()
	if err != nil {
		t.Fatal(err)
	}
	return tensors
}

func tokenizerOf(t *testing.T, spec Spec) *tokenizer.Tokenizer {
	t.Helper()
	meta, _, err := spec.describe()
	if err != nil {
		t.Fatal(err)
	}
	tok, err := tokenizer.FromGGUF(meta)
	if err != nil {
		t.Fatal(err)
	}
	return tok
}

func TestTinyBERTHasUncasedWordPieces(t *testing.T) {
	tok := tokenizerOf(t, Tiny("bert"))
	ids := tok.Encode("Tea 雨", tokenizer.Options{AddSpecial: true})
	if want := []int32{2, 119, 143, 1, 3}; !slices.Equal(ids, want) { // [CLS] t ##ea [UNK] [SEP]
		t.Errorf("got %v, want %v", ids, want)
	}
}

func TestTheToolTemplateShowsToolsAndCalls(t *testing.T) {
	spec := Tiny("llama")
	spec.Template = ToolTemplate
	tok := tokenizerOf(t, spec)
	template, err := prompt.New(tok)
	if err != nil {
		t.Fatal(err)
	}
	prompt, err := template.Prepare(t.Context(), prompt.Request{
		Tools: []prompt.Tool{{Name: "clock", Description: "tells the time", Parameters: []byte(`{"type":"object"}`)}},
		Messages: []prompt.Message{
			{Role: prompt.User, Content: "when?"},
			{Role: prompt.Assistant, ToolCalls: []prompt.ToolCall{{ID: "a", Name: "clock", Arguments: `{"zone":1}`}}},
			{Role: prompt.ToolResult, ToolCallID: "a", Content: "noon"},
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	text := tok.Decode(prompt.Tokens)
	for _, want := range []string{"tells the time", "<tool_call>\n" + `{"name": "clock", "arguments": {"zone": 1}}`, "noon"} {
		if !strings.Contains(text, want) {
			t.Errorf("%q lacks %q", text, want)
		}
	}
}
