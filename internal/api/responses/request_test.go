package responses

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/weft/weft/internal/api/request"
	"github.com/weft/weft/internal/llm/prompt"
	"github.com/weft/weft/internal/llm/reply"
	"github.com/weft/weft/internal/llm/user"
)

func newHistory() History { return NewStore(64<<20, 64<<20).Of(user.ID{}) }

func parse(t testing.TB, h History, body string) *Request {
	t.Helper()
	r, err := Parse([]byte(body), h)
	if err != nil {
		t.Fatalf("%.200s: %v", body, err)
	}
	return r
}

func answer(text string) reply.Delta { return reply.Delta{Kind: reply.Answer, Text: text} }

// respond answers a request with the deltas.
func respond(t testing.TB, h History, body string, deltas ...reply.Delta) *Response {
	t.Helper()
	b := NewBuilder(parse(t, h, body), "m", time.Now())
	b.Add(deltas, nil, request.Usage{})
	return b.Finish(false, request.Usage{})
}

const agentsTools = `[
	{"type":"function","name":"run","parameters":{"type":"object"},"strict":false},
	{"type":"web_search","external_web_access":false},
	{"type":"custom","name":"apply_patch","description":"Edits.","format":{"type":"grammar","syntax":"lark","definition":"start: /.+/"}},
	{"type":"namespace","name":"mcp__docs__","description":"The manual.","tools":[{"type":"function","name":"find"},{"type":"function","name":"run"}]},
	{"type":"tool_search","execution":"client","description":"Finds tools.","parameters":{"type":"object"}}]`

const agentsTurn = `{"instructions":"Be brief.","tools":` + agentsTools + `,"text":{"verbosity":"low"},"reasoning":{"effort":"low"},"input":[
	{"type":"additional_tools","role":"developer","tools":[{"type":"namespace","name":"functions","tools":[{"type":"custom","name":"exec"}]}]},
	{"role":"developer","content":[{"type":"input_text","text":"a"},{"type":"input_text","text":"b"}]},
	{"type":"message","role":"user","content":[{"type":"input_text","text":"see"},{"type":"input_image","image_url":"data:image/png;base64,QQ=="}]},
	{"type":"reasoning","summary":[{"type":"summary_text","text":"short"}],"content":null,"encrypted_content":"weft1:aG0="},
	{"type":"web_search_call","status":"completed"},
	{"type":"message","role":"assistant","content":[{"type":"output_text","text":"Looking."}]},
	{"type":"function_call","call_id":"1","namespace":"mcp__docs__","name":"find","arguments":""},
	{"type":"custom_tool_call","call_id":"2","name":"apply_patch","input":"<a>\n"},
	{"type":"tool_search_call","call_id":"3","execution":"client","arguments":{"query":"q"}},
	{"type":"function_call_output","call_id":"1","output":[{"type":"input_image","image_url":"data:image/png;base64,Qg=="}]},
	{"type":"custom_tool_call_output","call_id":"2","output":"done"},
	{"type":"tool_search_output","call_id":"3","tools":[{"type":"namespace","name":"goals","tools":[{"type":"function","name":"get"}]},{"type":"function","name":"run"}]},
	{"type":"reasoning","summary":[],"content":[{"type":"reasoning_text","text":"interrupted"}]},
	{"type":"configuration_update","reasoning":{"effort":"high"}},
	{"type":"agent_message","author":"/root","content":[{"type":"input_text","text":"Task:"},{"type":"encrypted_content","encrypted_content":"go"}]},
	{"type":"reasoning","summary":[{"type":"summary_text","text":"short"}],"encrypted_content":"gAAAAB"},
	{"role":"assistant","content":"Gone."}]}`

func toolNames(r *Request) string {
	var names []string
	for _, tool := range r.Chat.Chat.Tools {
		names = append(names, tool.Name)
	}
	return strings.Join(names, " ")
}

