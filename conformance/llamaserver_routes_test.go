//go:build conformance

package conformance

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/weft/weft/internal/format/gguf"
)

// withInfillTokens returns SmolLM2 with some of its control tokens named as those for filling in.
// It was not trained for that, but two servers that build one prompt get one answer.
func withInfillTokens(t *testing.T) string {
	f, err := gguf.Open(supplied(t, "CONFORMANCE_GGUF"))
	must(t, err)
	defer f.Close()
	for name, id := range map[string]uint32{"rep": 3, "sep": 5, "pre": 6, "suf": 8, "mid": 13} {
		f.Metadata.SetUint32("tokenizer.ggml.fim_"+name+"_token_id", id)
	}
	out, err := os.Create(filepath.Join(t.TempDir(), "coder.gguf"))
	must(t, err)
	must(t, gguf.Write(out, f.Metadata, f.Tensors, gguf.CopySource))
	must(t, out.Close())
	return out.Name()
}

func TestLlamaServersRoutesAnswerAsItDoes(t *testing.T) {
	model := withInfillTokens(t)
	url := serveWith(t, "", "--model", model, "--context", "4096")
	theirs := startLlamaServer(t, "--model", model, "--ctx-size", "4096", "--parallel", "1")
	const (
		text   = `"content":"Héllo <|im_end|> 🦙\n\n  x = 1234"`
		file   = `"temperature":0,"n_predict":24,"input_prefix":"def add(a, b):\n    return a + b\n\n","prompt":"def sub(a, b):","input_suffix":"\nprint(sub(2, 1))\n"`
		extra  = file + `,"input_extra":[{"filename":"mul.py","text":"def mul(a, b):\n    return a * b\n"},{"text":"import os\n"}]`
		filled = "[content,stop,stop_type,stopping_word,tokens_evaluated,truncated]"
	)
	for _, c := range []struct{ route, fields, compared string }{
		{"/health", "", "@this"},
		{"/props", "", "[default_generation_settings.n_ctx,chat_template,bos_token,eos_token,modalities]"},
		{"/tokenize", text, "@this"},
		{"/tokenize", text + `,"add_special":true,"parse_special":false,"with_pieces":true`, "@this"},
		{"/tokenize", `"content":["a",17,"<|im_start|> b"],"with_pieces":true`, "@this"},
		{"/detokenize", `"tokens":[1,4093,198,15107,116,243,2,28]`, "@this"},
		{"/apply-template", `"messages":[{"role":"user","content":"Hi"},{"role":"assistant","content":"Hello"},{"role":"user","content":" Bye\n"}]`, "@this"},
		{"/apply-template", `"messages":[{"role":"system","content":"Be brief."},{"role":"user","content":"Hi"}]`, "@this"},
		{"/infill", file, filled},
		{"/infill", extra, filled},
		{"/infill", extra + `,"stop":["mul"]`, filled},
		{"/infill", extra + `,"n_indent":4`, filled},
		{"/infill", file + `,"response_fields":["content","stop_type","no/such"]`, "@this"},
	} {
		var body string
		if c.fields != "" {
			body = "{" + c.fields + "}"
		}
		got, want := askRoute(t, http.DefaultClient, url+c.route, body).Get(c.compared), askRoute(t, theirs, "http://localhost"+c.route, body).Get(c.compared)
		if !reflect.DeepEqual(got.Value(), want.Value()) {
			t.Errorf("%s %s\n got %s\nwant %s", c.route, body, got.Raw, want.Raw)
		}
		t.Logf("%s: %.200s", c.route, got.Raw)
	}
}

// askRoute posts a body, or gets the route if there is none.
func askRoute(t *testing.T, client *http.Client, url, body string) gjson.Result {
	t.Helper()
	method := http.MethodPost
	if body == "" {
		method = http.MethodGet
	}
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	must(t, err)
	response, err := client.Do(request)
	must(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK || !json.Valid(text) {
		t.Fatalf("%s: %s %s %v", url, response.Status, text, err)
	}
	return gjson.ParseBytes(text)
}
