package mmproj

import (
	"strings"
	"testing"
)

func TestAModelGetsItsOwnProjectorAndNoOthers(t *testing.T) {
	for _, c := range []struct{ model, beside, want string }{
		{"gemma-3-4b-it-Q4_K_M.gguf", "gemma-3-4b-it-UD-Q2_K_XL.gguf mmproj-BF16.gguf mmproj-F32.gguf mmproj-F16.gguf imatrix.gguf", "mmproj-F16.gguf"},
		{"ggml-model-q4_k.gguf", "mmproj-model-f16.gguf README.md", "mmproj-model-f16.gguf"},
		{"Q8_0/Big-VL-Q8_0-00001-of-00002.gguf", "mmproj-Big-VL-Q8_0.gguf mmproj-big-vl-bf16.gguf", "mmproj-big-vl-bf16.gguf"},
		{"Big-VL.i1-Q4_0.gguf", "Small.gguf Big-VL.mmproj-f16.GGUF Small.mmproj-f16.gguf mmproj-F16.gguf", "Big-VL.mmproj-f16.GGUF"},
		{"gemma-3-4b-it-Q4_0.gguf", "mmproj-gemma-3-12b-it-f16.gguf", ""},
		{"Qwen2.5-7B-Q4_0.gguf", "mmproj-Qwen2.5-VL-7B-f16.gguf", ""},
		{"mistral-7b-Q4_0.gguf", "llava-7b-Q4_0.gguf mmproj-model-f16.gguf", ""},
		{"m.gguf", "mmproj-F16.gguf.partial", ""},
	} {
		if got := Choose(c.model, append(strings.Fields(c.beside), c.model)); got != c.want {
			t.Errorf("%s among %s got %q, want %q", c.model, c.beside, got, c.want)
		}
	}
}
