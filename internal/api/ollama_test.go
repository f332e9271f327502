package api_test

import (
	"bufio"
	"context"
	"errors"
	"math"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/weft/weft/internal/api"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/synth"
)

const (
	ollamaChatPath     = "/api/chat"
	ollamaGeneratePath = "/api/generate"
	ollamaEmbedPath    = "/api/embed"

	ollamaHi     = `"messages":[{"role":"user","content":"hi"}]`
	ollamaGreedy = `"options":{"temperature":0,"num_predict":6,"num_ctx":131072,"num_gpu":99}`
)

// ollamaBoth returns a field of a whole answer, which the lines of a stream must add up to, and that answer.
func (r *rig) ollamaBoth(path, fields, field string) (string, response) {
	r.Helper()
	whole, lines := r.ok(path, `{"stream":false,`+fields+`}`), r.ok(path, `{`+fields+`}`)
	var joined string
	var last gjson.Result
	for line := range strings.Lines(lines.text) {
		if !gjson.Valid(line) || last.Get("done").Bool() {
			r.Fatalf("the stream has the line %q", line)
		}
		last = gjson.Parse(line)
		joined += last.Get(field).String()
	}
	const ending = "[done,done_reason,eval_count,prompt_eval_count,context]"
	if joined != whole.Get(field).String() || last.Get(ending).Raw != whole.Get(ending).Raw || lines.header.Get("Content-Type") != "application/x-ndjson" {
		r.Fatalf("whole, it is %s, and streamed %s", whole.text, lines.text)
	}
	return joined, whole
}

func TestOllamaAnswersAsOpenAIsRoutesDo(t *testing.T) {
	r := newRig(t, setup{})
	chat := r.ok(chatPath, `{"temperature":0,"max_tokens":6,"messages":[{"role":"system","content":"be brief"},{"role":"user","content":"hi"}]}`)
	text := r.ok(textPath, greedy(6))
	for _, c := range []struct {
		path, fields, field string
		want                response
	}{
		{ollamaChatPath, `"model":"chat:latest","messages":[{"role":"System","content":"be brief"},{"role":"user","content":"hi"}]`, "message.content", chat},
		{ollamaGeneratePath, `"system":"be brief","prompt":"hi"`, "response", chat},
		{ollamaGeneratePath, `"raw":true,"prompt":"the rain in spain"`, "response", text},
		{ollamaGeneratePath, `"template":"{{ .Prompt }}","prompt":"the rain in spain"`, "response", text},
	} {
		got, whole := r.ollamaBoth(c.path, c.fields+","+ollamaGreedy, c.field)
		if got == "" || got != c.want.Get("choices.0.message.content").Str+c.want.Get("choices.0.text").Str || whole.Get("done_reason").Str != "length" ||
			whole.Get("prompt_eval_count").Int() != c.want.Get("usage.prompt_tokens").Int() || whole.Get("eval_count").Int() != 6 ||
			whole.Get("total_duration").Int() < whole.Get("eval_duration").Int() || whole.Get("logprobs").Exists() {
			t.Errorf("%s gave %s, want %s", c.fields, whole.text, c.want.text)
		}
	}
	if got := r.ok(ollamaChatPath, `{"stream":false,"logprobs":true,"top_logprobs":2,`+ollamaHi+","+ollamaGreedy+`}`); got.Get("logprobs.#").Int() != 6 || got.Get("logprobs.0.top_logprobs.#").Int() != 2 {
		t.Errorf("logprobs gave %s", got.text)
	}
}

func TestOllamaGoesOnWithALastAnswer(t *testing.T) {
	r := newRig(t, setup{})
	const messages = `"messages":[{"role":"user","content":"hi"},{"role":"assistant","content":"the rain"}],`
	want := r.ok(chatPath, `{`+messages+`"temperature":0,"max_tokens":6,"continue_final_message":true}`)
	got, whole := r.ollamaBoth(ollamaChatPath, messages+ollamaGreedy, "message.content")
	if got != want.Get("choices.0.message.content").Str || whole.Get("prompt_eval_count").Int() != want.Get("usage.prompt_tokens").Int() {
		t.Errorf("got %s, want %s", whole.text, want.text)
	}
}

