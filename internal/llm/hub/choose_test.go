package hub

import (
	"strings"
	"testing"
)

// chosen gives the names that are chosen, or the error.
func chosen(t *testing.T, name, files, index string) string {
	t.Helper()
	parsed, err := parseName(name)
	must(t, err)
	var listed []File
	for name := range strings.FieldsSeq(files) {
		listed = append(listed, File{Name: name})
	}
	got, err := choose(listed, parsed, func(File) ([]byte, error) { return []byte(index), nil })
	if err != nil {
		return "error: " + err.Error()
	}
	var names []string
	for _, f := range got {
		names = append(names, f.Name)
	}
	return strings.Join(names, " ")
}

// expectChoice takes a want that begins with "…" for a part of an error.
func expectChoice(t *testing.T, name, files, index, want string) {
	t.Helper()
	got := chosen(t, name, files, index)
	if part, fails := strings.CutPrefix(want, "…"); got != want && (!fails || !strings.HasPrefix(got, "error: ") || !strings.Contains(got, part)) {
		t.Errorf("%s of %s gave %q, want %q", name, files, got, want)
	}
}

func TestAGGUFIsChosenByItsTypeOrName(t *testing.T) {
	const shards = "Q8_0/m-Q8_0-00001-of-00002.gguf Q8_0/m-Q8_0-00002-of-00002.gguf"
	const many = "mmproj-F16.gguf m.Q4_K_M.gguf m-Q4_K_S.gguf m-q4_0_4_4.gguf m-BF16.gguf m-UD-Q4_K_XL.gguf m-IQ4_XS-imat.gguf odd+.gguf " +
		"Q8_0/m-Q8_0-00002-of-00002.gguf Q8_0/m-Q8_0-00001-of-00002.gguf m-Q6_K-00001-of-00002.gguf"
	for _, c := range []struct{ files, name, want string }{
		{many, "o/r", "m.Q4_K_M.gguf"},
		{many, "o/r:latest", "m.Q4_K_M.gguf"},
		{many, "o/r:q4_k_s", "m-Q4_K_S.gguf"},
		{many, "o/r:Q4_K_XL", "m-UD-Q4_K_XL.gguf"},
		{many, "o/r:ud-q4_k_xl", "m-UD-Q4_K_XL.gguf"},
		{many, "o/r:ODD+.gguf", "odd+.gguf"},
		{many, "o/r:Q8_0", shards},
		{many, "o/r:m-Q8_0-00002-of-00002.gguf", shards},
		{many, "https://huggingface.co/o/r/blob/main/Q8_0/m-Q8_0-00001-of-00002.gguf", shards},
		{many, "hf.co/o/r/resolve/main/odd%2B.gguf?download=true", "odd+.gguf"},
		{many, "o/r:F16", "…no F16, only BF16, IQ4_XS, Q4_0_4_4, Q4_K_M, Q4_K_S, Q8_0, UD-Q4_K_XL, odd+.gguf"},
		{"odd.gguf config.json", "o/r", "odd.gguf"},
		{"m-IQ2_XS.gguf m-IQ3_S.gguf", "o/r", "m-IQ3_S.gguf"},
		{"m-Q4_0_4_4.gguf m-Q4_0_8_8.gguf", "o/r", "…one of Q4_0_4_4, Q4_0_8_8"},
		{"Model-UD-Q4_K_M.gguf Model-BF16.gguf", "o/r", "Model-UD-Q4_K_M.gguf"},
		{"Model-UD-Q4_K_XL.gguf Model-BF16.gguf", "o/r", "Model-UD-Q4_K_XL.gguf"},
		{"Model-UD-Q4_K_M.gguf Model-Q8_0.gguf", "o/r", "Model-UD-Q4_K_M.gguf"},
		{"m-UD-Q4_K_M.gguf long-name-Q4_K_M.gguf", "o/r:Q4_K_M", "long-name-Q4_K_M.gguf"},
		{"m-q4_k.gguf m-f16.gguf", "o/r", "m-q4_k.gguf"},
		{"m-BF16-Q8_0.gguf m-BF16.gguf", "o/r", "m-BF16-Q8_0.gguf"},
		{"m-qat-q4_0-Q2_K.gguf m-qat-q4_0-Q4_0.gguf", "o/r:Q4_0", "m-qat-q4_0-Q4_0.gguf"},
		{"m_q4_k_m_imat.gguf m_f16.gguf", "o/r", "m_q4_k_m_imat.gguf"},
		{"BF16/m.gguf Q8_0/m.gguf", "o/r", "Q8_0/m.gguf"},
		{"BF16/m.gguf Q8_0/m.gguf", "o/r:m.gguf", "…several files match"},
		{"m-Q8_0-imat.gguf m-Q8_0.gguf", "o/r", "m-Q8_0.gguf"},
		{"m-1B-Q8_0.gguf m-27B-Q8_0.gguf", "o/r", "…one of m-1B-Q8_0.gguf, m-27B-Q8_0.gguf"},
		{"m-1B-Q8_0.gguf m-27B-Q8_0.gguf", "o/M-27B-GGUF", "m-27B-Q8_0.gguf"},
	} {
		expectChoice(t, c.name, c.files, "", c.want)
	}
}

