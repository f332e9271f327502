package cli_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
)

// serveHub stands in for a hub with the repository o/r. Its first answer is a 429,
// and it fails the test if any file but those allowed is downloaded.
func serveHub(t *testing.T, files map[string][]byte, allowed ...string) string {
	commit, mux := strings.Repeat("a", 40), http.NewServeMux()
	var first sync.Once
	mux.HandleFunc("/api/models/o/r/revision/main", func(w http.ResponseWriter, _ *http.Request) {
		first.Do(func() { w.WriteHeader(http.StatusTooManyRequests) })
		fmt.Fprintf(w, `{"sha":%q}`, commit)
	})
	mux.HandleFunc("/api/models/o/r/tree/"+commit, func(w http.ResponseWriter, _ *http.Request) {
		var entries []string
		for name, data := range files {
			entries = append(entries, fmt.Sprintf(`{"type":"file","path":%q,"size":%d,"lfs":{"oid":"%x"}}`, name, len(data), sha256.Sum256(data)))
		}
		fmt.Fprintf(w, "[%s]", strings.Join(entries, ","))
	})
	mux.HandleFunc("/o/r/resolve/"+commit+"/{name}", func(w http.ResponseWriter, r *http.Request) {
		name := r.PathValue("name")
		if strings.HasSuffix(r.Header.Get("Range"), "-") && !slices.Contains(allowed, name) && !strings.HasSuffix(name, ".json") {
			t.Errorf("%s was downloaded", name)
		}
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(files[name]))
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL
}

// patched overwrites the bytes that lie skip after a name in a GGUF's header.
func patched(model []byte, name string, skip int, with string) []byte {
	model = bytes.Clone(model)
	copy(model[bytes.Index(model, []byte(name))+len(name)+skip:], with)
	return model
}

// TestModelScripts has a hub whose default type is $MODEL. Only it and one other may be downloaded.
func TestModelScripts(t *testing.T) {
	model, err := os.ReadFile(writeModel(t))
	other, otherErr := os.ReadFile(writeSeededModel(t, 1))
	if err := errors.Join(err, otherErr); err != nil {
		t.Fatal(err)
	}
	files := map[string][]byte{
		"m-Q4_K_M.gguf": model, "m-Q8_0.gguf": other, "m-Q6_K.gguf": append(bytes.Clone(model), 0),
		"m-Q2_K.gguf": patched(model, "general.architecture", 4+8, "zebra"),
	}
	testscript.Run(t, testscript.Params{
		Dir: "testdata/models", RequireExplicitExec: true,
		Cmds:  map[string]func(*testscript.TestScript, bool, []string){"await": await, "call": call},
		Setup: scriptSetup(t, map[string]string{"HF_ENDPOINT": serveHub(t, files, "m-Q4_K_M.gguf", "m-Q8_0.gguf")}),
	})
}

func TestHubScripts(t *testing.T) {
	model, err := os.ReadFile(writeModel(t))
	if err != nil {
		t.Fatal(err)
	}
	const toString, toMatrixType = 4 + 8, 4 + 2*8
	files := map[string][]byte{
		"m-UD-Q4_K_XL.gguf": model, "m-Q8_0.gguf": append(bytes.Clone(model), 0),
		"architecture.gguf": patched(model, "general.architecture", toString, "zebra"),
		"tokenizer.gguf":    patched(model, "tokenizer.ggml.model", toString, "zzzz"),
		"type.gguf":         patched(model, "token_embd.weight", toMatrixType, "\xf0"),
		"config.json":       []byte(`{"model_type":"zebra"}`), "tokenizer.json": []byte("{}"),
		"model.safetensors": append(binary.LittleEndian.AppendUint64(nil, 2), "{}"...),
	}
	testscript.Run(t, testscript.Params{
		Dir: "testdata/hub", RequireExplicitExec: true,
		Setup: scriptSetup(t, map[string]string{"HF_ENDPOINT": serveHub(t, files, "m-UD-Q4_K_XL.gguf")}),
	})
}