func TestEveryItemOfAnAgentsTurnReachesTheChat(t *testing.T) {
	r := parse(t, newHistory(), agentsTurn)
	want := []prompt.Message{
		{Role: prompt.System, Content: "Be brief."},
		{Role: prompt.System, Content: "a\nb"},
		{Role: prompt.User, Content: "see", Images: []prompt.Image{{At: 3, File: []byte("A")}}},
		{Role: prompt.Assistant, Content: "Looking.", Reasoning: "hm", ToolCalls: []prompt.ToolCall{
			{ID: "1", Name: "mcp__docs__find", Arguments: "{}"},
			{ID: "2", Name: "apply_patch", Arguments: `{"input": "<a>\n"}`},
			{ID: "3", Name: "tool_search", Arguments: `{"query":"q"}`},
		}},
		{Role: prompt.ToolResult, ToolCallID: "1", Images: []prompt.Image{{File: []byte("B")}}},
		{Role: prompt.ToolResult, ToolCallID: "2", Content: "done"},
		{Role: prompt.ToolResult, ToolCallID: "3", Content: "These tools can now be called: goals__get, run"},
		{Role: prompt.User, Content: "Task:\ngo"},
		{Role: prompt.Assistant, Content: "Gone.", Reasoning: "short"},
	}
	chat := r.Chat.Chat
	if !reflect.DeepEqual(chat.Messages, want) || chat.Reasoning.Effort != "high" {
		t.Errorf("with the effort %q, got\n%+v\nwant\n%+v", chat.Reasoning.Effort, chat.Messages, want)
	}
	if got := toolNames(r); got != "run apply_patch mcp__docs__find mcp__docs__run tool_search exec goals__get" {
		t.Errorf("the tools are %s", got)
	}
	if !strings.HasSuffix(chat.Tools[1].Description, "start: /.+/") || chat.Tools[2].Description != "The manual." {
		t.Errorf("the tools are %+v", chat.Tools)
	}
	if echo, _ := json.Marshal(r.settings.Tools); strings.Contains(string(echo), "web_search") || len(r.settings.Tools) != 4 {
		t.Errorf("the response would claim the tools %s", echo)
	}
}

func TestAChoiceOfToolsNamesThemAsTheModelKnowsThem(t *testing.T) {
	const all = "run apply_patch mcp__docs__find mcp__docs__run tool_search"
	for choice, want := range map[string]string{
		`"none"`:                                 "{1 } " + all,
		`{"type":"function","name":"run"}`:       "{2 run} " + all,
		`{"type":"custom","name":"apply_patch"}`: "{2 apply_patch} " + all,
		`{"type":"function","namespace":"mcp__docs__","name":"run"}`:                                                           "{2 mcp__docs__run} " + all,
		`{"type":"allowed_tools","mode":"required","tools":[{"type":"namespace","name":"mcp__docs__"},{"type":"web_search"}]}`: "{2 } mcp__docs__find mcp__docs__run",
	} {
		r := parse(t, newHistory(), `{"input":"hi","tools":`+agentsTools+`,"tool_choice":`+choice+`}`)
		if got := fmt.Sprint(r.Chat.Chat.ToolChoice) + " " + toolNames(r); got != want {
			t.Errorf("%s: got %s, want %s", choice, got, want)
		}
	}
}

