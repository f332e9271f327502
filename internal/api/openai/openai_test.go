package openai

import (
	"encoding/json"
	"errors"
	"net/http"
	"reflect"
	"strings"
	"testing"

	"github.com/weft/weft/internal/api/request"
	"github.com/weft/weft/internal/llm/prompt"
	"github.com/weft/weft/internal/llm/runner"
)

const fullChat = "\ufeff" + `{"model":"m","stream":true,"stream_options":{"include_usage":true},"n":2.0,"max_tokens":9,"max_completion_tokens":7,
"stop":"x","seed":18446744073709551615,"temperature":null,"top_k":5,"repeat_last_n":256,"logit_bias":{"3":-100},"logprobs":true,"top_logprobs":2,"user":"ignored",
"messages":[{"role":"developer","content":"s"},{"role":"user","content":[{"type":"text","text":"a"},{"type":"text","text":"b"}]},
{"role":"assistant","content":null,"reasoning_content":"r","tool_calls":[{"id":"1","type":"function","function":{"name":"f","arguments":"{}"}}]},
{"role":"tool","tool_call_id":"1","content":"t"}],
"tools":[{"type":"function","function":{"name":"f","description":"d","strict":true,"parameters":{"b":1,"a":2}}}],
"tool_choice":{"type":"function","function":{"name":"f"}},"parallel_tool_calls":false,
"response_format":{"type":"json_object"},"chat_template_kwargs":{"enable_thinking":false}}`

func TestAChatRequestIsReadWhole(t *testing.T) {
	want := request.Chat{
		Generation: request.Generation{
			Model: "m", Stream: true, IncludeUsage: true, Choices: 2, MaxTokens: 7, Stop: []string{"x"}, LogProbs: true, TopLogProbs: 2,
			Sampling: runner.Sampling{Seed: new(uint64(1<<64 - 1)), TopK: new(5), RepeatWindow: new(256), Biases: map[int32]float32{3: -100}},
		},
		Chat: prompt.Request{
			Messages: []prompt.Message{
				{Role: prompt.System, Content: "s"}, {Role: prompt.User, Content: "a\nb"},
				{Role: prompt.Assistant, Reasoning: "r", ToolCalls: []prompt.ToolCall{{ID: "1", Name: "f", Arguments: "{}"}}},
				{Role: prompt.ToolResult, ToolCallID: "1", Content: "t"},
			},
			Tools:      []prompt.Tool{{Name: "f", Description: "d", Strict: true, Parameters: json.RawMessage(`{"b":1,"a":2}`)}},
			ToolChoice: prompt.ToolChoice{Mode: prompt.ToolsRequired, Name: "f"}, SingleCall: true,
			Schema: json.RawMessage(prompt.AnyObject), Variables: map[string]json.RawMessage{"enable_thinking": json.RawMessage("false")},
		},
	}
	if got, err := ParseChat([]byte(fullChat)); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v\nwant %+v", got, err, want)
	}
}

var parsers = map[string]func([]byte) error{
	`"messages":[{"role":"user","content":"hi"}]`: func(b []byte) error { _, err := ParseChat(b); return err },
	`"prompt":"hi"`: func(b []byte) error { _, err := ParseText(b); return err },
	`"input":"hi"`:  func(b []byte) error { _, err := ParseEmbedding(b); return err },
}

// wantFault adds a field to the least request that has the field base, or replaces that field.
func wantFault(t *testing.T, base, field, param string) {
	t.Helper()
	for least, parse := range parsers {
		if !strings.HasPrefix(least, `"`+base) {
			continue
		}
		err := parse([]byte("{" + least + "," + field + "}"))
		if e, ok := errors.AsType[*request.Error](err); !ok || e.Status != http.StatusBadRequest || e.Param != param || !strings.HasPrefix(e.Message, param+" ") || len(e.Message) > 300 {
			t.Errorf("%.100s: got %.400v, want a short 400 about %s", field, err, param)
		}
		return
	}
	t.Fatalf("no request has %s", base)
}

func TestNumbersOutOfRangeOrMistypedAreNamed(t *testing.T) {
	shared := "n max_tokens max_completion_tokens temperature top_p min_p top_k repeat_penalty repetition_penalty frequency_penalty presence_penalty "
	for base, names := range map[string]string{"messages": shared + "top_logprobs", "prompt": shared + "logprobs best_of", "input": "dimensions"} {
		for name := range strings.FieldsSeq(names) {
			for _, value := range []string{"-300", "1e9", "1e999", "99999999999999999999", `"one"`, `"-300"`, "true", "[1]", "{}"} {
				isLimit := strings.HasPrefix(name, "max_") || name == "top_k"
				if isHuge := strings.Contains(value, "9"); isLimit && isHuge || name == "logprobs" && value == "true" {
					continue
				}
				wantFault(t, base, `"`+name+`":`+value, name)
			}
		}
	}
}

