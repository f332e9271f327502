package models_test

import (
	"math"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/gguf"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/synth"
)

const (
	modulesFile = "modules.json"
	promptsFile = "config_sentence_transformers.json"
	poolingFile = "pool/config.json"
	denseFile   = "2_Dense/config.json"
	twoModules  = `[{"type":"a.Transformer","path":""},{"type":"a.Pooling","path":"pool"}`
	denseModule = `,{"type":"a.Dense","path":"2_Dense"}`
)

// sentenceFolder is a model of sentence-transformers with a Dense module. The changes are files' names and texts in turn.
func sentenceFolder(t *testing.T, changes ...string) string {
	t.Helper()
	dir := llamaFolder(t, "")
	check(t, os.Rename(folder(t, `{"out_features":8}`, map[string][]int64{"linear.weight": {8, 32}, "linear.bias": {8}}), filepath.Join(dir, "2_Dense")))
	files := append([]string{modulesFile, twoModules + denseModule + "]", poolingFile, `{"pooling_mode":"mean"}`}, changes...)
	for i := 0; i < len(files); i += 2 {
		withFile(t, dir, files[i], files[i+1])
	}
	return dir
}

func TestTheSettingsOfSentenceTransformersAreUsed(t *testing.T) {
	const settings = `{"prompts":{"q":"Q: "},"default_prompt_name":"q","similarity_fn_name":"dot","truncate_dim":4}`
	got := open(t, sentenceFolder(t, promptsFile, settings, "sentence_bert_config.json", `{"do_lower_case":true,"max_seq_length":8}`), graph.F32).Embedder
	want := modelfile.Embedder{
		Pooling: modelfile.MeanPooling, Dense: []modelfile.Dense{{Name: "dense_2", Outputs: 8, Tanh: true}}, KeepsLength: true, Dimensions: 4,
		Prompts: map[string]string{"q": "Q: "}, Prompt: "Q: ", Lowercase: true,
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v\nwant %+v", got, want)
	}
	normalised := sentenceFolder(t, promptsFile, settings, modulesFile, twoModules+`,{"type":"a.Normalize"}]`)
	if open(t, normalised, graph.F32).Config.KeepsLength || open(t, sentenceFolder(t), graph.F32).Config.KeepsLength {
		t.Error("a model with a Normalize module, or one that compares by cosine, keeps its vectors' lengths")
	}
}

func TestOtherSettingsOfSentenceTransformersAreRefusedByName(t *testing.T) {
	for cause, changes := range map[string][]string{
		"activation_function":        {denseFile, `{"out_features":8,"activation_function":"torch.nn.modules.activation.GELU"}`},
		"use_residual":               {denseFile, `{"out_features":8,"use_residual":true}`},
		"dense_2.weight":             {denseFile, `{"out_features":9}`},
		"include_prompt":             {poolingFile, `{"pooling_mode":"mean","include_prompt":false}`, promptsFile, `{"prompts":{"q":"Q: "},"default_prompt_name":"q"}`},
		"default_prompt_name":        {promptsFile, `{"default_prompt_name":"q"}`},
		"SparseEncoder":              {promptsFile, `{"model_type":"SparseEncoder"}`},
		`"a.Dense"`:                  {modulesFile, twoModules + `,{"type":"a.Normalize"}` + denseModule + "]"},
		"outside the model's folder": {modulesFile, `[{"type":"a.Pooling","path":"../pool"}]`},
		"model.safetensors":          {modulesFile, twoModules + `,{"type":"a.Dense","path":"bare"}]`, "bare/config.json", `{"out_features":8}`},
		"true_token_id":              {modulesFile, `[{"type":"a.LogitScore","path":"pool"}]`},
	} {
		wantRefusal(t, sentenceFolder(t, changes...), graph.F32, cause)
	}
}

func TestAGGUFThatLostLayersInItsConversionIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "m.gguf")
	whole := open(t, edited(t, synth.Tiny("bert-reranker"), func(*gguf.Metadata) {}), graph.F32)
	var kept []gguf.Tensor
	for name, tensor := range whole.Tensors {
		if name != "cls.weight" && name != "cls.bias" {
			kept = append(kept, tensor)
		}
	}
	file, err := os.Create(path)
	check(t, err)
	check(t, gguf.Write(file, synth.Tiny("bert").Metadata(), kept, gguf.CopySource))
	check(t, file.Close())
	wantRefusal(t, path, graph.F32, "lost its pooler")
	wantRefusal(t, edited(t, synth.Tiny("gemma-embedding"), func(m *gguf.Metadata) { m.SetUint32("gemma-embedding.dense_2_feat_out", 0) }), graph.F32, "without the Dense modules")
}

func TestLabelsAloneDoNotMakeAReranker(t *testing.T) {
	path := edited(t, synth.Tiny("bert"), func(m *gguf.Metadata) { m.SetStrings("bert.classifier.output_labels", []string{"LABEL_0"}) })
	if c := open(t, path, graph.F32).Config; c.Reranks || c.Pooling != modelfile.MeanPooling {
		t.Errorf("got %+v", c)
	}
}

func TestAnUnspecifiedPoolingIsNone(t *testing.T) {
	with := func(pooling uint32) string {
		return edited(t, synth.Tiny("llama"), func(m *gguf.Metadata) { m.SetUint32("llama.pooling_type", pooling) })
	}
	if open(t, with(math.MaxUint32), graph.F32).Config.Embeds() {
		t.Error("it embeds")
	}
	wantRefusal(t, with(5), graph.F32, "pooling_type is 5")
}

func TestNoFamilyCapsOrScalesAPooledVectorAsItDoesLogits(t *testing.T) {
	// afterPooling lists the operations from the output back to the pooling, which is an attention.
	afterPooling := func(name string) (ops []graph.Op) {
		spec, path := synth.Tiny(name), filepath.Join(t.TempDir(), "m.gguf")
		spec.Pooling = modelfile.MeanPooling
		if err := spec.WriteFile(path); err != nil {
			t.Fatal(err)
		}
		network, err := open(t, path, graph.F32).Build(nn.Limits{Context: 64})
		if err != nil {
			t.Fatal(err)
		}
		for n := network.Graph.Outputs()[0]; n.Op() != graph.OpAttention && len(n.Operands()) > 0; n = n.Operands()[0] {
			ops = append(ops, n.Op())
		}
		return ops
	}
	want := afterPooling("llama")
	for _, name := range []string{"gemma3", "gemma4", "granite"} {
		if got := afterPooling(name); !reflect.DeepEqual(got, want) {
			t.Errorf("%s ends with %v, want %v", name, got, want)
		}
	}
}