func TestOllamasImagesStandBeforeTheText(t *testing.T) {
	r, url := visionRig(t), noiseURL(t, 1, 9<<20)
	_, bare, _ := strings.Cut(url, ",")
	want := r.ok(chatPath, `{"temperature":0,"max_tokens":6,"logprobs":true,"messages":[{"role":"user","content":[`+
		`{"type":"image_url","image_url":{"url":"`+noiseURL(t, 1, 0)+`"}},{"type":"text","text":"what"}]}]}`).Get("choices.0.logprobs.content").Raw
	for path, fields := range map[string]string{
		ollamaChatPath: `"messages":[{"role":"user","content":"what","images":["` + bare + `"]}]`, ollamaGeneratePath: `"prompt":"what","images":["` + bare + `"]`,
	} {
		if got := r.ok(path, `{"stream":false,"logprobs":true,`+ollamaGreedy+","+fields+`}`); got.Get("logprobs").Raw != want {
			t.Errorf("%s gave %s, want %s", path, got.text, want)
		}
	}
	if got := r.ok("/api/show", `{"model":"vision"}`).Get("capabilities").Raw; !strings.Contains(got, "vision") {
		t.Errorf("its capabilities are %s", got)
	}
}

func TestOllamasContextCarriesAConversationOn(t *testing.T) {
	r := newRig(t, setup{})
	_, first := r.ollamaBoth(ollamaGeneratePath, `"prompt":"hi",`+ollamaGreedy, "response")
	_, second := r.ollamaBoth(ollamaGeneratePath, `"prompt":"hi","context":`+first.Get("context").Raw+","+ollamaGreedy, "response")
	prompt := first.Get("prompt_eval_count").Int()
	if first.Get("context.#").Int() != prompt+6 || second.Get("prompt_eval_count").Int() != 2*prompt+6-1 ||
		!strings.HasPrefix(second.Get("context").Raw, strings.TrimSuffix(first.Get("context").Raw, "]")) {
		t.Errorf("after %s came %s, which should have one BOS", first.text, second.text)
	}
}

func TestOllamaHasThinkingCallsAndFormats(t *testing.T) {
	const call = "<tool_call>\n" + `{"name": "f", "arguments": {"a": 1`
	r := newRig(t, setup{Config: api.Config{Models: []api.Model{thinker(t, "hm.", call+"}}\n</tool_call>", call, "7")}}})
	says := func(token string) string {
		return `,"options":{"temperature":0,"num_predict":1,"logit_bias":{"` + token + `":100}}`
	}
	const tools = `,"tools":[{"type":"function","function":{"name":"f","parameters":{"type":"object","properties":{"a":{"type":"integer"}}}}}]`
	for _, c := range []struct{ path, fields, field, want string }{
		{ollamaChatPath, ollamaHi + says("300") + `,"think":true`, "message.thinking", "hm."},
		{ollamaChatPath, ollamaHi + says("300") + `,"think":"high"`, "message.thinking", "hm."},
		{ollamaChatPath, ollamaHi + says("300") + `,"think":false`, "message.content", "hm."},
		{ollamaGeneratePath, `"prompt":"hi","think":true` + says("300"), "thinking", "hm."},
		{ollamaChatPath, ollamaHi + says("301") + tools, "message.tool_calls.0.function", `{"index":0,"name":"f","arguments":{"a":1}}`},
		{ollamaChatPath, ollamaHi + says("302") + tools, "message.tool_calls", ""},
		{ollamaChatPath, ollamaHi + `,"think":false,"format":{"const":7},"options":{"temperature":0,"logit_bias":{"303":100}}`, "message.content", "7"},
	} {
		if got, whole := r.ollamaBoth(c.path, c.fields, c.field); got != c.want {
			t.Errorf("%s gave %s, want %q in %s", c.fields, whole.text, c.want, c.field)
		}
	}
}

