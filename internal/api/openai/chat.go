package openai

import (
	"encoding/json"
	"strings"

	"github.com/weft/weft/internal/llm/chat"
)

const (
	maxMessages = 1 << 14
	maxParts    = 1 << 10
	maxTools    = 512
)

// ChatRequest is a request to /v1/chat/completions.
type ChatRequest struct {
	Generation
	Chat chat.Request
}

// ParseChat checks all that can be checked without the model. Its error is an *Error.
func ParseChat(body []byte) (ChatRequest, error) {
	return parse(body, func(o object) ChatRequest {
		r := ChatRequest{Generation: readGeneration(o), Chat: chat.Request{
			Messages:  list(o.get("messages").required(), 1, maxMessages, readMessage),
			Tools:     list(o.get("tools"), 0, maxTools, readTool),
			Schema:    readFormat(o.get("response_format").object()),
			Variables: readVariables(o.get("chat_template_kwargs").object()),
		}}
		r.Chat.ToolChoice = readToolChoice(o.get("tool_choice"))
		parallel := o.get("parallel_tool_calls")
		r.Chat.SingleCall = parallel.given() && !parallel.flag()
		r.LogProbs, r.TopLogProbs = o.get("logprobs").flag(), or(o.get("top_logprobs").integer(0, maxTopLogProbs), 0)
		if r.TopLogProbs > 0 && !r.LogProbs {
			o.get("top_logprobs").fail("needs logprobs to be true")
		}
		for _, u := range unsupported {
			if f := o.get(u.name); f.given() {
				f.unsupported(u.advice)
			}
		}
		return r
	})
}

// unsupported is the fields that would change the answer, and so cannot be ignored as others are.
var unsupported = []struct{ name, advice string }{
	{"functions", "use tools"},
	{"function_call", "use tool_choice"},
	{"audio", "models here write only text"},
	{"grammar", "use response_format"},
	{"json_schema", "use response_format"},
}

var roles = map[string]chat.Role{
	"system": chat.System, "developer": chat.System, "user": chat.User, "assistant": chat.Assistant, "tool": chat.ToolResult,
}

func readMessage(f field) chat.Message {
	o := f.object()
	m := chat.Message{
		Role:      roles[o.get("role").required().oneOf("system", "developer", "user", "assistant", "tool")],
		Content:   readContent(o.get("content")),
		Name:      o.get("name").text(),
		Reasoning: o.either("reasoning_content", "reasoning").text(),
	}
	if m.Role == chat.Assistant {
		m.ToolCalls = list(o.get("tool_calls"), 0, maxTools, readToolCall)
	} else {
		o.get("content").required()
	}
	if m.Role == chat.ToolResult {
		m.ToolCallID = o.get("tool_call_id").text()
	}
	return m
}

func readContent(f field) string {
	if f.isText() || !f.is(f.IsArray(), "a string or an array of parts") {
		return f.Str
	}
	return strings.Join(list(f, 0, maxParts, func(f field) string {
		part := f.object()
		kind := part.get("type").required()
		if kind.text() != "text" && kind.Str != "refusal" {
			kind.want("text: models here read nothing else")
		}
		return part.get(kind.Str).required().text()
	}), "\n")
}

// readFunction opens the wrapper that tools, calls and choices all have.
func readFunction(o object) (function object, name string) {
	o.get("type").oneOf("function")
	function = o.get("function").required().object()
	return function, function.get("name").required().shortText(maxNameBytes)
}

func readToolCall(f field) chat.ToolCall {
	o := f.object()
	function, name := readFunction(o)
	call, arguments := chat.ToolCall{ID: o.get("id").text(), Name: name}, function.get("arguments")
	if call.Arguments = arguments.Raw; !arguments.IsObject() {
		call.Arguments = arguments.text()
	}
	return call
}

func readTool(f field) chat.Tool {
	function, name := readFunction(f.object())
	return chat.Tool{
		Name: name, Description: function.get("description").text(),
		Parameters: function.get("parameters").rawObject(), Strict: function.get("strict").flag(),
	}
}

func readToolChoice(f field) chat.ToolChoice {
	if f.IsObject() {
		_, name := readFunction(f.object())
		return chat.ToolChoice{Mode: chat.ToolsRequired, Name: name}
	}
	switch f.oneOf("auto", "none", "required") {
	case "none":
		return chat.ToolChoice{Mode: chat.ToolsNone}
	case "required":
		return chat.ToolChoice{Mode: chat.ToolsRequired}
	}
	return chat.ToolChoice{}
}

// readFormat returns the schema that the answer must fit, or nil.
func readFormat(o object) json.RawMessage {
	if !o.given() {
		return nil
	}
	switch o.get("type").required().oneOf("text", "json_object", "json_schema") {
	case "text":
		return nil
	case "json_schema":
		o = o.get("json_schema").required().object()
	}
	// As in llama-server, a json_object may have a schema too.
	if schema := o.get("schema").rawObject(); schema != nil {
		return schema
	}
	return json.RawMessage(chat.AnyObject)
}

func readVariables(o object) map[string]json.RawMessage {
	variables := map[string]json.RawMessage{}
	for name, value := range o.members {
		variables[name] = json.RawMessage(value.Raw)
	}
	return variables
}
