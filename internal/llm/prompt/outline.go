package prompt

import (
	"encoding/json"
	"regexp"
	"strconv"
	"strings"
)

// outline is a chat with a numbered mark in place of each text. Templates trim
// and escape texts, so it takes marks to see which ones a template shows. An
// outline is also quick to render, however long the texts are.
type outline struct {
	messages []Message
	tools    []Tool
	marks    []mark
}

type mark struct {
	kind    markKind
	message int
}

type markKind uint8

const (
	textMark markKind = iota
	// A later system message must stay in its place. At the top it would change the start of the prompt.
	laterSystemMark
	// A template may drop reasoning, whether in its own field or at the start of the content.
	reasoningMark
	thoughtMark
	toolMark
)

var markPattern = regexp.MustCompile(`mark(\d+)x`)

func newOutline(messages []Message, tools []Tool) *outline {
	o, begun := &outline{messages: make([]Message, len(messages))}, false
	for i, m := range messages {
		kind := textMark
		if begun = begun || m.Role != System; begun && m.Role == System {
			kind = laterSystemMark
		}
		opening, thought, closing := m.splitThought()
		text := m.Content[len(opening)+len(thought)+len(closing):]
		short := Message{
			Role: m.Role, Name: m.Name, ToolCallID: m.ToolCallID, Reasoning: o.mark(reasoningMark, i, m.Reasoning),
			Content: opening + o.mark(thoughtMark, i, thought) + closing + o.mark(kind, i, text),
		}
		for _, call := range m.ToolCalls {
			short.ToolCalls = append(short.ToolCalls, ToolCall{call.ID, o.mark(textMark, i, call.Name), o.markArguments(i, call.Arguments)})
		}
		o.messages[i] = short
	}
	if len(tools) > 0 {
		o.tools = []Tool{{Name: tools[0].Name, Description: o.mark(toolMark, 0, "tool"), Parameters: json.RawMessage(emptyObjectSchema)}}
	}
	return o
}

// mark returns what stands for a text. A blank text stays blank, since templates test for that.
func (o *outline) mark(kind markKind, message int, text string) string {
	if isBlank(text) {
		return strings.Repeat(" ", min(len(text), 1))
	}
	o.marks = append(o.marks, mark{kind, message})
	return "mark" + strconv.Itoa(len(o.marks)-1) + "x"
}

// markArguments keeps whether the arguments are an object, other JSON, or not JSON.
func (o *outline) markArguments(message int, arguments string) string {
	arguments = strings.TrimSpace(arguments)
	switch {
	case arguments == "", arguments == "{}":
		return arguments
	case !json.Valid([]byte(arguments)):
		return o.mark(textMark, message, arguments)
	case arguments[0] == '{':
		return `{"a": "` + o.mark(textMark, message, arguments) + `"}`
	}
	return `["` + o.mark(textMark, message, arguments) + `"]`
}

// find returns where each mark first ends in a rendering, or 0 if it is not there.
func (o *outline) find(text string) []int {
	ends := make([]int, len(o.marks))
	for _, at := range markPattern.FindAllStringSubmatchIndex(text, -1) {
		if i, err := strconv.Atoi(text[at[2]:at[3]]); err == nil && i < len(ends) && ends[i] == 0 {
			ends[i] = at[1]
		}
	}
	return ends
}

// isWholeIn reports whether a rendering has every text that it must have.
func (o *outline) isWholeIn(text string) bool {
	previous := 0 // where the latest text ends that is not a system message's
	for i, end := range o.find(text) {
		switch m := o.marks[i]; {
		case m.kind == reasoningMark || m.kind == thoughtMark:
		case end == 0, m.kind == laterSystemMark && end < previous:
			return false
		case o.messages[m.message].Role != System:
			previous = end
		}
	}
	return true
}
