package api_test

import (
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weft/weft/internal/api"
)

const (
	messagesPath      = "/v1/messages"
	messageCountPath  = "/v1/messages/count_tokens"
	anthropicVersion  = "Anthropic-Version"
	anthropicGreeting = `{"role":"user","content":"hi"}`
)

func messageBody(messages string, more ...string) string {
	return `{` + strings.Join(append([]string{`"temperature":0,"max_tokens":5,"messages":[` + messages + `]`}, more...), ",") + `}`
}

func userSays(text string) string { return `{"role":"user","content":"` + text + `"}` }

// eventNames reads a stream to its end, and gives each run of events of one name once.
func (s *eventStream) eventNames() string {
	var names []string
	for s.lines.Scan() {
		if name, ok := strings.CutPrefix(s.lines.Text(), "event: "); ok {
			names = append(names, name)
		}
	}
	return strings.Join(slices.Compact(names), " ")
}

func TestAMessageIsTheChatCompletionOfItsPrompt(t *testing.T) {
	r := newRig(t, setup{})
	question := userSays(strings.Repeat("one more time, ", 20))
	chat := r.ok(chatPath, messageBody(`{"role":"system","content":"Be brief."},`+question))
	text, prompt := chat.Get("choices.0.message.content").Str, chat.Get("usage.prompt_tokens").Int()

	// This is as Claude Code writes it.
	const fields = `"model":"claude-opus","metadata":{"user_id":"a"},"context_management":{"edits":[{"type":"clear_thinking_20251015"}]},` +
		`"system":[{"type":"text","text":"x-anthropic-billing-header: cc_version=2.81b;"},{"type":"text","text":"Be brief.","cache_control":{"type":"ephemeral"}}]`
	got := r.ok(messagesPath+"?beta=true", messageBody(question, fields))
	computed, cached := got.Get("usage.input_tokens").Int(), got.Get("usage.cache_read_input_tokens").Int()
	if got.Get("content.0.text").Str != text || got.Get("stop_reason").Str != "max_tokens" || got.Get("usage.output_tokens").Int() != 5 || computed+cached != prompt || cached < prompt/2 {
		t.Errorf("got %s after %s", got.text, chat.text)
	}
	if got := r.stream(messagesPath, messageBody(question, fields, streamed)).rest("delta.text"); got != text {
		t.Errorf("streamed %q, want %q", got, text)
	}
	if got := r.ok(messageCountPath+"?beta=true", messageBody(question, fields)); got.Get("input_tokens").Int() != prompt {
		t.Errorf("counted %s, want %d", got.text, prompt)
	}
}

func TestAMessageHasItsThinkingAndItsStopSequence(t *testing.T) {
	r := newRig(t, setup{Config: api.Config{Models: []api.Model{thinker(t, "<think>hm.</think>yes.no")}}})
	got := r.ok(messagesPath, messageBody(anthropicGreeting, `"logit_bias":{"300":100},"stop_sequences":["."]`))
	if got.Get("[content.0.thinking,content.1.text,stop_reason,stop_sequence]").Raw != `["hm.","yes","stop_sequence","."]` {
		t.Errorf("got %s", got.text)
	}
}

func TestAMessagesThinkingIsTurnedOnOffAndBounded(t *testing.T) {
	r := newRig(t, setup{Config: api.Config{Models: []api.Model{thinker(t, "hm.", "<think>", "</think>")}}})
	for thinking, want := range map[string]string{
		`"disabled"`: `["text"]`, `"adaptive"`: `["thinking"]`, `"enabled","budget_tokens":2`: `["thinking","text"]`,
	} {
		got := r.ok(messagesPath, messageBody(anthropicGreeting, `"max_tokens":40,"logit_bias":{"300":100},"thinking":{"type":`+thinking+`}`))
		if got.Get("content.#.type").Raw != want {
			t.Errorf("%s gave %s", thinking, got.text)
		}
	}
}

func TestMaxTokensMayBeNoneOrPastTheContext(t *testing.T) {
	var s setup
	s.Loading.Limits.Context = 64
	r := newRig(t, s)
	for limit, want := range map[string]string{"128000": `[1,"model_context_window_exceeded"]`, "0": `[0,"max_tokens"]`} {
		got := r.ok(messagesPath, messageBody(anthropicGreeting, `"max_tokens":`+limit))
		if got.Get("[content.#,stop_reason]").Raw != want || (got.Get("usage.output_tokens").Int() == 0) != (limit == "0") {
			t.Errorf("max_tokens of %s gave %s", limit, got.text)
		}
	}
}

