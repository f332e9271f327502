package prompt

import (
	"crypto/rand"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"

	"github.com/weft/weft/internal/llm/reply"
)

// carryMark stands round a turn's text while the name of its first call carries it through
// a template that would write it after the calls.
var carryMark = rand.Text()

func (t turn) carryingText() turn {
	if len(t.ToolCalls) > 0 && !isBlank(t.Content[t.thought:]) {
		t.ToolCalls = slices.Clone(t.ToolCalls)
		t.ToolCalls[0].Name, t.Content = carryMark+t.Content[t.thought:]+carryMark+t.ToolCalls[0].Name, t.Content[:t.thought]
	}
	return t
}

// placeCarriedText puts each carried text before its calls, where the model wrote it, and drops it from any other mention of the name.
func (r run) placeCarriedText(text string) string {
	opening, _, _ := strings.Cut(r.Habits.Calls.Write([]reply.Written{{Name: carryMark}}), carryMark)
	pieces := strings.Split(text, r.masks.text(carryMark))
	for i := 1; i < len(pieces); i += 2 {
		// Within quotes the template may have escaped the text. Without it, the text gets a turn of its own.
		if before, isCall := strings.CutSuffix(pieces[i-1], opening); isCall && opening != "" && !strings.HasSuffix(opening, `"`) {
			pieces[i-1], pieces[i] = before, pieces[i]+opening
		} else {
			pieces[i] = ""
		}
	}
	return strings.Join(pieces, "")
}

// messages are the turns as the template reads them.
func (r run) messages(turns []turn) (messages []jinja.Value) {
	for len(turns) > 0 {
		t, end := turns[0], 1
		if r.Habits.TextAfterCalls {
			t = t.carryingText()
		}
		for r.Habits.ResultsInCalls && len(t.ToolCalls) > 0 && end < len(turns) && turns[end].Role == ToolResult {
			end++
		}
		if end == 1 {
			messages, turns = append(messages, r.message(t)), turns[1:]
			continue
		}
		responses := r.responses(t.ToolCalls, turns[1:end])
		// The answer that follows the results is part of the same turn.
		if turns = turns[end:]; len(turns) > 0 && turns[0].Role == Assistant && len(turns[0].ToolCalls) == 0 {
			t.Content, turns = joinText(t.Content, "\n\n", turns[0].Content), turns[1:]
		}
		messages = append(messages, with(r.message(t), "tool_responses", responses))
	}
	return messages
}

func (r run) responses(calls []ToolCall, results []turn) jinja.Value {
	var responses []jinja.Value
	for i, own := range resultsByCall(calls, results) {
		for _, result := range own {
			responses = append(responses, with(dict("name", r.masks.text(calls[i].Name)), "response", jinja.NewString(r.masks.text(result.Content))))
		}
	}
	return jinja.NewList(responses)
}

func (r run) message(t turn) jinja.Value {
	mask := r.masks.text
	d, reasoning := dict("role", string(t.Role), "name", mask(t.Name), "tool_call_id", mask(t.ToolCallID)), mask(t.Reasoning)
	content, fields := r.content(t), []string{"reasoning_content"}
	switch field := r.Habits.Reasoning; {
	case field == inAllFields:
		fields = append(fields, "reasoning", "thinking", "thought", "tool_plan")
	case field == inParts && reasoning != "":
		content = jinja.NewList(append([]jinja.Value{dict("type", "thinking", "thinking", reasoning)}, parts(content, "text")...))
	case field == inBlocks && t.Role == Assistant:
		blocks := append(parts(jinja.NewString(reasoning), "thoughts"), parts(content, "response")...)
		content = with(dict(), "blocks", jinja.NewList(blocks))
	}
	for _, field := range fields {
		if reasoning != "" {
			with(d, field, jinja.NewString(reasoning))
		}
	}
	var calls []jinja.Value
	for _, call := range t.ToolCalls {
		calls = append(calls, with(dict("id", mask(call.ID), "type", "function"), "function", with(dict("name", mask(call.Name)), "arguments", r.arguments(call))))
	}
	if calls != nil && r.Habits.WriteCalls && content.IsString() {
		content = jinja.NewString(content.AsString() + writeCalls(r.Habits.Calls, t.ToolCalls, mask))
	} else if calls != nil {
		with(d, "tool_calls", jinja.NewList(calls))
	}
	return with(d, "content", content)
}

// parts returns content as a list of parts, of which a string is one of the given type.
func parts(content jinja.Value, kind string) (list []jinja.Value) {
	if content.IsList() {
		for i := range content.AsList().Len() {
			list = append(list, content.AsList().Get(i))
		}
	} else if text := content.AsString(); text != "" {
		list = append(list, dict("type", kind, "text", text))
	}
	return list
}

var singleQuoter = strings.NewReplacer(`\`, `\\`, `'`, `\'`)

// arguments are a call's, as the template needs them.
func (r run) arguments(call ToolCall) jinja.Value {
	arguments := call.arguments(r.masks.text)
	if r.Habits.ArgumentsAsText && !arguments.IsString() {
		return jinja.NewString(toJSON(arguments))
	}
	if r.Habits.EscapeStrings && arguments.IsDict() {
		for key, value := range arguments.AsDict().Data {
			if value.IsString() {
				with(arguments, key, jinja.NewString(singleQuoter.Replace(value.AsString())))
			}
		}
	}
	return arguments
}

// arguments are an object, or a string if they are not JSON.
func (call ToolCall) arguments(mask mask) jinja.Value {
	if strings.TrimSpace(call.Arguments) == "" {
		return jinja.NewDict()
	}
	arguments, err := fromJSON(call.Arguments, mask)
	if err != nil {
		return jinja.NewString(mask(call.Arguments))
	}
	return arguments
}