var faults = map[string]string{
	`"input":null`:                                                                 "input missing_required_parameter",
	`"input":{"role":"user"}`:                                                      "input invalid_type",
	`"input":[{"role":"","content":""}]`:                                           "input[0].role invalid_value",
	`"input":[{"role":"user"}]`:                                                    "input[0].content missing_required_parameter",
	`"input":[{"type":"computer_call"}]`:                                           "input[0].type invalid_value",
	`"input":[{"type":"compaction"}]`:                                              "input[0].type unsupported_parameter",
	`"input":[{"id":"msg_A_0"}]`:                                                   "input[0].id invalid_value",
	`"input":[{"type":"function_call"}]`:                                           "input[0].name missing_required_parameter",
	`"input":[{"type":"function_call_output","call_id":"1"}]`:                      "input[0].output missing_required_parameter",
	`"input":[{"type":"custom_tool_call","name":"f","input":{}}]`:                  "input[0].input invalid_type",
	`"input":[{"type":"configuration_update","tools":{"add":[]}}]`:                 "input[0].tools unsupported_parameter",
	`"input":[{"role":"assistant","content":"","tool_calls":[{}]}]`:                "input[0].tool_calls unsupported_parameter",
	`"input":[{"role":"user","content":[{"type":"input_file"}]}]`:                  "input[0].content[0].type invalid_value",
	`"input":[{"role":"user","content":[{"type":"input_image","file_id":"f"}]}]`:   "input[0].content[0].file_id unsupported_parameter",
	`"input":[{"role":"user","content":[{"type":"input_image","image_url":"a"}]}]`: "input[0].content[0].image_url invalid_value",
	`"input":[{"role":"assistant","content":[{"type":"input_image"}]}]`:            "input[0].content[0] invalid_value",
	`"previous_response_id":"resp_A"`:                                              "previous_response_id previous_response_not_found",
	`"previous_response_id":1`:                                                     "previous_response_id invalid_type",
	`"tools":[{"type":"file_search"}]`:                                             "tools[0].type invalid_value",
	`"tools":[{"type":"namespace","name":"a","tools":[{"type":"namespace"}]}]`:     "tools[0].tools[0].type invalid_value",
	`"tools":[{"type":"web_search"}],"tool_choice":{"type":"web_search"}`:          "tool_choice invalid_value",
	`"tool_choice":{"type":"function","name":"f"}`:                                 "tool_choice invalid_value",
	`"text":{"format":{"type":"yaml"}}`:                                            "text.format.type invalid_value",
	`"reasoning":{"effort":"huge"}`:                                                "reasoning.effort invalid_value",
	`"max_output_tokens":0`:                                                        "max_output_tokens invalid_value",
	`"metadata":{"a":1}`:                                                           "metadata.a invalid_type",
	`"background":true`:                                                            "background unsupported_parameter",
	`"conversation":"conv_1"`:                                                      "conversation unsupported_parameter",
	`"n":2`:                                                                        "n unsupported_parameter",
}

func TestBadInputNamesItsField(t *testing.T) {
	for fields, want := range faults {
		_, err := Parse([]byte(`{"input":"hi",`+fields+`}`), newHistory())
		if e, ok := errors.AsType[*request.Error](err); !ok || e.Status != 400 || e.Param+" "+e.Code != want {
			t.Errorf("%s: got %#v, want %s", fields, err, want)
		}
	}
}

func TestReferencesCannotMakeAConversationLargerThanABody(t *testing.T) {
	h := newHistory()
	reference := fmt.Sprintf(`{"id":%q}`, respond(t, h, `{"input":"hi"}`, answer(strings.Repeat("a", 1<<20))).Output[0].ID)
	parse(t, h, `{"input":[`+reference+`]}`)
	if _, err := Parse([]byte(`{"input":[`+strings.Repeat(reference+",", 8)+reference+`]}`), h); err == nil || !strings.Contains(err.Error(), "9 MiB of text") {
		t.Errorf("got %v", err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(agentsTurn)
	for fields := range faults {
		f.Add(`{"input":"hi",` + fields + `}`)
	}
	f.Fuzz(func(t *testing.T, body string) {
		h := newHistory()
		r, err := Parse([]byte(body), h)
		if err != nil {
			if e, ok := errors.AsType[*request.Error](err); !ok || e.Status != 400 {
				t.Fatalf("got %#v", err)
			}
			return
		}
		got := NewBuilder(r, "m", time.Now()).Finish(false, request.Usage{})
		if _, err := json.Marshal(got); err != nil || got.Store != r.settings.Store {
			t.Fatalf("stored: %v, error: %v", got.Store, err)
		}
		if h.Delete(got.ID); h.store.bytes != 0 {
			t.Fatalf("%d bytes are left", h.store.bytes)
		}
	})
}
