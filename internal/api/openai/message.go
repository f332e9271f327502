package openai

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/tidwall/gjson"

	"github.com/weft/weft/internal/api/request"
	"github.com/weft/weft/internal/llm/prompt"
)

var roles = map[string]prompt.Role{
	"system": prompt.System, "developer": prompt.System, "user": prompt.User, "assistant": prompt.Assistant,
	"tool": prompt.ToolResult, "function": prompt.ToolResult,
}

func readMessages(f request.Field) []prompt.Message {
	// A function_call and its result have no id, and templates pair them by one.
	var calls int
	var lastID string
	return request.List(f, 1, request.MaxMessages, func(f request.Field) prompt.Message {
		o := f.Object()
		m := readMessage(o)
		if call := o.Get("function_call"); m.Role == prompt.Assistant && len(m.ToolCalls) == 0 && call.Given() && !call.IsEmpty() {
			calls++
			lastID = "call_" + strconv.Itoa(calls)
			m.ToolCalls = []prompt.ToolCall{ReadToolCall(call)}
			m.ToolCalls[0].ID = lastID
		} else if m.Role == prompt.ToolResult {
			m.ToolCallID, lastID = cmp.Or(m.ToolCallID, lastID), ""
		}
		return m
	})
}

func readMessage(o request.Object) prompt.Message {
	o.Refuse(lackedInMessage)
	role, content := o.Get("role"), o.Get("content")
	m := prompt.Message{
		Role: roles[role.Required().OneOf("system", "developer", "user", "assistant", "tool", "function")],
		Name: o.Get("name").Text(),
	}
	switch m.Role {
	case prompt.Assistant:
		var thoughts string
		m.Content, thoughts, m.Images = readContent(content, true)
		m.Content = joinUnlike(m.Content, o.Get("refusal").Text())
		m.Reasoning = joinUnlike(o.Either("reasoning_content", "reasoning", "thinking").Text(), thoughts)
		m.ToolCalls = request.List(o.Get("tool_calls"), 0, request.MaxTools, ReadToolCall)
	case prompt.ToolResult:
		m.ToolCallID = o.Get("tool_call_id").Text()
		if m.Content = content.Raw; !isData(content) {
			m.Content, _, m.Images = readContent(content, false)
		}
	case prompt.System, prompt.User:
		// Null is plain enough, but no key at all means that the text is under another.
		if content.IsMissing() {
			content.Required()
		}
		m.Content, _, m.Images = readContent(content, false)
	default:
		role.ShortText(request.MaxNameBytes)
	}
	return m
}

// joinUnlike joins two texts, unless one is empty or repeats the other.
func joinUnlike(a, b string) string {
	if a == "" || b == "" || a == b {
		return cmp.Or(a, b)
	}
	return a + "\n" + b
}

// isData reports whether a tool's result is a JSON value of its own, and neither text nor parts.
func isData(f request.Field) bool {
	first := f.Result
	if f.IsArray() && !f.IsEmpty() {
		if first = f.Get("0"); first.Type == gjson.String {
			return false
		}
	}
	if kind := first.Get("type").Str; first.IsObject() {
		// Most parts keep their content under the name of their type.
		isPart := kind != "" && first.Get(gjson.Escape(kind)).Exists() || slices.Contains([]string{"input_text", "output_text", "image", "input_image"}, kind)
		return !isPart
	}
	return f.Given() && !f.IsText() && !f.IsEmpty()
}

// readContent takes a string, a part or an array of either. Only a role that
// thinks has its thinking kept apart from its text.
func readContent(f request.Field, thinks bool) (text, thinking string, images []prompt.Image) {
	if f.IsText() || f.IsEmpty() || !f.Is(f.Type == gjson.JSON, "a string or an array of parts") {
		return f.Str, "", nil
	}
	var texts, thoughts request.Content
	add := func(part request.Field) {
		switch text, kind := readPart(part); {
		case kind == hiddenPart:
		case kind == imagePart:
			texts.AddImage(f, func() []byte { return readImage(part.Object()) })
		case kind == thinkingPart && thinks:
			thoughts.AddText(text, len(f.Raw))
		default:
			texts.AddText(text, len(f.Raw))
		}
	}
	if f.IsArray() {
		f.Each(add)
	} else {
		add(f)
	}
	return texts.String(), thoughts.String(), texts.Images
}

type partKind int

const (
	textPart partKind = iota
	thinkingPart
	imagePart
	hiddenPart // encrypted reasoning, which only its maker can read
)

func readPart(f request.Field) (string, partKind) {
	if f.IsText() {
		return f.Str, textPart
	}
	part := f.Object()
	switch kind := part.Get("type"); kind.Text() {
	case "", "text", "input_text", "output_text":
		return part.Get("text").Required().Text(), textPart
	case "refusal":
		return part.Get("refusal").Required().Text(), textPart
	case "thinking", "reasoning":
		return readThinking(part.Either("thinking", "reasoning", "text")), thinkingPart
	case "image_url", "input_image", "image":
		return "", imagePart
	case "redacted_thinking":
	default:
		kind.Want("text, image_url or thinking: models here read nothing else, so send the part as text or leave it out")
	}
	return "", hiddenPart
}

// readThinking takes a string or, as Mistral writes it, an array of text parts.
func readThinking(f request.Field) string {
	if !f.IsArray() {
		return f.Text()
	}
	var texts request.Content
	f.Each(func(part request.Field) { texts.AddText(part.Object().Get("text").Required().Text(), len(f.Raw)) })
	return texts.String()
}

// ReadToolCall takes a call whose arguments are an object, or one in a string.
func ReadToolCall(f request.Field) prompt.ToolCall {
	o := f.Object()
	function, name := readFunction(o)
	call, arguments := prompt.ToolCall{ID: o.Get("id").Text(), Name: name}, function.Get("arguments")
	switch {
	case arguments.IsEmpty():
		call.Arguments = "{}"
	case arguments.IsObject():
		call.Arguments = arguments.Raw
	default:
		call.Arguments = arguments.Text()
	}
	return call
}

func readImage(part request.Object) []byte {
	url := part.Either("image_url", "image", "url")
	if url.IsObject() {
		url = url.Object().Get("url")
	}
	return url.DataURL()
}
