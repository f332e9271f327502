package api_test

import (
	"net/http"
	"strings"
	"testing"
)

// The grammar lets the model write only [[],[]] for this, which the check refuses.
const twins = `{"type":"array","prefixItems":[{"const":[]},{"const":[]}],"minItems":2,"maxItems":2,"uniqueItems":true}`

func answerBy(schema string) string {
	return `"response_format":{"type":"json_schema","json_schema":{"name":"a","schema":` + schema + `}}`
}

func TestAReplyThatBreaksItsSchemaIsNoSuccess(t *testing.T) {
	r := newRig(t, setup{})
	call := `"tool_choice":"required","tools":[{"type":"function","function":{"name":"f","parameters":{"properties":{"a":` + twins + `},"required":["a"]}}}]`
	for _, asked := range []string{answerBy(twins), call} {
		body := `"temperature":0,"messages":[{"role":"user","content":"hi"}],` + asked + `}`
		got := r.call(chatPath, "{"+body)
		if got.status != http.StatusInternalServerError || got.Get("error.code").Str != "invalid_reply" || !strings.Contains(got.text, "uniqueItems") {
			t.Errorf("got %d %s", got.status, got.text)
		}
		events := r.stream(chatPath, "{"+streamed+","+body)
		if got := events.rest("[error.code,choices.0.finish_reason]"); events.done || !strings.HasSuffix(got, `["invalid_reply"]`) || strings.Count(got, `"`) != 2 {
			t.Errorf("got %s, and [DONE]: %v", got, events.done)
		}
	}
}

func TestJSONThatAStopStringCutsShortEndsAsIfByLength(t *testing.T) {
	r := newRig(t, setup{})
	for stop, want := range map[string]string{"b": "length", "z": "stop"} {
		got := r.ok(chatPath, `{"messages":[{"role":"user","content":"hi"}],"stop":"`+stop+`",`+answerBy(`{"const":"abc"}`)+`}`)
		if got.Get("choices.0.finish_reason").Str != want {
			t.Errorf("stopping at %s gave %s", stop, got.text)
		}
	}
}