func TestOllamasKeepAlivesAreLinesThatAddNothing(t *testing.T) {
	m, load := slowModel(t)
	r := newRig(t, setup{Config: api.Config{Models: []api.Model{m}, KeepAlive: time.Millisecond}})
	got, err := r.client.Do(r.request(ollamaChatPath, `{`+ollamaHi+`}`))
	must(t, err)
	defer got.Body.Close()
	lines := bufio.NewScanner(got.Body)
	if lines.Scan(); gjson.Get(lines.Text(), "[model,message,done]").Raw != `["chat",{"role":"assistant","content":""},false]` {
		t.Errorf("a keep-alive is %q", lines.Text())
	}
	load <- errors.New("no disk")
	var last string
	for lines.Scan() {
		last = lines.Text()
	}
	if !strings.Contains(gjson.Get(last, "error").Str, "no disk") {
		t.Errorf("the stream ended with %q", last)
	}
}

func TestOllamasEmptyRequestLoadsAndUnloads(t *testing.T) {
	r := newRig(t, setup{Config: api.Config{IdleUnload: time.Hour}})
	loaded := func() string { return r.ok("/api/ps", "").Get("models.#.name").Raw }
	if got := r.ok(ollamaGeneratePath, `{"model":"chat","keep_alive":"10m"}`); got.Get("[done,done_reason,response]").Raw != `[true,"load",""]` {
		t.Errorf("loading gave %s", got.text)
	}
	m := r.ok("/api/ps", "").Get("models.0")
	if left := time.Until(m.Get("expires_at").Time()); left > 10*time.Minute || left < 5*time.Minute || m.Get("size").Int() == 0 || m.Get("context_length").Int() != 1024 {
		t.Errorf("the loaded model is %s", m.Raw)
	}
	if got := r.ok(ollamaEmbedPath, `{"model":"embed"}`); got.Get("embeddings").Raw != "[]" || loaded() != `["chat:latest","embed:latest"]` {
		t.Errorf("loading gave %s, and %s are loaded", got.text, loaded())
	}
	r.ok(ollamaEmbedPath, `{"model":"embed","keep_alive":0}`)
	if got := r.ok(ollamaChatPath, `{"model":"chat","messages":[],"keep_alive":0}`); got.Get("done_reason").Str != "unload" || loaded() != "[]" {
		t.Errorf("unloading gave %s, and %s are loaded", got.text, loaded())
	}
	r.ok(ollamaChatPath, `{"keep_alive":"0s",`+ollamaHi+","+ollamaGreedy+`}`)
	eventually(t, "the model unloads after its answer", func() bool { return r.model(0, "state").Str == "unloaded" })
}

func TestOllamaEmbedsAndCutsWhatIsTooLong(t *testing.T) {
	r := newRig(t, setup{})
	want := r.ok(embedPath, `{"model":"embed","input":"a a a"}`)
	vector, tokens := want.Get("data.0.embedding").Raw, want.Get("usage.prompt_tokens").Raw
	long := strings.Repeat("a ", 2000)
	for fields, field := range map[string]string{
		`"input":"a a a"`: "embeddings.0", `"input":["b","a a a"],"truncate":false`: "embeddings.1",
		`"input":"` + long + `","options":{"num_ctx":` + tokens + `}`: "embeddings.0",
	} {
		if got := r.ok(ollamaEmbedPath, `{"model":"embed",`+fields+`}`); got.Get(field).Raw != vector {
			t.Errorf("%.40s gave %s, want %s", fields, got.text, vector)
		}
	}
	if got := r.ok("/api/embeddings", `{"model":"embed","prompt":"a a a"}`); got.Get("embedding").Raw != vector {
		t.Errorf("the older route gave %s", got.text)
	}
	got := r.ok(ollamaEmbedPath, `{"model":"embed","dimensions":2,"input":"`+long+`"}`)
	if length := math.Hypot(got.Get("embeddings.0.0").Num, got.Get("embeddings.0.1").Num); math.Abs(length-1) > 1e-6 || got.Get("prompt_eval_count").Int() != r.model(1, "context").Int() {
		t.Errorf("a long text gave %s", got.text)
	}
	if got := r.call(ollamaEmbedPath, `{"model":"embed","truncate":false,"input":"`+long+`"}`); got.status != http.StatusBadRequest {
		t.Errorf("without truncation, it gave %d %s", got.status, got.text)
	}
}

