package cli_test

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/gguf"
)

// writeAdapter writes a strong LoRA adapter of rank 1 for writeModel's model.
func writeAdapter(t *testing.T) string {
	t.Helper()
	meta, values := new(gguf.Metadata), make([]float32, 64)
	meta.SetString("general.architecture", "llama")
	meta.SetString("adapter.type", "lora")
	for i := range values {
		values[i] = float32(math.Sin(float64(i)))
	}
	var file bytes.Buffer
	err := gguf.Write(&file, meta, []gguf.Tensor{
		{Name: "blk.0.attn_output.weight.lora_a", Type: graph.F32, Shape: []int64{64, 1}},
		{Name: "blk.0.attn_output.weight.lora_b", Type: graph.F32, Shape: []int64{1, 64}},
	}, func(w io.Writer, _ gguf.Tensor) error {
		_, err := w.Write(graph.Floats(values).Bytes)
		return err
	})
	path := filepath.Join(t.TempDir(), "adapter.gguf")
	if err == nil {
		err = os.WriteFile(path, file.Bytes(), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	return path
}

func TestServeScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata/serve", RequireExplicitExec: true,
		Setup: scriptSetup(t, map[string]string{"ADAPTER": writeAdapter(t), "RETRAINED": writeSeededModel(t, 1)}),
		Cmds:  map[string]func(*testscript.TestScript, bool, []string){"await": await, "call": call},
	})
}

// call URL [BODY] prints the status and body of a GET or a POST, which has $KEY as its API key.
func call(ts *testscript.TestScript, _ bool, args []string) {
	method, body := http.MethodGet, ""
	if len(args) > 1 {
		method, body = http.MethodPost, args[1]
	}
	request, err := http.NewRequest(method, args[0], strings.NewReader(body))
	ts.Check(err)
	request.Header.Set("Authorization", "Bearer "+ts.Getenv("KEY"))
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Do(request)
	ts.Check(err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	ts.Check(err)
	fmt.Fprintf(ts.Stdout(), "%d %s", response.StatusCode, text)
}
