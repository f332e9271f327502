package anthropic

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"testing"

	"github.com/weft/weft/internal/api/request"
	"github.com/weft/weft/internal/llm/prompt"
)

const (
	hello = `{"role":"user","content":"hi"}`
	image = `{"type":"image","source":{"type":"base64","media_type":"image/png","data":"YWJj"}}`
	pdf   = `{"type":"document","source":{"type":"base64","media_type":"application/pdf","data":"YWJj"}}`
	call  = `{"role":"assistant","content":[{"type":"tool_use","id":"c1","name":"f","input":{"a":1}}]}`
)

func body(messages string, more ...string) string {
	return `{` + strings.Join(append(more, `"messages":[`+messages+`]`), ",") + `}`
}

func user(blocks string) string { return `{"role":"user","content":[` + blocks + `]}` }

func result(content string) string {
	return `{"type":"tool_result","tool_use_id":"c1","content":` + content + `}`
}

func parse(t *testing.T, body string) Request {
	t.Helper()
	r, err := Parse([]byte(body))
	if err != nil {
		t.Fatalf("%s: %v", body, err)
	}
	return r
}

// transcript writes messages on one line, with their images in their places.
func transcript(messages []prompt.Message) string {
	var lines []string
	for _, m := range messages {
		line, done := string(m.Role)+m.ToolCallID+": ", 0
		if m.Reasoning != "" {
			line += "(" + m.Reasoning + ")"
		}
		for _, image := range m.Images {
			line, done = line+m.Content[done:image.At]+"<"+string(image.File)+">", image.At
		}
		line += m.Content[done:]
		for _, call := range m.ToolCalls {
			line += call.ID + "=" + call.Name + call.Arguments
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, " | ")
}

var conversations = []struct{ name, body, want string }{
	{"system blocks", body(hello, `"system":[{"type":"text","text":"a","cache_control":{"type":"ephemeral"}},{"type":"text","text":"b"}]`), "system: a\nb | user: hi"},
	{"a billing block", body(hello, `"system":[{"type":"text","text":"x-anthropic-billing-header: cc_version=1.a;"},{"type":"text","text":"b"}]`), "system: b | user: hi"},
	{"a billing line", body(hello, `"system":"x-anthropic-billing-header: cch=1;\r\nb"`), "system: b | user: hi"},
	{"a user's billing line", body(`{"role":"user","content":"x-anthropic-billing-header: a"}`), "user: x-anthropic-billing-header: a"},
	{"a later system message", body(hello + `,{"role":"system","content":"a"},{"role":"system","output_config":{"effort":"low"}}`), "user: hi | system: a"},
	{"a system message that is cleared", body(hello + `,{"role":"system","content":"a","clear_at":"next_user_message"},` + hello + `,{"role":"system","content":"b","clear_at":"next_user_message"}`),
		"user: hi | user: hi | system: b"},
	{"thinking", body(`{"role":"assistant","content":[{"type":"redacted_thinking","data":"x"},{"type":"thinking","thinking":"hm","signature":"x"},{"type":"text","text":"a"}]},` + hello),
		"assistant: (hm)a | user: hi"},
	{"a search that Anthropic ran", body(`{"role":"assistant","content":[{"type":"server_tool_use"},{"type":"web_search_tool_result"},{"type":"text","text":"a"}]},` + hello), "assistant: a | user: hi"},
	{"a result before the user's text", body(call + `,` + user(`{"type":"text","text":"b"},`+result(`"a"`))), `assistant: c1=f{"a":1} | toolc1: a | user: b`},
	{"a result with nothing", body(user(`{"type":"tool_result","tool_use_id":"c1"}`)), "toolc1: "},
	{"a failed result", body(user(`{"type":"tool_result","tool_use_id":"c1","is_error":true,"content":"a"}`)), "toolc1: Error:\na"},
	{"a result's image", body(user(result(`[{"type":"text","text":"a"},` + image + `,{"type":"text","text":"b"}]`))), "toolc1: a<abc>b"},
	{"a tool's PDF", body(user(result(`"a"`) + `,` + pdf)), "toolc1: a | user: [A PDF was left out, since you cannot read one. Have a tool extract its text.]"},
	{"a data URL", body(user(`{"type":"image","source":{"type":"url","url":"data:image/png;base64,YWJj"}}`)), "user: <abc>"},
	{"a document", body(user(`{"type":"document","title":"t","context":"c","source":{"type":"text","media_type":"text/plain","data":"d"}}`)), "user: t\nc\nd"},
	{"a document of blocks", body(user(`{"type":"document","source":{"type":"content","content":[{"type":"text","text":"a"},` + image + `]}}`)), "user: a<abc>"},
	{"a search result", body(user(`{"type":"search_result","title":"t","source":"s","content":[{"type":"text","text":"a"}]}`)), "user: t\ns\na"},
	{"a server tool", body(hello, `"tools":[{"type":"web_search_20250305","name":"web_search"}]`),
		"system: These tools are not available here: web_search. If a request needs one, say so. | user: hi"},
	{"an empty last answer", body(hello + `,{"role":"assistant","content":[]}`), "user: hi"},
}

func TestBlocksBecomeMessages(t *testing.T) {
	for _, c := range conversations {
		if r := parse(t, c.body).Chat.Chat; transcript(r.Messages) != c.want || r.Continue {
			t.Errorf("%s gave %q, want %q and a new message", c.name, transcript(r.Messages), c.want)
		}
	}
}

func TestALastMessageOfTheAssistantIsContinued(t *testing.T) {
	if r := parse(t, body(hello+`,{"role":"assistant","content":"a"}`)).Chat.Chat; !r.Continue || len(r.Messages) != 2 {
		t.Errorf("got %+v", r)
	}
}

func TestThinkingAndEffortBecomeReasoning(t *testing.T) {
	const high = `"output_config":{"effort":"high"}`
	for body, want := range map[string]prompt.Reasoning{
		body(hello):       {},
		body(hello, high): {Effort: "high"},
		body(hello, high, `"thinking":{"type":"disabled"}`):                     {Enabled: new(false)},
		body(hello, high, `"thinking":{"type":"adaptive"}`):                     {Enabled: new(true), Effort: "high"},
		body(hello, `"thinking":{"type":"enabled","budget_tokens":1024}`):       {Enabled: new(true), Budget: 1024},
		body(hello+`,{"role":"system","output_config":{"effort":"low"}}`, high): {Effort: "low"},
	} {
		if got := parse(t, body).Chat.Chat.Reasoning; !reflect.DeepEqual(got, want) {
			t.Errorf("%s gave %+v", body, got)
		}
	}
}

func TestAFormatHasTwoNames(t *testing.T) {
	const format = `{"type":"json_schema","schema":{"const":1}}`
	for _, field := range []string{`"output_config":{"format":` + format + `}`, `"output_format":` + format} {
		if got := string(parse(t, body(hello, field)).Chat.Chat.Schema); got != `{"const":1}` {
			t.Errorf("%s gave %q", field, got)
		}
	}
}

const deferredTools = `"tools":[{"name":"f","input_schema":{}},{"name":"g","description":"Goes.","input_schema":{},"defer_loading":true}`

func TestOnlyToolsThatCanBeCalledAreOffered(t *testing.T) {
	change := func(kind, tool string) string {
		return hello + `,{"role":"system","content":[{"type":"` + kind + `","tool":` + tool + `}]}`
	}
	for _, c := range []struct{ messages, tools, choice, want string }{
		{hello, ``, `null`, "f"},
		{hello, `,{"type":"web_search_20250305","name":"web_search"}`, `{"type":"any"}`, "f"},
		{hello, `,{"type":"tool_search_tool_bm25","name":"tool_search_tool_bm25"}`, `null`, "fg"},
		{hello, ``, `{"type":"tool","name":"g"}`, "fg"},
		{user(result(`[{"type":"tool_reference","tool_name":"g"}]`)), ``, `null`, "fg"},
		{change("tool_addition", `{"type":"tool_reference","name":"g"}`), ``, `null`, "fg"},
		{change("tool_addition", `{"type":"tool_definition","definition":{"name":"h","input_schema":{}}}`), ``, `null`, "fh"},
		{change("tool_removal", `{"type":"tool_reference","name":"f"}`), ``, `null`, ""},
	} {
		var got string
		for _, tool := range parse(t, body(c.messages, deferredTools+c.tools+`]`, `"tool_choice":`+c.choice)).Chat.Chat.Tools {
			got += tool.Name
		}
		if got != c.want {
			t.Errorf("%+v offered %q", c, got)
		}
	}
}

func TestADefinitionIsWrittenOnceWhereItsToolIsLoaded(t *testing.T) {
	load := user(result(`[{"type":"tool_reference","tool_name":"g"}]`))
	r := parse(t, body(load+`,`+load, deferredTools+`]`)).Chat.Chat
	if !strings.Contains(r.Messages[0].Content, "Goes.") || strings.Contains(r.Messages[1].Content, "Goes.") || r.Tools[0].Unlisted || !r.Tools[1].Unlisted {
		t.Errorf("got %q and %+v", transcript(r.Messages), r.Tools)
	}
}

func TestAChoiceOfToolIsPassedOn(t *testing.T) {
	for choice, want := range map[string]prompt.ToolChoice{
		`"auto"`: {}, `"none"`: {Mode: prompt.ToolsNone}, `"any"`: {Mode: prompt.ToolsRequired}, `"tool","name":"f"`: {Mode: prompt.ToolsRequired, Name: "f"},
	} {
		r := parse(t, body(hello, deferredTools+`]`, `"tool_choice":{"disable_parallel_tool_use":true,"type":`+choice+`}`)).Chat.Chat
		if r.ToolChoice != want || !r.SingleCall {
			t.Errorf("%s gave %+v", choice, r)
		}
	}
}

var faults = []struct{ body, param string }{
	{`{}`, "messages"},
	{body(``), "messages"},
	{body(`{"role":"assistant","content":""}`), "messages"},
	{body(hello + `,` + call), "messages"},
	{body(`{"role":"tool","content":"a"}`), "messages[0].role"},
	{body(`{"role":"","content":"a"}`), "messages[0].role"},
	{body(`{"role":"user"}`), "messages[0].content"},
	{body(`{"role":"user","content":1}`), "messages[0].content"},
	{body(user(`"a"`)), "messages[0].content[0]"},
	{body(user(`{"type":"audio"}`)), "messages[0].content[0].type"},
	{body(user(pdf)), "messages[0].content[0].source.type"},
	{body(user(`{"type":"image","source":{"type":"url","url":"file:a.png"}}`)), "messages[0].content[0].source.url"},
	{body(user(`{"type":"image","source":{"type":"base64","data":"?"}}`)), "messages[0].content[0].source.data"},
	{body(user(`{"type":"tool_result"}`)), "messages[0].content[0].tool_use_id"},
	{body(user(result(`[` + result(`"a"`) + `]`))), "messages[0].content[0].content[0].type"},
	{body(`{"role":"assistant","content":[{"type":"tool_use","id":"a","name":"f","input":"a"}]}`), "messages[0].content[0].input"},
	{body(hello, `"system":[`+image+`]`), "system[0].type"},
	{body(hello, `"max_tokens":-2`), "max_tokens"},
	{body(hello, `"stop_sequences":[1]`), "stop_sequences[0]"},
	{body(hello, `"thinking":{"type":"deep"}`), "thinking.type"},
	{body(hello, `"thinking":{"type":"enabled","budget_tokens":0}`), "thinking.budget_tokens"},
	{body(hello, `"output_config":{"format":{"type":"json_schema"}}`), "output_config.format.schema"},
	{body(hello, `"tools":[{"name":"f"}]`), "tools[0].input_schema"},
	{body(hello, `"tools":[{"name":"f","input_schema":{}},{"name":"f","input_schema":{}}]`), "tools[1].name"},
	{body(hello, `"tools":[{"type":"bash_20250124","name":"bash"}]`), "tools[0].type"},
	{body(hello, `"tools":[{"type":"web_search_20250305","name":"s"}]`, `"tool_choice":{"type":"tool","name":"s"}`), "tool_choice"},
	{body(hello, `"tool_choice":"auto"`), "tool_choice"},
	{body(hello, `"mcp_servers":[{}]`), "mcp_servers"},
}

func TestAFaultNamesItsField(t *testing.T) {
	tooMany := body(user(strings.Repeat(result(`""`)+",", request.MaxMessages) + result(`""`)))
	for _, c := range append(faults, struct{ body, param string }{tooMany, fmt.Sprintf("messages[0].content[%d]", request.MaxMessages)}) {
		_, err := Parse([]byte(c.body))
		if e, ok := errors.AsType[*request.Error](err); !ok || e.Param != c.param || e.Status != http.StatusBadRequest {
			t.Errorf("%.200s gave %v, want a fault of %s", c.body, err, c.param)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, c := range conversations {
		f.Add(c.body)
	}
	for _, c := range faults {
		f.Add(c.body)
	}
	f.Add(body(user(result(`[{"type":"tool_reference","tool_name":"g"}]`)), deferredTools+`]`))
	f.Fuzz(func(t *testing.T, body string) {
		r, err := Parse([]byte(body))
		if err != nil {
			if e, ok := errors.AsType[*request.Error](err); !ok || e.Status != http.StatusBadRequest {
				t.Fatalf("got %v", err)
			}
			return
		}
		if len(r.Chat.Chat.Messages) == 0 {
			t.Fatal("a request with no messages passed")
		}
		transcript(r.Chat.Chat.Messages) // which panics if an image is out of its place
		for _, m := range r.Chat.Chat.Messages {
			for _, call := range m.ToolCalls {
				if !json.Valid([]byte(call.Arguments)) {
					t.Fatalf("a call has the arguments %q", call.Arguments)
				}
			}
		}
	})
}