func TestAFileThatGoesWithAModelIsNotTakenForIt(t *testing.T) {
	const model, other = "Model-31B-it-Q8_0.gguf", "Model-31B-it-Q2_K.gguf"
	for _, companion := range []string{
		"mtp-Model-Q8_0.gguf", "MTP/Model-Q8_0.gguf", "Model-MTP-Q8_0.gguf", "Model-Q8_0-mtp.gguf", "mmproj-Q8_0.gguf", "Model.mmproj-Q8_0.gguf",
		"imatrix.gguf", "imatrix_unsloth.gguf", "imatrix-Q8_0.gguf", "Model.imatrix.gguf", "Model-imatrix.gguf", "draft-Q8_0.gguf", "Model-draft-Q8_0.gguf",
		"eagle3-Model-Q8_0.gguf", "dflash-Model-Q8_0.gguf", "dspark-Model-Q8_0.gguf", "Model-LoRA-Q8_0.gguf", "adapter-Q8_0.gguf", "ggml-vocab.gguf",
	} {
		expectChoice(t, "o/r:Q8_0", model+" "+companion, "", model)
		expectChoice(t, "o/r", other+" "+companion, "", other)
		expectChoice(t, "o/r", "untyped.gguf "+companion, "", "untyped.gguf")
		expectChoice(t, "o/r:Q8_0", other+" "+companion, "", "…has no Q8_0")
		expectChoice(t, "o/r:"+companion, model+" "+companion, "", companion)
	}
	expectChoice(t, "o/r", "mtp-Model-Q8_0.gguf", "", "…only files that go with a model")
}

func TestAModelMayHaveACompanionsWordInItsName(t *testing.T) {
	for name, model := range map[string]string{
		"o/Model-MTP-GGUF": "Model-MTP-Q8_0.gguf", "o/r": "Model-lora-merged-Q8_0.gguf", "o/Draft-1B": "Draft-1B-Q8_0.gguf", "o/m": "m-Q8_0-imatrix.gguf",
	} {
		expectChoice(t, name, model+" mtp-Q8_0.gguf mmproj-Q8_0.gguf", "", model)
	}
}

func TestAFolderIsWhatTheLoaderReadsAndNoMore(t *testing.T) {
	const (
		unwanted = " README.md consolidated.safetensors original/model.safetensors original/config.json onnx/model.onnx pytorch_model.bin " +
			"adapter_model.safetensors model-00001-of-00001.safetensors m-F16.gguf"
		shards = "model-00001-of-00002.safetensors model-00002-of-00002.safetensors"
		index  = `{"weight_map":{"a":"model-00002-of-00002.safetensors","b":"model-00001-of-00002.safetensors","c":"model-00001-of-00002.safetensors"}}`
	)
	for _, c := range []struct{ files, index string }{
		{"added_tokens.json chat_template.json config.json generation_config.json special_tokens_map.json tokenizer.json tokenizer_config.json " +
			"model.safetensors.index.json " + shards, index},
		{"config.json tiktoken.model chat_template.jinja additional_chat_templates/tool_use.jinja model.safetensors", ""},
		{"config.json tokenizer.json modules.json 1_Pooling/config.json 2_Dense/config.json sentence_bert_config.json " +
			"config_sentence_transformers.json 2_Dense/model.safetensors model.safetensors", ""},
		{"config.json tokenizer.json model.safetensors.index.json layers-0.safetensors outside.safetensors",
			`{"weight_map":{"a":"layers-0.safetensors","b":"outside.safetensors"}}`},
	} {
		expectChoice(t, "o/r", c.files+unwanted, c.index, c.files)
	}
	for _, c := range []struct{ files, name, want string }{
		{"model.safetensors config.json", "o/r", "…no tokenizer.json"},
		{"model.safetensors config.json tokenizer.json", "o/r:Q8_0", "…leave out :Q8_0"},
		{"pytorch_model.bin config.json tokenizer.json", "o/r:Q8_0", "…look for a conversion"},
		{"config.json tokenizer.json model.safetensors.index.json model-00001-of-00002.safetensors", "o/r", `…lacks the shard "model-00002`},
	} {
		expectChoice(t, c.name, c.files, index, c.want)
	}
}

func TestNamesAreToldFromPaths(t *testing.T) {
	for name, want := range map[string]bool{
		"o/r": true, "o/r-1.5B:Q4_K_M": true, "https://huggingface.co/o/r": true, "hf.co/o/r:m.gguf": true, "o/r:sub dir/m.gguf": true,
		"r": false, "./r": false, "../r": false, "/o/r": false, "a/b/c": false, "o/m.gguf": false, "o/m.GGUF": false, "o/r:": false, `C:\o/r`: false,
		"o/r\n": false, "o/r:m\n": false, "o/r/blob/main/m.gguf": false,
	} {
		if IsName(name) != want {
			t.Errorf("IsName(%q) is not %t", name, want)
		}
	}
}
