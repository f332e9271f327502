package api_test

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/weft/weft/internal/api"
)

func TestAStopStringEndsTheTextEvenAcrossTokens(t *testing.T) {
	r := newRig(t, setup{})
	free := r.ok(textPath, greedy(20, `"logprobs":0`))
	text, tokens := free.Get("choices.0.text").Str, free.Get("choices.0.logprobs.tokens").Array()
	stop := tokens[8].Str[len(tokens[8].Str)-1:] + tokens[9].Str + tokens[10].Str[:1]
	want, _, _ := strings.Cut(text, stop)
	field := `"stop":["never said",` + strconv.Quote(stop) + `]`
	whole := r.ok(textPath, greedy(20, field))
	if whole.Get("choices.0.text").Str != want || whole.Get("choices.0.finish_reason").Str != "stop" || whole.Get("usage.completion_tokens").Int() > 11 {
		t.Errorf("stopping %q at %q gave %s", text, stop, whole.text)
	}
	if got := r.stream(textPath, greedy(20, field, streamed)).rest("choices.0.text"); got != want {
		t.Errorf("the stream gave %q, want %q", got, want)
	}
	unfinished := `"stop":` + strconv.Quote(text[len(text)-3:]+"¶")
	if got := r.stream(textPath, greedy(20, unfinished, streamed)).rest("choices.0.text"); got != text {
		t.Errorf("text that was held back is lost: got %q, want %q", got, text)
	}
}

func TestEachSamplingFieldTakesEffect(t *testing.T) {
	r := newRig(t, setup{})
	text := func(fields string) string {
		return r.ok(textPath, `{"prompt":"the rain in spain","max_tokens":60,`+fields+`}`).Get("choices.0.text").Str
	}
	best, sampled := text(`"temperature":0`), text(`"temperature":2,"seed":1`)
	for _, c := range []struct {
		fields, other string
		same          bool
	}{
		{`"temperature":2,"seed":1`, sampled, true},
		{`"temperature":2,"seed":2`, sampled, false},
		{`"temperature":2,"seed":1`, best, false},
		{`"temperature":2,"top_k":1`, best, true},
		{`"temperature":2,"top_p":0`, best, true},
		{`"temperature":2,"top_p":1e-9`, best, true},
		{`"temperature":2,"min_p":1`, best, true},
		{`"temperature":0,"frequency_penalty":-2`, best, false},
		{`"temperature":0,"presence_penalty":-2`, best, false},
		{`"temperature":0,"repeat_penalty":0.1`, best, false},
		{`"temperature":0,"logit_bias":{"33":100}`, strings.Repeat("!", 60), true},
	} {
		if got := text(c.fields); got == c.other != c.same {
			t.Errorf("%s gave %q beside %q", c.fields, got, c.other)
		}
	}
	const ends = `"logit_bias":{"511":100}`
	for field, want := range map[string]string{`"ignore_eos":false`: `["stop",0]`, `"ignore_eos":true`: `["length",3]`} {
		if got := r.ok(textPath, greedy(3, ends, field)).Get("[choices.0.finish_reason,usage.completion_tokens]").Raw; got != want {
			t.Errorf("%s gave %s, want %s", field, got, want)
		}
	}
}

func TestTextCompletionsTakeSeveralPromptsAndEcho(t *testing.T) {
	r := newRig(t, setup{})
	got := r.ok(textPath, `{"prompt":[[72,105],[89,111,33]],"n":2,"echo":true,"max_tokens":2,"logit_bias":{"63":100}}`)
	const want = `[["Hi??","Hi??","Yo!??","Yo!??"],[0,1,2,3],5,8]`
	if got := got.Get("[choices.#.text,choices.#.index,usage.prompt_tokens,usage.completion_tokens]").Raw; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	// The three tokens are the bytes of one character.
	split := r.ok(textPath, `{"prompt":"é","max_tokens":1,"logprobs":3,"temperature":0,"logit_bias":{"226":100,"130":90,"172":80}}`).Get("choices.0.logprobs")
	if keys := split.Get("top_logprobs.0").Map(); len(keys) != 3 || !keys[`bytes:\xe2`].Exists() || split.Get("text_offset.0").Int() != 1 {
		t.Errorf("got %s", split.Raw)
	}
}

