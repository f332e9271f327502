package api_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/weft/weft/internal/api"
)

const (
	responsesPath = "/v1/responses"
	outputText    = `output.#(type=="message").content.0.text`
)

// responseEvents returns the types of a stream's remaining events without repeats, and the last event.
func responseEvents(s *eventStream) (types string, last gjson.Result) {
	var all []string
	for e, ok := s.next(); ok; e, ok = s.next() {
		all, last = append(all, strings.TrimPrefix(e.Get("type").Str, "response.")), e
	}
	return strings.Join(slices.Compact(all), " "), last
}

func TestResponsesGiveTheTextOfChatCompletions(t *testing.T) {
	r := newRig(t, setup{})
	want := r.ok(chatPath, `{"temperature":0,"max_tokens":6,"logprobs":true,"messages":[{"role":"system","content":"be brief"},{"role":"user","content":"hi"}]}`)
	const body = `{"temperature":0,"max_output_tokens":6,"include":["message.output_text.logprobs"],"instructions":"be brief","input":"hi"`
	_, last := responseEvents(r.stream(responsesPath, body+`,`+streamed+`}`))
	for _, got := range []gjson.Result{r.ok(responsesPath, body+`}`).Result, last.Get("response")} {
		if got.Get(outputText).Str != want.Get("choices.0.message.content").Str || got.Get("output.0.content.0.logprobs").Raw != want.Get("choices.0.logprobs.content").Raw ||
			got.Get("usage.total_tokens").Int() != want.Get("usage.total_tokens").Int() || got.Get("incomplete_details.reason").Str != "max_output_tokens" {
			t.Errorf("got %s\nwant %s", got.Raw, want.text)
		}
	}
	if got := r.ok(responsesPath+"/input_tokens", body+`}`); got.Get("input_tokens").Int() != want.Get("usage.prompt_tokens").Int() {
		t.Errorf("the count is %s, and the usage %s", got.text, want.Get("usage").Raw)
	}
}

func TestAResponseHasReasoningAndAFormat(t *testing.T) {
	r := newRig(t, setup{Config: api.Config{Models: []api.Model{thinker(t, "hm.</think>1")}}})
	got := r.ok(responsesPath, `{"input":"hi","temperature":0,"logit_bias":{"300":100},"reasoning":{"effort":"low"},"text":{"format":{"type":"json_schema","name":"one","schema":{"const":1}}}}`)
	if got.Get(`[status,output.#.content.0.text,usage.output_tokens_details.reasoning_tokens]`).Raw != `["completed",["hm.","1"],1]` {
		t.Errorf("got %s", got.text)
	}
}

func TestAStoredResponseIsItsUsersAlone(t *testing.T) {
	alice, bob, _ := usersRig(t, api.Config{})
	const settings = `{"temperature":0,"max_output_tokens":4,`
	first := alice.ok(responsesPath, settings+`"input":"hi","instructions":"these are not carried over"}`)
	path := responsesPath + "/" + first.Get("id").Str
	next := settings + `"input":"more","previous_response_id":` + first.Get("id").Raw + `}`
	attempts := func(r *rig) (all []string) {
		remove := r.request(path, "")
		remove.Method = http.MethodDelete
		for _, got := range []response{r.call(path, ""), r.call(responsesPath, next), r.call(responsesPath, settings+`"input":`+first.Get("output.#.{id}").Raw+`}`), r.do(remove)} {
			all = append(all, fmt.Sprint(got.status, got.Get("error").String()))
		}
		return all
	}
	bobs := attempts(bob)
	const fields = `[` + outputText + `,usage.total_tokens]`
	want := alice.ok(responsesPath, settings+`"store":false,"input":[{"role":"user","content":"hi"},`+first.Get("output.0").Raw+`,{"role":"user","content":"more"}]}`)
	if got := alice.ok(responsesPath, next); got.Get(fields).Raw != want.Get(fields).Raw || alice.ok(path, "").Get(fields).Raw != first.Get(fields).Raw {
		t.Errorf("got %s\nwant %s", got.text, want.text)
	}
	if got := alice.call(responsesPath+"/"+want.Get("id").Str, ""); got.status != http.StatusNotFound {
		t.Errorf("a response with store off is there: %s", got.text)
	}
	if hers := attempts(alice); !slices.Equal(hers, []string{"200", "200", "200", "200"}) {
		t.Errorf("she got %q", hers)
	}
	if deleted := attempts(alice); !slices.Equal(deleted, bobs) || !strings.HasPrefix(bobs[0], "404") || !strings.Contains(bobs[1], "previous_response_not_found") {
		t.Errorf("he got\n%q\nand after deleting it she got\n%q", bobs, deleted)
	}
}

func TestAnImageInAToolsOutputIsSeenAndStored(t *testing.T) {
	r := visionRig(t)
	const settings, chances = `{"model":"vision","temperature":0,"max_output_tokens":2,"top_logprobs":1,`, "output.0.content.0.logprobs"
	see := func(seed byte) (first, later string) {
		got := r.ok(responsesPath, settings+`"input":[{"role":"user","content":"look"},{"type":"function_call","call_id":"1","name":"view","arguments":"{}"},`+
			`{"type":"function_call_output","call_id":"1","output":[{"type":"input_image","image_url":"`+noiseURL(t, seed, 0)+`"}]}]}`)
		return got.Get(chances).Raw, r.ok(responsesPath, settings+`"input":"and?","previous_response_id":`+got.Get("id").Raw+`}`).Get(chances).Raw
	}
	first, later := see(1)
	if otherFirst, otherLater := see(2); first == otherFirst || later == otherLater {
		t.Errorf("another image gave %s and then %s, as this one did", first, later)
	}
}

