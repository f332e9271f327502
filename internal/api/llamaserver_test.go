package api_test

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/weft/weft/internal/api"
)

const infillPath = "/infill"

// coder is a thinker whose tokens 300 to 304 are for filling in, and whose next are texts.
func coder(t testing.TB, texts ...string) api.Model {
	return thinker(t, append([]string{"<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|repo_name|>", "<|file_sep|>"}, texts...)...)
}

func TestTheTemplatesTextTokenizesToTheChatsPrompt(t *testing.T) {
	r := newRig(t, setup{})
	const chat = `"temperature":0,"max_tokens":5,"messages":[{"role":"user","content":"hé \"you\""}]`
	text := r.ok("/apply-template", `{`+chat+`}`).Get("prompt")
	tokens := r.ok("/tokenize", `{"add_special":true,"content":`+text.Raw+`}`).Get("tokens")
	if got := r.ok("/detokenize", `{"tokens":`+tokens.Raw+`}`).Get("content").Str; got != "<|begin_of_text|>"+text.Str || !strings.HasSuffix(got, "<|im_start|>assistant\n") {
		t.Errorf("%s came back as %q", text.Raw, got)
	}
	props := r.ok("/props", "")
	if got := props.Get("[default_generation_settings.n_ctx,total_slots,model_path,bos_token,is_sleeping]").Raw; got != `[1024,16,"chat","<|begin_of_text|>",true]` {
		t.Errorf("none of that should load the model, whose props are %s", props.text)
	}
	want, got := r.ok(chatPath, `{`+chat+`}`), r.ok(textPath, `{"temperature":0,"max_tokens":5,"prompt":`+tokens.Raw+`}`)
	if got.Get("choices.0.text").Str != want.Get("choices.0.message.content").Str || tokens.Get("#").Int() != want.Get("usage.prompt_tokens").Int() {
		t.Errorf("the tokens gave %s, and the chat %s", got.text, want.text)
	}
}

func TestTokenizeTakesItsOptions(t *testing.T) {
	r := newRig(t, setup{})
	for _, c := range []struct{ fields, field, want string }{
		{``, "tokens", `[]`},
		{`"content":"<|im_end|>é","with_pieces":true`, "tokens.#.piece", `["\u003c|im_end|\u003e",[195],[169]]`},
		{`"content":["<|im_end|>",7]`, "[tokens.#,tokens.1]", `[2,7]`},
		{`"content":"<|im_end|>","parse_special":false,"with_pieces":true`, "tokens.0.piece", `"\u003c"`},
		{`"content":"` + strings.Repeat("é", 20_000) + `"`, "tokens.#", "40000"},
		{`"model":"embed","content":"","add_special":true`, "tokens.#", "2"},
	} {
		if got := r.ok("/tokenize", `{`+c.fields+`}`); got.Get(c.field).Raw != c.want {
			t.Errorf("%.80s gave %.200s, want %s", c.fields, got.text, c.want)
		}
	}
}

