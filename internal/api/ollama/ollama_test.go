package ollama

import (
	"errors"
	"net/http"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/weft/weft/internal/api/pool"
	"github.com/weft/weft/internal/api/request"
	"github.com/weft/weft/internal/llm/prompt"
)

const fullChat = `{"model":"m","think":"low","format":"json","keep_alive":-1,"messages":[
	{"role":"user","content":"Look.","images":["aGk=","data:image/png;base64,aG8="]},
	{"role":"assistant","content":null,"thinking":"Hm.","tool_calls":[
		{"function":{"name":"f","arguments":{"a":1}}},{"function":{"name":"g","arguments":{}}},{"id":"x","function":{"name":"f","arguments":{}}}]},
	{"role":"tool","tool_name":"g","content":"1"},{"role":"tool","tool_call_id":"x","content":"2"},{"role":"tool","content":"3"},
	{"role":"assistant","content":"So"}],
	"tools":[{"type":"function","function":{"name":"f","description":null,"parameters":null}}],
	"options":{"num_predict":-2,"seed":3,"stop":["a"],"num_ctx":4096,"num_thread":8,"use_mmap":false,"mirostat":0,"mirostat_tau":5,"tfs_z":1,"novel":1}}`

func TestAChatIsReadWhole(t *testing.T) {
	r, err := ParseChat([]byte(fullChat))
	want := prompt.Request{
		Messages: []prompt.Message{
			{Role: prompt.User, Content: "Look.", Images: []prompt.Image{{File: []byte("hi")}, {File: []byte("ho")}}},
			{Role: prompt.Assistant, Reasoning: "Hm.", ToolCalls: []prompt.ToolCall{
				{ID: "call_1", Name: "f", Arguments: `{"a":1}`}, {ID: "call_2", Name: "g", Arguments: "{}"}, {ID: "x", Name: "f", Arguments: "{}"},
			}},
			{Role: prompt.ToolResult, Name: "g", ToolCallID: "call_2", Content: "1"},
			{Role: prompt.ToolResult, ToolCallID: "x", Content: "2"},
			{Role: prompt.ToolResult, ToolCallID: "call_1", Content: "3"},
			{Role: prompt.Assistant, Content: "So"},
		},
		Tools: []prompt.Tool{{Name: "f"}}, Schema: []byte(prompt.AnyObject), Reasoning: prompt.Reasoning{Effort: "low"}, Continue: true,
	}
	if err != nil || !reflect.DeepEqual(r.Chat.Chat, want) {
		t.Fatalf("got %+v, %v", r.Chat.Chat, err)
	}
	if !r.Stream || r.MaxTokens != 0 || *r.Seed != 3 || r.Stop[0] != "a" {
		t.Errorf("got %+v", r.Generation)
	}
}

func TestAnEmptyLastAnswerIsLeftOut(t *testing.T) {
	r, err := ParseChat([]byte(`{"messages":[{"role":"user","content":"a"},{"role":"assistant","content":""}]}`))
	if err != nil || len(r.Chat.Chat.Messages) != 1 || r.Chat.Chat.Continue {
		t.Errorf("got %+v, %v", r.Chat.Chat, err)
	}
}

func TestKeepAliveIsSecondsOrADuration(t *testing.T) {
	for text, want := range map[string]time.Duration{
		`0`: 0, `"0"`: 0, `1.5`: 1500 * time.Millisecond, `"300"`: 5 * time.Minute, `"1h30m"`: 90 * time.Minute, `-1`: pool.Forever, `"-1m"`: pool.Forever, `1e30`: pool.Forever,
	} {
		if r, err := ParseChat([]byte(`{"keep_alive":` + text + `}`)); err != nil || *r.KeepAlive != want {
			t.Errorf("%s gave %v, %v", text, r.KeepAlive, err)
		}
	}
}

func failure[T any](parse func([]byte) (T, error)) func([]byte) error {
	return func(body []byte) error {
		_, err := parse(body)
		return err
	}
}

var parsers = map[string]func([]byte) error{
	"chat": failure(ParseChat), "generate": failure(ParseGenerate), "embed": failure(ParseEmbed), "embeddings": failure(ParseEmbeddings), "show": failure(ParseShow),
}

var faults = []struct{ route, fields, param string }{
	{"chat", `"messages":"hi"`, "messages"},
	{"chat", `"messages":[{"role":"robot"}]`, "messages[0].role"},
	{"chat", `"messages":[{"role":""}]`, "messages[0].role"},
	{"chat", `"messages":[{"role":"user","content":[]}]`, "messages[0].content"},
	{"chat", `"messages":[{"role":"user","images":["cat.png"]}]`, "messages[0].images[0]"},
	{"chat", `"messages":[{"role":"user","images":[""]},{"role":"user","images":[""` + strings.Repeat(`,""`, prompt.MaxImages-1) + `]}]`, "messages[1].images"},
	{"chat", `"think":"hard"`, "think"},
	{"chat", `"format":"xml"`, "format"},
	{"chat", `"keep_alive":"soon"`, "keep_alive"},
	{"chat", `"keep_alive":true`, "keep_alive"},
	{"chat", `"options":{"mirostat":2}`, "options.mirostat"},
	{"chat", `"options":{"typical_p":0.5}`, "options.typical_p"},
	{"chat", `"options":{"num_predict":-3}`, "options.num_predict"},
	{"generate", `"template":"{{ .System }}"`, "template"},
	{"generate", `"raw":true,"system":"a"`, "system"},
	{"generate", `"raw":true,"format":"json"`, "format"},
	{"generate", `"suffix":"a","images":["aGk="]`, "images"},
	{"generate", `"context":[1],"images":["aGk="]`, "context"},
	{"embed", `"input":[1]`, "input[0]"},
	{"embed", `"input":1`, "input"},
	{"embeddings", `"prompt":["a"]`, "prompt"},
	{"show", `"model":1`, "model"},
}

func TestAFaultNamesItsField(t *testing.T) {
	for _, c := range faults {
		err := parsers[c.route]([]byte(`{` + c.fields + `}`))
		if e, ok := errors.AsType[*request.Error](err); !ok || e.Param != c.param {
			t.Errorf("%.80s gave %v, want a fault of %s", c.fields, err, c.param)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(fullChat))
	for _, c := range faults {
		f.Add([]byte(`{` + c.fields + `}`))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		for _, parse := range parsers {
			err := parse(body)
			if e, ok := errors.AsType[*request.Error](err); err != nil && (!ok || e.Status != http.StatusBadRequest || len(e.Message) > 1024) {
				t.Fatalf("want a short 400, got %#v", err)
			}
		}
	})
}