func TestWhatOnlyTheModelCanRefuseNamesItsField(t *testing.T) {
	r := newRig(t, setup{})
	const hello = `"messages":[{"role":"user","content":"hi"}]`
	long := func(bytes int) string { return strconv.Quote(strings.Repeat("#1", bytes/2)) }
	for _, c := range []struct {
		path, body string
		want       string
	}{
		{embedPath, `{"model":"text-embedding-3-small","input":"hi"}`, "404 model model_not_found"},
		{chatPath, `{"model":"../../model.gguf",` + hello + `}`, "404 model model_not_found"},
		{"/v1/models/owner/repo", "", "404 model model_not_found"},
		{chatPath, `{"model":"embed",` + hello + `}`, "400 model invalid_value"},
		{embedPath, `{"model":"chat","input":"hi"}`, "400 model invalid_value"},
		{chatPath, `{"logit_bias":{"512":1},` + hello + `}`, "400 logit_bias invalid_value"},
		{chatPath, `{"n":17,` + hello + `}`, "400 n invalid_value"},
		{chatPath, `{"tool_choice":"required",` + hello + `}`, "400 tool_choice invalid_value"},
		{chatPath, `{"response_format":{"type":"json_schema","json_schema":{"schema":{"type":"wool"}}},` + hello + `}`, "400 response_format invalid_value"},
		{chatPath, `{"messages":[{"role":"user","content":` + long(2000) + `}]}`, "400 messages context_length_exceeded"},
		{chatPath, `{"messages":[{"role":"user","content":` + long(4<<20) + `}]}`, "400 messages context_length_exceeded"},
		{textPath, `{"prompt":["hi",` + long(2000) + `]}`, "400 prompt[1] context_length_exceeded"},
		{textPath, `{"prompt":[512]}`, "400 prompt invalid_value"},
		{embedPath, `{"model":"embed","input":` + long(2000) + `}`, "400 input context_length_exceeded"},
		{embedPath, `{"model":"embed","input":"hi","dimensions":65}`, "400 dimensions invalid_value"},
		{textPath, `{"prompt":`, "400  invalid_json"},
		{textPath, "", "405  method_not_allowed"},
		{"/v1/images", "{}", "404  unknown_url"},
	} {
		got := r.call(c.path, c.body)
		param, _, _ := strings.Cut(got.Get("error.param").Str, ".")
		if fmt.Sprint(got.status, " ", param, " ", got.Get("error.code")) != c.want {
			t.Errorf("%s %.100s: got %d %s, want %s", c.path, c.body, got.status, got.text, c.want)
		}
	}
}

func TestAHugeBodyIsRefusedWithOrWithoutItsLength(t *testing.T) {
	r := newRig(t, setup{})
	r.client.Transport = &http.Transport{ExpectContinueTimeout: patience}
	body := strings.Repeat(" ", 8<<20+1)
	stated, unstated := r.request(textPath, body, "Expect", "100-continue"), r.request(textPath, body)
	unstated.ContentLength = -1
	for _, request := range []*http.Request{stated, unstated} {
		if got := r.do(request); got.status != http.StatusRequestEntityTooLarge {
			t.Errorf("got %d %s", got.status, got.text)
		}
	}
}