func TestErrorsOfResponsesHaveThatAPIsNames(t *testing.T) {
	r := newRig(t, setup{Config: api.Config{KeepAlive: time.Hour}})
	long := `"input":"` + strings.Repeat("#1 ", 10_000) + `"`
	for fields, want := range map[string]string{
		`"input":[]`: "input",
		long:         "input",
		`"input":"hi","text":{"format":{"type":"json_schema","schema":{"$ref":"#/no"}}}`: "text.format",
		`"input":"hi","tools":[{"type":"web_search"},{"type":"function","name":"a b"}]`:  `the tool "a b"`,
	} {
		if got := r.call(responsesPath, `{`+fields+`}`); got.status != http.StatusBadRequest || !strings.HasPrefix(got.Get("error.message").Str, want+" ") {
			t.Errorf("%.80s: got %d %s", fields, got.status, got.text)
		}
	}
	if types, last := responseEvents(r.stream(responsesPath, `{`+streamed+`,`+long+`}`)); types != "created error failed" || last.Get("response.error.code").Str != "context_length_exceeded" {
		t.Errorf("a stream got %s, and at last %s", types, last.Raw)
	}
}

func TestAResponseIsKeptAliveByEventsUntilALoadFails(t *testing.T) {
	m, load := slowModel(t)
	s := newRig(t, setup{Config: api.Config{Models: []api.Model{m}, KeepAlive: time.Millisecond}}).stream(responsesPath, `{`+streamed+`,"input":"hi"}`)
	load <- errors.New("no disk")
	if types, last := responseEvents(s); types != "created in_progress error failed" || last.Get("response.error.code").Str != "server_error" {
		t.Errorf("got %s, and at last %s", types, last.Raw)
	}
}

// BenchmarkMemoryOfAResponse is BenchmarkMemoryOfARequest for the Responses API.
func BenchmarkMemoryOfAResponse(b *testing.B) {
	const user = `{"role":"user","content":"hi"}`
	body := func(items, more string) string { return `{"max_output_tokens":1,"input":[` + items + `]` + more + `}` }
	zeros := repeated("0", 3_000_000)
	r := newRig(b, setup{})
	stored := r.ok(responsesPath, body(user, "")).Get("output.0.id").Raw
	r.ok(responsesPath, body(user, `,"tools":[{"name":"f"}]`))
	for _, c := range []struct{ name, body string }{
		{"messages", body(repeated(`{"role":"user","content":""},{"role":"assistant","content":""}`, 8192), "")},
		{"too many items", body(repeated(`{}`, 2<<20), "")},
		{"references", body(repeated(`{"id":`+stored+`}`, 16384), "")},
		{"calls", body(repeated(`{"type":"function_call","name":"f"}`, 16384), "")},
		{"parts", body(`{"role":"user","content":[`+repeated(`{"text":"a"}`, 600_000)+`]}`, "")},
		{"a custom call", body(`{"type":"custom_tool_call","name":"f","input":"`+strings.Repeat(`a\n`, 2<<20)+`"}`, "")},
		{"an output", body(`{"type":"function_call_output","output":{"a":[`+zeros+`]}}`, "")},
		{"encrypted reasoning", body(user+`,{"type":"reasoning","encrypted_content":"weft1:`+strings.Repeat("YWFh", 1<<20)+`"}`, "")},
		{"instructions", body(user, `,"stream":true,"instructions":"`+zeros+`"`)},
		{"namespaces", body(user, `,"tools":[`+repeated(`{"type":"namespace","name":"n","tools":[`+repeated(`{"name":"f"}`, 512)+`]}`, 512)+`]`)},
		{"additional tools", body(repeated(`{"type":"additional_tools","tools":[`+repeated(`{"name":"f"}`, 512)+`]}`, 1000), "")},
		{"a namespace's description", body(user, `,"tools":[{"type":"namespace","name":"n","description":"`+zeros+`","tools":[`+numbered(`{"name":"f%d"}`, 512)+`]}]`)},
		{"a grammar", body(user, `,"tools":[{"type":"custom","name":"f","format":{"type":"grammar","syntax":"lark","definition":"`+zeros+`"}}]`)},
		{"a tool's schema", body(user, `,"tools":[{"name":"f","parameters":{"enum":[`+zeros+`]}}]`)},
		{"a tool that is not offered", body(user, `,"stream":true,"tool_choice":"none","tools":[{"name":"f","description":"`+zeros[:1<<20]+`"}]`)},
		{"a schema", body(user, `,"text":{"format":{"type":"json_schema","schema":{"enum":[`+zeros+`]}}}`)},
		{"metadata", body(user, `,"metadata":{`+numbered(`"k%d":""`, 500_000)+`}`)},
		{"unknown fields", body(user, `,"stream":true,"tools":[{"name":"f","a":[`+zeros+`]}]`)},
	} {
		b.Run(c.name, func(b *testing.B) { r.holdMemory(b, responsesPath, c.body, 1<<20) })
	}
}