func TestEveryRouteFillsInFromTheSamePrompt(t *testing.T) {
	r := newRig(t, setup{Config: api.Config{Models: []api.Model{coder(t)}}})
	ids := func(text string) string {
		return strings.Trim(r.ok("/tokenize", `{"content":"`+text+`"}`).Get("tokens").Raw, "[]")
	}
	const few = `"temperature":0,"max_tokens":6,"logit_bias":{"300":false,"301":false,"302":false,"303":false,"304":false},`
	byHand := func(parts ...string) (string, int64) {
		got := r.ok(textPath, `{`+few+`"prompt":[`+ids("<|begin_of_text|>")+","+strings.Join(parts, ",")+`]}`)
		return got.Get("choices.0.text").Str, got.Get("usage.prompt_tokens").Int()
	}
	want, tokens := byHand("300", ids("1+"), "301", ids("=3"), "302")
	if got := r.ok(textPath, `{`+few+`"prompt":"1+","suffix":"=3"}`); got.Get("choices.0.text").Str != want || got.Get("usage.prompt_tokens").Int() != tokens {
		t.Errorf("a completion gave %s, want %q", got.text, want)
	}
	if got, _ := r.ollamaBoth(ollamaGeneratePath, `"prompt":"1+","suffix":"=3","options":{`+few+`"num_predict":6}`, "response"); got != want {
		t.Errorf("generate gave %q, want %q", got, want)
	}
	const editor = few + `"input_prefix":"1","prompt":"+","input_suffix":"=3"`
	if got := r.ok(infillPath, `{`+editor+`}`); got.Get("content").Str != want || got.Get("[stop,stop_type,tokens_predicted,truncated]").Raw != `[true,"limit",6,false]` {
		t.Errorf("infill gave %s, want %q", got.text, want)
	}
	if got := r.stream(infillPath, `{`+editor+`,`+streamed+`}`).rest("content"); got != want {
		t.Errorf("infill streamed %q, want %q", got, want)
	}
	long := strings.Repeat("#1 ", 2000)
	if got := r.ok(infillPath, `{`+few+`"input_prefix":"`+long+`","input_suffix":"`+long+`"}`); !got.Get("truncated").Bool() || got.Get("tokens_predicted").Int() != 6 {
		t.Errorf("a long file gave %s", got.text)
	}
	if got := r.call(textPath, `{"prompt":"a","suffix":"`+long+`"}`); got.Get("error.code").Str != "context_length_exceeded" {
		t.Errorf("a long suffix gave %s", got.text)
	}
}

func TestInfillAnswersAnEditorsPlugin(t *testing.T) {
	r := newRig(t, setup{Config: api.Config{Models: []api.Model{coder(t, "aĊĠĠbĊĠc")}}})
	const file = `"id_slot":0,"input_prefix":"a","input_suffix":"b","prompt":"","input_extra":[{"text":"c","time":[1,2],"filename":"d"}],"cache_prompt":true,"t_max_prompt_ms":500,`
	const ask = file + `"n_predict":2,"stop":[],"top_k":40,"top_p":0.9,"samplers":["top_k","top_p","infill"],"response_fields":["content","stop_type","timings/predicted_n","no/such"],`
	for fields, want := range map[string]string{
		file + `"n_predict":0,"samplers":[],"t_max_predict_ms":1,"response_fields":[""]`: `{}`,
		file + `"n_predict":0,"response_fields":["content"]`:                             `{"content":""}`,
		ask + `"logit_bias":[[305,100]],"n_indent":1`:                                    `{"content":"a\n  b\n ca\n  b\n c","stop_type":"limit","timings/predicted_n":2}`,
		ask + `"logit_bias":[[305,100]],"n_indent":2`:                                    `{"content":"a\n  b\n ","stop_type":"limit","timings/predicted_n":1}`,
		ask + `"logit_bias":[[305,100]],"stop":["b"]`:                                    `{"content":"a\n  ","stop_type":"word","timings/predicted_n":1}`,
		ask + `"logit_bias":[[304,100]]`:                                                 `{"content":"","stop_type":"eos","timings/predicted_n":0}`,
	} {
		if got := r.ok(infillPath, `{`+fields+`}`); strings.TrimSpace(got.text) != want {
			t.Errorf("%s gave %s, want %s", fields[len(file):], got.text, want)
		}
	}
}

func TestLlamaServersErrorsHaveItsForm(t *testing.T) {
	r := newRig(t, setup{key: "a-key-for-tests"})
	for _, c := range []struct {
		got    response
		status int
		kind   string
	}{
		{r.call(infillPath, `{"input_prefix":"a","input_suffix":"b"}`), 501, "not_supported_error"},
		{r.call(infillPath, `{"input_prefix":"a"}`), 400, "invalid_request_error"},
		{r.call("/detokenize", `{"tokens":[512]}`), 400, "invalid_request_error"},
		{r.call("/tokenize", `{"content":[512]}`), 400, "invalid_request_error"},
		{r.call("/props?model=other.gguf", ""), 404, "not_found_error"},
		{r.call("/props", "", "Authorization", "Bearer wrong"), 401, "authentication_error"},
	} {
		if c.got.status != c.status || c.got.Get("error.code").Int() != int64(c.status) || c.got.Get("error.type").Str != c.kind {
			t.Errorf("got %d %s, want %d %s", c.got.status, c.got.text, c.status, c.kind)
		}
	}
	if got := r.call("/health", "", "Authorization", ""); got.Get("status").Str != "ok" {
		t.Errorf("health without a key is %s", got.text)
	}
}