func TestWithoutAKeyOtherSitesPagesAreRefused(t *testing.T) {
	r := newRig(t, setup{Config: api.Config{Hosts: []string{"attic.example"}}})
	for _, c := range []struct {
		headers []string
		want    int
	}{
		{nil, 200},
		{[]string{"Host", "LocalHost:8080"}, 200},
		{[]string{"Host", "[::1]:8080"}, 200},
		{[]string{"Host", "attic.example"}, 200},
		{[]string{"Origin", r.url}, 200},
		{[]string{"Sec-Fetch-Site", "same-origin"}, 200},
		{[]string{"Host", "rebound.example", "Sec-Fetch-Site", "same-origin"}, 403},
		{[]string{"Host", "localhost.rebound.example"}, 403},
		{[]string{"Origin", "http://other.example"}, 403},
		{[]string{"Origin", "null"}, 403},
		{[]string{"Sec-Fetch-Site", "cross-site"}, 403},
		{[]string{"Sec-Fetch-Site", "same-site", "Origin", r.url}, 403},
	} {
		for path, body := range map[string]string{"/status": "", textPath: greedy(1)} {
			if got := r.call(path, body, c.headers...); got.status != c.want || got.header.Get("Access-Control-Allow-Origin") != "" {
				t.Errorf("%s with %q: got %d %v, want %d", path, c.headers, got.status, got.header, c.want)
			}
		}
	}
}

func TestAKeyGuardsAllButHealthAndThePage(t *testing.T) {
	r := newRig(t, setup{key: "a-key-for-tests"})
	for _, wrong := range []string{"", "Bearer", "Bearer a-key-for-test", "Bearer a-key-for-testss", "Basic a-key-for-tests"} {
		for path, want := range map[string]int{chatPath: 401, textPath: 401, embedPath: 401, "/v1/models": 401, "/v1/models/chat": 401, "/status": 401, "/metrics": 401, "/healthz": 200, "/": 200} {
			if got := r.call(path, "", "Authorization", wrong); got.status != want {
				t.Errorf("%s with %q: got %d, want %d", path, wrong, got.status, want)
			}
		}
	}
	if got := r.call("/v1/models", "", "Host", "any.example", "Origin", "http://other.example"); got.status != http.StatusOK {
		t.Errorf("with the key, from another site: %s", got.text)
	}
	for key, want := range map[string]int{"a-key-for-tests": 200, "another": 401} {
		if got := r.call("/v1/models", "", "Authorization", "", "X-Api-Key", key); got.status != want {
			t.Errorf("X-Api-Key %q: got %d, want %d", key, got.status, want)
		}
	}
	preflight := r.request(chatPath, "", "Authorization", "")
	preflight.Method = http.MethodOptions
	if got := r.do(preflight); got.status != http.StatusNoContent || !strings.Contains(got.header.Get("Access-Control-Allow-Headers"), "Authorization") {
		t.Errorf("a preflight got %d %v", got.status, got.header)
	}
}

func TestMetricsAndStatusTellWhatWasDone(t *testing.T) {
	r := newRig(t, setup{})
	r.ok(textPath, greedy(5))
	r.call(textPath, greedy(-5))
	for _, want := range []string{
		`weft_serve_requests_total{route="/v1/completions",status="200"} 1`, `weft_serve_requests_total{route="/v1/completions",status="400"} 1`,
		`weft_serve_generated_tokens_total{model="chat"} 5`, `weft_serve_first_token_seconds_count{model="chat"} 1`,
		`weft_serve_model_loaded{model="chat"} 1`, `weft_serve_model_loaded{model="embed"} 0`,
	} {
		eventually(t, "the metrics have "+want, func() bool { return strings.Contains(r.ok("/metrics", "").text, want+"\n") })
	}
	if first, last := r.model(0, "parts.0.layers.0.0").Raw, r.model(0, "parts.1.layers.0.1").Raw; first != "0" || last != "3" {
		t.Errorf("the parts are %s", r.model(0, "parts"))
	}
	if got := r.model(0, `links.#(from=="w0")#|#(to=="w1").bytes_per_token`).Int(); got != 64*4 {
		t.Errorf("want one row of the model's width between the workers: %s", r.model(0, "links"))
	}
}
