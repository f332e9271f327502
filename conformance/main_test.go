//go:build conformance

package conformance

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
)

// scratch holds what the tests make once and share.
var scratch string

func TestMain(m *testing.M) {
	var err error
	if scratch, err = os.MkdirTemp("", "weft-conformance-"); err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(scratch)
	m.Run()
}

var supplies = map[string]string{
	"CONFORMANCE_PYTHON": "a Python in which `pip install torch transformers peft gguf openai anthropic ollama` was run",
	"CONFORMANCE_GGUF":   "an F16 GGUF of " + smolLM2 + ", made by llama.cpp's convert_hf_to_gguf.py --outtype f16",
	"CONFORMANCE_VOCABS": "the models folder of llama.cpp's source, which has the files ggml-vocab-*.gguf",
	"CONFORMANCE_CLAUDE": "the path of the program claude, from `npm install @anthropic-ai/claude-code`",
	"CONFORMANCE_CODEX":  "the path of the program codex, from `npm install @openai/codex`",
	"LLAMA_BIN":          "a folder with llama.cpp's llama-quantize, llama-perplexity, llama-tokenize, llama-imatrix and llama-server, built on ggml 0.25.3 with -DGGML_RPC=ON",
	"LLAMA_CONVERT":      "the path of llama.cpp's convert_hf_to_gguf.py",
}

// supplied returns a variable's value. A missing tool fails the test, since a skip would look like agreement.
func supplied(t *testing.T, variable string) string {
	t.Helper()
	value := os.Getenv(variable)
	if value == "" {
		t.Fatalf("set %s to %s", variable, supplies[variable])
	}
	return value
}

func run(ctx context.Context, program string, args ...string) (stdout, stderr []byte, err error) {
	var out, log bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdout, cmd.Stderr = &out, &log
	if err := cmd.Run(); err != nil {
		return nil, nil, fmt.Errorf("%s: %w\n%s", cmd, err, log.Bytes()[max(0, log.Len()-4000):])
	}
	return out.Bytes(), log.Bytes(), nil
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var buildCoordinator = sync.OnceValue(func() error {
	_, _, err := run(context.Background(), "go", "build", "-o", scratch, "../cmd/coordinator")
	return err
})

// coordinator runs the real program and decodes its JSON.
func coordinator[T any](t *testing.T, args ...string) (result T) {
	t.Helper()
	must(t, buildCoordinator())
	out, _, err := run(t.Context(), filepath.Join(scratch, "coordinator"), append(args, "--json")...)
	must(t, err)
	must(t, json.Unmarshal(out, &result))
	return result
}

// An answer is what `coordinator run --json` prints.
type answer struct {
	Text   string  `json:"text"`
	Tokens []int32 `json:"tokens"`
	Splits []struct {
		Worker string `json:"worker"`
	} `json:"splits"`
}

// quantized returns the real model in a mix, as llama.cpp makes it.
func quantized(t *testing.T, mix string) string {
	t.Helper()
	path := filepath.Join(scratch, mix+".gguf")
	if _, err := os.Stat(path); err != nil {
		_, _, err := run(t.Context(), filepath.Join(supplied(t, "LLAMA_BIN"), "llama-quantize"), supplied(t, "CONFORMANCE_GGUF"), path, mix)
		must(t, err)
	}
	return path
}