// startOnly drops all but the start of a response, so that the client's memory is not counted.
type startOnly struct{ http.RoundTripper }

func (s startOnly) RoundTrip(request *http.Request) (*http.Response, error) {
	got, err := s.RoundTripper.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer got.Body.Close()
	start, _ := io.ReadAll(io.LimitReader(got.Body, 300))
	_, err = io.Copy(io.Discard, got.Body)
	got.Body = io.NopCloser(bytes.NewReader(start))
	return got, err
}

func BenchmarkMemoryOfARequestToOllamaOrLlamaServer(b *testing.B) {
	r := newRig(b, setup{Config: api.Config{Models: []api.Model{coder(b), tinyModel(b, "embed", "bert")}}})
	r.client = &http.Client{Transport: startOnly{r.client.Transport}}
	chat := func(messages string) string { return `{"options":{"num_predict":1},"messages":[` + messages + `]}` }
	infill := func(fields string) string {
		return `{"n_predict":1,"input_prefix":"","input_suffix":"",` + fields + `}`
	}
	r.ok(ollamaChatPath, chat(`{"role":"user","content":"hi"}`))
	r.ok(ollamaEmbedPath, `{"model":"embed","input":"hi"}`)
	zeros, text := repeated("0", 3_000_000), strings.Repeat(`#1\n`, 1_500_000)
	for _, c := range []struct{ name, path, body string }{
		{"an image", ollamaChatPath, chat(`{"role":"user","images":["` + strings.Repeat(`AA\/A`, 10<<20) + `"]}`)},
		{"images", ollamaGeneratePath, `{"images":[` + repeated(`"`+strings.Repeat("A", 200_000)+`"`, 256) + `]}`},
		{"empty images", ollamaChatPath, chat(repeated(`{"role":"user","images":[`+repeated(`""`, 256)+`]}`, 8192))},
		{"messages", ollamaChatPath, chat(repeated(`{"role":"user"},{"role":"tool"}`, 8192))},
		{"calls", ollamaChatPath, chat(repeated(`{"role":"assistant","tool_calls":[`+repeated(`{"name":"f"}`, 512)+`]},{"role":"tool"}`, 1000))},
		{"arguments", ollamaChatPath, chat(`{"role":"assistant","tool_calls":[{"function":{"name":"f","arguments":{"a":[` + zeros + `]}}}]}`)},
		{"a format", ollamaGeneratePath, `{"prompt":"a","format":{"enum":[` + zeros + `]}}`},
		{"a context", ollamaGeneratePath, `{"prompt":"a","context":[` + zeros + `]}`},
		{"a suffix", ollamaGeneratePath, `{"prompt":"a","suffix":"` + text + `"}`},
		{"options", ollamaGeneratePath, `{"keep_alive":"` + text + `","options":{` + numbered(`"o%d":1`, 2000) + `}}`},
		{"a text to cut", ollamaEmbedPath, `{"model":"embed","input":"` + text + `"}`},
		{"a text to tokenize", "/tokenize", `{"content":"` + text + `"}`},
		{"pieces", "/tokenize", `{"with_pieces":true,"content":"` + text + `"}`},
		{"parts to tokenize", "/tokenize", `{"content":[` + repeated(`"a"`, 4096) + `]}`},
		{"too many parts", "/tokenize", `{"content":[` + zeros + `]}`},
		{"tokens", "/detokenize", `{"tokens":[` + repeated("400", 2_000_000) + `]}`},
		{"a file to fill in", infillPath, infill(`"prompt":"` + text + `"`)},
		{"snippets", infillPath, infill(`"input_extra":[` + repeated(`{"text":"`+text[:1000]+`"}`, 4096) + `]`)},
	} {
		b.Run(c.name, func(b *testing.B) { r.holdMemory(b, c.path, c.body, 1<<20) })
	}
}