func TestAStreamOfAMessagePingsThroughALoad(t *testing.T) {
	for want, outcome := range map[string]error{
		"message_start content_block_start content_block_delta content_block_stop message_delta message_stop": nil,
		"error": errors.New("no disk"),
	} {
		m, load := slowModel(t)
		r := newRig(t, setup{Config: api.Config{Models: []api.Model{m}, KeepAlive: time.Millisecond}})
		s := r.stream(messagesPath, messageBody(anthropicGreeting, streamed))
		if first, _ := s.next(); first.Raw != `{"type":"ping"}` {
			t.Errorf("the stream began with %s", first.Raw)
		}
		load <- outcome
		if got := slices.Compact(strings.Fields(strings.ReplaceAll(s.eventNames(), "ping", ""))); strings.Join(got, " ") != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestErrorsOfMessagesHaveAnthropicsForm(t *testing.T) {
	s := setup{key: "a-key-for-tests"}
	s.Loading.Limits.Context = 64
	r := newRig(t, s)
	post := func(messages string, more ...string) response {
		return r.call(messagesPath, messageBody(messages, more...))
	}
	for _, c := range []struct {
		got           response
		status        int
		kind, message string
	}{
		{r.call(messagesPath, "{"), 400, "invalid_request_error", "JSON"},
		{post(userSays(strings.Repeat("#", 99)), streamed), 400, "invalid_request_error", `^prompt is too long: 1\d\d tokens > 64 maximum`},
		{post(userSays(strings.Repeat("#", 9999))), 400, "invalid_request_error", `^prompt is too long: .* 64 tokens`},
		{post(anthropicGreeting, `"tools":[{"name":"a b","input_schema":{}}]`), 400, "invalid_request_error", `^tools cannot .*"a b"`},
		{post(anthropicGreeting, `"output_format":{"type":"json_schema","schema":{"type":"colour"}}`), 400, "invalid_request_error", `^output_config.format cannot`},
		{r.call(messageCountPath, "{}"), 400, "invalid_request_error", "^messages is required"},
		{r.call(messagesPath, "{}", "Authorization", "", "X-Api-Key", "wrong"), 401, "authentication_error", "key is wrong"},
		{r.call("/v1/models", "", "Authorization", "", anthropicVersion, "2023-06-01"), 401, "authentication_error", "X-Api-Key"},
		{r.call(messagesPath+"/batches", "{}"), 404, "not_found_error", "count_tokens"},
		{post(anthropicGreeting, `"model":"other.gguf"`), 404, "not_found_error", "other.gguf"},
		{r.call(messagesPath, ""), 405, "invalid_request_error", "POST"},
		{post(userSays(strings.Repeat("#", 9<<20))), 413, "request_too_large", "8 MiB"},
	} {
		e := c.got.Get("error")
		if c.got.status != c.status || c.got.Get("type").Str != "error" || e.Get("type").Str != c.kind || !regexp.MustCompile(c.message).MatchString(e.Get("message").Str) {
			t.Errorf("got %d %s, want %d %s and %s", c.got.status, c.got.text, c.status, c.kind, c.message)
		}
	}
	if got := r.call(messagesPath, messageBody(anthropicGreeting), "Authorization", "", "X-Api-Key", r.key); got.status != http.StatusOK {
		t.Errorf("the right key got %s", got.text)
	}
}

func TestModelsAreListedInTheFormOfTheClient(t *testing.T) {
	r := newRig(t, setup{})
	got := r.call("/v1/models?limit=1000", "", anthropicVersion, "2023-06-01")
	if got.Get("[data.#.id,data.0.type,has_more,last_id]").Raw != `[["chat"],"model",false,"chat"]` || got.Get("data.0.max_input_tokens").Int() == 0 {
		t.Errorf("Anthropic's client got %s", got.text)
	}
	if got := r.call("/v1/models/claude-opus", "", anthropicVersion, "2023-06-01"); got.Get("display_name").Str != "chat" {
		t.Errorf("Anthropic's client got %s", got.text)
	}
	if got := r.ok("/v1/models", ""); got.Get("object").Str != "list" {
		t.Errorf("OpenAI's client got %s", got.text)
	}
}

func TestAToolsImageIsSeenOrElseLeftOut(t *testing.T) {
	r := visionRig(t)
	image := func(seed byte) string {
		_, data, _ := strings.Cut(noiseURL(t, seed, 0), ",")
		return `{"type":"image","source":{"type":"base64","media_type":"image/png","data":"` + data + `"}}`
	}
	tokens := func(model, content string) int64 {
		body := messageBody(anthropicGreeting+`,{"role":"assistant","content":[{"type":"tool_use","id":"c","name":"f","input":{}}]},`+
			`{"role":"user","content":[{"type":"tool_result","tool_use_id":"c","content":[`+content+`]}]}`, `"model":"`+model+`"`)
		counted, usage := r.ok(messageCountPath, body).Get("input_tokens").Int(), r.ok(messagesPath, body).Get("usage")
		if usage.Get("input_tokens").Int()+usage.Get("cache_read_input_tokens").Int() != counted {
			t.Errorf("%s counted %d tokens, and used %s", model, counted, usage.Raw)
		}
		return counted
	}
	for model, sees := range map[string]bool{"vision": true, "text": false} {
		if one, two := tokens(model, image(1)), tokens(model, image(1)+","+image(2)); (two > one) != sees {
			t.Errorf("%s took %d tokens for one image, and %d for two", model, one, two)
		}
	}
	if got := r.call(messagesPath, messageBody(`{"role":"user","content":[`+image(1)+`]}`, `"model":"text"`)); got.status != http.StatusBadRequest {
		t.Errorf("a user's own image got %s", got.text)
	}
}

// BenchmarkMemoryOfAMessage is BenchmarkMemoryOfARequest for Anthropic's shapes.
func BenchmarkMemoryOfAMessage(b *testing.B) {
	const text, result = `{"type":"text","text":"a\n"}`, `{"type":"tool_result","tool_use_id":""}`
	user := func(blocks string) string { return `{"role":"user","content":[` + blocks + `]}` }
	assistant := func(blocks string) string {
		return `{"role":"assistant","content":[` + blocks + `]},` + anthropicGreeting
	}
	inResult := func(blocks string) string {
		return user(`{"type":"tool_result","tool_use_id":"","content":[` + blocks + `]}`)
	}
	zeros := repeated("0", 3_000_000)
	deferred := `"tools":[{"name":"f","defer_loading":true,"input_schema":{"enum":[` + zeros[:1_999_999] + `]}}]`
	r := newRig(b, setup{})
	r.ok(messagesPath, messageBody(anthropicGreeting, `"tools":[{"name":"f","input_schema":{}}]`))
	for _, c := range []struct{ name, body string }{
		{"system blocks", messageBody(anthropicGreeting, `"system":[`+repeated(text, 200_000)+`]`)},
		{"text blocks", messageBody(user(repeated(text, 200_000)))},
		{"messages", messageBody(repeated(userSays(""), 16384))},
		{"system messages", messageBody(repeated(`{"role":"system","content":"a","clear_at":"next_user_message"}`, 16384))},
		{"results", messageBody(user(repeated(result, 16384)))},
		{"too many results", messageBody(user(repeated(result, 150_000)))},
		{"a result's documents", messageBody(inResult(repeated(`{"type":"document","source":{"type":""}}`, 150_000)))},
		{"text in a document in a result", messageBody(inResult(`{"type":"document","title":"a","source":{"type":"content","content":"` + strings.Repeat(`a\n`, 2<<20) + `"}}`))},
		{"calls", messageBody(repeated(assistant(repeated(`{"type":"tool_use","id":"","name":"f"}`, 512)), 300))},
		{"a call's input", messageBody(assistant(`{"type":"tool_use","id":"","name":"f","input":{"a":[` + zeros + `]}}`))},
		{"thinking", messageBody(assistant(repeated(text+`,{"type":"thinking","thinking":"a\n"}`, 100_000)))},
		{"a tool's schema and examples", messageBody(anthropicGreeting, `"tools":[{"name":"f","description":"a","input_schema":{},"input_examples":[`+zeros+`]}]`)},
		{"references to a tool", messageBody(inResult(repeated(`{"type":"tool_reference","tool_name":"f"}`, 100_000)), deferred)},
	} {
		for _, path := range []string{messagesPath, messageCountPath} {
			b.Run(c.name+path, func(b *testing.B) { r.holdMemory(b, path, c.body, 1<<20) })
		}
	}
}
