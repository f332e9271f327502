package openai

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/weft/weft/internal/llm/prompt"
)

const maxMessages = 1 << 14

var roles = map[string]prompt.Role{
	"system": prompt.System, "developer": prompt.System, "user": prompt.User, "assistant": prompt.Assistant,
	"tool": prompt.ToolResult, "function": prompt.ToolResult,
}

func readMessages(f field) []prompt.Message {
	// A function_call and its result have no id, and templates pair them by one.
	var calls int
	var lastID string
	return list(f, 1, maxMessages, func(f field) prompt.Message {
		o := f.object()
		m := readMessage(o)
		if call := o.get("function_call"); m.Role == prompt.Assistant && len(m.ToolCalls) == 0 && call.given() && !call.isEmpty() {
			calls++
			lastID = "call_" + strconv.Itoa(calls)
			m.ToolCalls = []prompt.ToolCall{readToolCall(call)}
			m.ToolCalls[0].ID = lastID
		} else if m.Role == prompt.ToolResult {
			m.ToolCallID, lastID = cmp.Or(m.ToolCallID, lastID), ""
		}
		return m
	})
}

func readMessage(o object) prompt.Message {
	o.refuse(lackedInMessage)
	role, content := o.get("role"), o.get("content")
	m := prompt.Message{
		Role: roles[role.required().oneOf("system", "developer", "user", "assistant", "tool", "function")],
		Name: o.get("name").text(),
	}
	switch m.Role {
	case prompt.Assistant:
		var thoughts string
		m.Content, thoughts, m.Images = readContent(content, true)
		m.Content = joinUnlike(m.Content, o.get("refusal").text())
		m.Reasoning = joinUnlike(o.either("reasoning_content", "reasoning", "thinking").text(), thoughts)
		m.ToolCalls = list(o.get("tool_calls"), 0, maxTools, readToolCall)
	case prompt.ToolResult:
		m.ToolCallID = o.get("tool_call_id").text()
		if m.Content = content.Raw; !content.isData() {
			m.Content, _, m.Images = readContent(content, false)
		}
	case prompt.System, prompt.User:
		// Null is plain enough, but no key at all means that the text is under another.
		if content.missing != "" {
			content.required()
		}
		m.Content, _, m.Images = readContent(content, false)
	default:
		role.shortText(maxNameBytes)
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
func (f field) isData() bool {
	first := f.Result
	if f.IsArray() && !f.isEmpty() {
		if first = f.Get("0"); first.Type == gjson.String {
			return false
		}
	}
	if kind := first.Get("type").Str; first.IsObject() {
		// Most parts keep their content under the name of their type.
		isPart := kind != "" && first.Get(gjson.Escape(kind)).Exists() || slices.Contains([]string{"input_text", "output_text", "image", "input_image"}, kind)
		return !isPart
	}
	return f.given() && !f.isText() && !f.isEmpty()
}

// lines joins the texts of parts. It copies nothing until there are two.
type lines struct {
	first   string
	all     strings.Builder
	count   int
	atImage bool // an image came last, and parts the texts itself
}

// add takes the size of the content that the text is in, which bounds the result.
func (l *lines) add(text string, room int) {
	afterImage := l.atImage
	l.atImage = false
	switch l.count++; l.count {
	case 1:
		l.first = text
		return
	case 2:
		l.all.Grow(room)
		l.all.WriteString(l.first)
	}
	if !afterImage {
		l.all.WriteByte('\n')
	}
	l.all.WriteString(text)
}

func (l *lines) String() string { return cmp.Or(l.all.String(), l.first) }

// readContent takes a string, a part or an array of either. Only a role that
// thinks has its thinking kept apart from its text.
func readContent(f field, thinks bool) (text, thinking string, images []prompt.Image) {
	if f.isText() || f.isEmpty() || !f.is(f.Type == gjson.JSON, "a string or an array of parts") {
		return f.Str, "", nil
	}
	var texts, thoughts lines
	add := func(part field) {
		switch text, kind := readPart(part); {
		case kind == hiddenPart:
		case kind == imagePart && len(images) == prompt.MaxImages:
			f.fail("has more than %d images", prompt.MaxImages)
		case kind == imagePart:
			images, texts.atImage = append(images, prompt.Image{At: len(texts.String()), File: readImage(part.object())}), true
		case kind == thinkingPart && thinks:
			thoughts.add(text, len(f.Raw))
		default:
			texts.add(text, len(f.Raw))
		}
	}
	if f.IsArray() {
		f.each(add)
	} else {
		add(f)
	}
	return texts.String(), thoughts.String(), images
}

type partKind int

const (
	textPart partKind = iota
	thinkingPart
	imagePart
	hiddenPart // encrypted reasoning, which only its maker can read
)

func readPart(f field) (string, partKind) {
	if f.isText() {
		return f.Str, textPart
	}
	part := f.object()
	switch kind := part.get("type"); kind.text() {
	case "", "text", "input_text", "output_text":
		return part.get("text").required().text(), textPart
	case "refusal":
		return part.get("refusal").required().text(), textPart
	case "thinking", "reasoning":
		return readThinking(part.either("thinking", "reasoning", "text")), thinkingPart
	case "image_url", "input_image", "image":
		return "", imagePart
	case "redacted_thinking":
	default:
		kind.want("text, image_url or thinking: models here read nothing else, so send the part as text or leave it out")
	}
	return "", hiddenPart
}

// readThinking takes a string or, as Mistral writes it, an array of text parts.
func readThinking(f field) string {
	if !f.IsArray() {
		return f.text()
	}
	var texts lines
	f.each(func(part field) { texts.add(part.object().get("text").required().text(), len(f.Raw)) })
	return texts.String()
}

func readToolCall(f field) prompt.ToolCall {
	o := f.object()
	function, name := readFunction(o)
	call, arguments := prompt.ToolCall{ID: o.get("id").text(), Name: name}, function.get("arguments")
	switch {
	case arguments.isEmpty():
		call.Arguments = "{}"
	case arguments.IsObject():
		call.Arguments = arguments.Raw
	default:
		call.Arguments = arguments.text()
	}
	return call
}