func TestEveryOtherFaultIsNamedByItsPath(t *testing.T) {
	for _, c := range [][3]string{
		{"messages", `"model":1`, "model"},
		{"messages", `"model":"` + strings.Repeat("m", 5000) + `"`, "model"},
		{"messages", `"n":1.5`, "n"},
		{"messages", `"max_tokens":0`, "max_tokens"},
		{"messages", `"seed":1e30`, "seed"},
		{"messages", `"seed":"one"`, "seed"},
		{"messages", `"stream":"yes"`, "stream"},
		{"messages", `"stream_options":{"include_usage":2}`, "stream_options.include_usage"},
		{"messages", `"stop":7`, "stop"},
		{"messages", `"stop":["a",7]`, "stop[1]"},
		{"messages", `"stop":[` + strings.Repeat(`"a",`, request.MaxStops) + `"a"]`, "stop"},
		{"messages", `"logit_bias":{"-1":1}`, "logit_bias"},
		{"messages", `"logit_bias":{"1":true}`, "logit_bias.1"},
		{"messages", `"top_logprobs":2`, "top_logprobs"},
		{"messages", `"messages":null`, "messages"},
		{"messages", `"messages":[]`, "messages"},
		{"messages", `"messages":"` + strings.Repeat("é", 5000) + `"`, "messages"},
		{"messages", `"messages":[null]`, "messages[0]"},
		{"messages", `"messages":[{"role":"king","content":""}]`, "messages[0].role"},
		{"messages", `"messages":[{"role":"user"}]`, "messages[0].content"},
		{"messages", `"messages":[{"role":"user","content":[{"type":"input_audio"}]}]`, "messages[0].content[0].type"},
		{"messages", `"messages":[{"role":"assistant","tool_calls":[{"function":{}}]}]`, "messages[0].tool_calls[0].function.name"},
		{"messages", `"tools":[{"type":"function","function":{"name":"f","parameters":[1]}}]`, "tools[0].function.parameters"},
		{"messages", `"tool_choice":"always"`, "tool_choice"},
		{"messages", `"parallel_tool_calls":"no"`, "parallel_tool_calls"},
		{"messages", `"response_format":{"type":"json_schema"}`, "response_format.json_schema"},
		{"messages", `"chat_template_kwargs":[1]`, "chat_template_kwargs"},
		{"messages", `"messages":[ {"role":"user","content":"a"} , {"role":"","content":"b"} ]`, "messages[1].role"},
		{"messages", `"messages":[{"role":"tool","content":[{"type":"image_url","image_url":{}}]}]`, "messages[0].content[0].image_url.url"},
		{"messages", `"messages":[{"role":"user","content":["a",{"type":"text"}]}]`, "messages[0].content[1].text"},
		{"messages", `"logit_bias":[[1,2],[3]]`, "logit_bias[1]"},
		{"messages", `"logit_bias":[["word",2]]`, "logit_bias"},
		{"messages", `"tools":[{"type":"custom","custom":{"name":"f"}}]`, "tools[0].type"},
		{"messages", `"tool_choice":{"type":"allowed_tools","allowed_tools":{"tools":[{"name":"f"}]}}`, "tool_choice.allowed_tools.tools[0]"},
		{"messages", `"json_schema":{"type":"array"},"guided_json":{"type":"string"}`, "guided_json"},
		{"messages", `"reasoning_effort":"lots"`, "reasoning_effort"},
		{"prompt", `"prompt":[1,-1]`, "prompt[1]"},
		{"prompt", `"prompt":[[1],[]]`, "prompt[1]"},
		{"prompt", `"prompt":["a","b"],"n":33`, "n"},
		{"prompt", `"suffix":"a","add_special_tokens":false`, "suffix"},
		{"prompt", `"echo":true,"logprobs":1`, "echo"},
		{"input", `"input":[]`, "input"},
		{"input", `"input":["a",{}]`, "input[1]"},
		{"input", `"encoding_format":"hex"`, "encoding_format"},
	} {
		wantFault(t, c[0], c[1], c[2])
	}
}

func TestWhatIsNoJSONObjectIsRefused(t *testing.T) {
	for _, body := range []string{"", " ", "null", "[]", `{"a":1} x`, "{\"prompt\":\"\xff\"}", `{"a":` + strings.Repeat("[", 1<<20)} {
		_, err := ParseText([]byte(body))
		if e, ok := errors.AsType[*request.Error](err); !ok || e.Code != "invalid_json" {
			t.Errorf("%.20q: got %v", body, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(fullChat))
	f.Add([]byte(`{"prompt":[[1,2],"a"],"input":[1],"logprobs":1,"echo":false,"dimensions":3,"stop":["a",""],"seed":-5}`))
	for _, c := range plainChats {
		f.Add([]byte(chatWith(c[0])))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		for _, parse := range parsers {
			err := parse(body)
			if e, ok := errors.AsType[*request.Error](err); err != nil && (!ok || e.Status != http.StatusBadRequest || len(e.Message) > 1024) {
				t.Fatalf("want a short 400, got %#v", err)
			}
		}
		r, err := ParseChat(body)
		if err != nil {
			return
		}
		if len(r.Chat.Messages) == 0 || r.Choices < 1 || r.Choices > request.MaxChoices || r.MaxTokens < 0 || r.Chat.Schema != nil && !json.Valid(r.Chat.Schema) {
			t.Fatalf("accepted %+v", r)
		}
	})
}