func TestOllamaDescribesModelsWithoutLoadingThem(t *testing.T) {
	remote := api.Model{ID: "hub/remote:Q4_0", OpenLocal: func(context.Context) (*models.Model, error) { return nil, api.ErrNotDownloaded }}
	remote.Open = func(context.Context) (*models.Model, error) {
		t.Error("a download began")
		return nil, errors.New("no network")
	}
	spec, path := synth.Tiny("llama"), filepath.Join(t.TempDir(), "model.gguf")
	spec.Template = `{% for m in messages %}<think>{{ m.reasoning_content }}</think>{{ m.content }}{% endfor %}`
	must(t, spec.WriteFile(path))
	reasoner, filler := api.Model{ID: "reasoner", Open: func(context.Context) (*models.Model, error) { return models.Open(path, models.Options{}) }}, coder(t)
	filler.ID = "coder"
	r := newRig(t, setup{Config: api.Config{Models: []api.Model{tinyModel(t, "chat", "llama"), tinyModel(t, "embed", "bert"), filler, reasoner, remote}}})
	if got := r.ok("/api/tags", ""); got.Get("models.#.[name,details.family]").Raw != `[["chat:latest","llama"],["embed:latest","bert"],["coder:latest","llama"],["reasoner:latest","llama"],["hub/remote:Q4_0",""]]` {
		t.Errorf("the tags are %s", got.text)
	}
	for name, want := range map[string]string{
		"chat:latest": `["completion","tools"]`, "embed": `["embedding"]`, "coder": `["completion","tools","insert"]`,
		"reasoner": `["completion","tools","thinking"]`, remote.ID: `["completion","tools"]`,
	} {
		got := r.ok("/api/show", `{"name":"`+name+`"}`)
		if got.Get("capabilities").Raw != want || strings.Contains(got.Get("template").Str, ".Suffix") != (name == "coder") {
			t.Errorf("%s is %s, want the capabilities %s", name, got.text, want)
		}
	}
	if got := r.ok("/api/show", `{"model":"chat"}`); got.Get(`[parameters,model_info.general\.architecture,model_info.llama\.context_length]`).Raw != `["num_ctx 1024","llama",1024]` {
		t.Errorf("the context is not in %s", got.text)
	}
	if got := r.ok("/api/ps", ""); got.Get("models").Raw != "[]" {
		t.Errorf("that loaded %s", got.text)
	}
	for _, path := range []string{"/", "/api/tags", "/api/version"} {
		probe := r.request(path, "")
		if probe.Method = http.MethodHead; r.do(probe).status != http.StatusOK {
			t.Errorf("HEAD %s failed", path)
		}
	}
}

func TestOllamasErrorsAreAString(t *testing.T) {
	r := newRig(t, setup{})
	for _, c := range []struct {
		path, body string
		status     int
		words      string
	}{
		{ollamaChatPath, `{`, 400, "JSON"},
		{ollamaChatPath, "", 405, "POST"},
		{ollamaChatPath, `{"model":"other.gguf",` + ollamaHi + `}`, 404, "other.gguf"},
		{ollamaChatPath, `{"model":"embed",` + ollamaHi + `}`, 400, "embedding model"},
		{ollamaChatPath, `{"format":{"type":"nothing"},` + ollamaHi + `}`, 400, `"format cannot`},
		{ollamaGeneratePath, `{"prompt":"` + strings.Repeat("#1 ", 2000) + `"}`, 400, "1024"},
		{ollamaGeneratePath, `{"prompt":"a","suffix":"b"}`, 400, "filling in"},
		{ollamaGeneratePath, `{"prompt":"a","context":[512]}`, 400, "context has the token 512"},
		{ollamaGeneratePath, `{"prompt":"a","images":["AAAA"]}`, 400, "cannot read images"},
		{ollamaEmbedPath, `{"model":"nomic-embed-text","input":"a"}`, 404, "nomic-embed-text"},
		{"/api/pull", `{"model":"llama3"}`, 400, "--model"},
		{"/api/create", `{"model":"a","from":"b"}`, 400, "--model"},
		{"/api/nothing", "", 404, "/api/tags"},
	} {
		if got := r.call(c.path, c.body); got.status != c.status || got.Get("error").Type != gjson.String || !strings.Contains(got.text, c.words) {
			t.Errorf("%s %.60s gave %d %s", c.path, c.body, got.status, got.text)
		}
	}
}
