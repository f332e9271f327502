package ollama

import (
	"slices"
	"strconv"

	"github.com/weft/weft/internal/api/openai"
	"github.com/weft/weft/internal/api/request"
	"github.com/weft/weft/internal/llm/prompt"
)

// readMessages also reports whether the last is the start of the answer, as an assistant's text is to ollama.
func readMessages(f request.Field) (messages []prompt.Message, unfinished bool) {
	var calls pairing
	imagesLeft := prompt.MaxImages
	messages = request.List(f, 0, request.MaxMessages, func(f request.Field) prompt.Message {
		o := f.Object()
		m := prompt.Message{
			Role:    prompt.Role(o.Get("role").Required().OneOf("system", "user", "assistant", "tool")),
			Content: o.Get("content").Text(), Images: readImages(o.Get("images"), imagesLeft),
		}
		imagesLeft -= len(m.Images)
		switch m.Role {
		case prompt.Assistant:
			m.Reasoning, m.ToolCalls = o.Get("thinking").Text(), request.List(o.Get("tool_calls"), 0, request.MaxTools, openai.ReadToolCall)
			calls.open(m.ToolCalls)
		case prompt.ToolResult:
			m.Name = o.Either("tool_name", "name").Text()
			m.ToolCallID = calls.answer(o.Get("tool_call_id").Text(), m.Name)
		case prompt.System, prompt.User:
		default:
			o.Get("role").Want("one of system, user, assistant, tool")
		}
		return m
	})
	if len(messages) < 2 {
		return messages, false
	}
	last := messages[len(messages)-1]
	if last.Role != prompt.Assistant || len(last.ToolCalls) > 0 {
		return messages, false
	}
	if last.Content == "" && last.Reasoning == "" { // the place that an app has made for the answer
		return messages[:len(messages)-1], false
	}
	return messages, true
}

// readImages takes at most room of them. They stand before their message's text.
func readImages(f request.Field, room int) []prompt.Image {
	if f.Count(0, request.MaxMessages) > room {
		f.Fail("brings the request to more than %d images: leave some out", prompt.MaxImages)
		return nil
	}
	return request.List(f, 0, room, func(f request.Field) prompt.Image { return prompt.Image{File: f.Base64()} })
}

// pairing gives calls and their results the ids that templates match them by. Most of ollama's clients send none.
type pairing struct {
	made    int
	waiting []prompt.ToolCall
}

func (p *pairing) open(calls []prompt.ToolCall) {
	for i := range calls {
		if calls[i].ID == "" {
			p.made++
			calls[i].ID = "call_" + strconv.Itoa(p.made)
		}
	}
	p.waiting = append(p.waiting[:0], calls...)
}

// answer returns the id of a result's call: the one with its id, or else the first of its tool, or else the first.
func (p *pairing) answer(id, tool string) string {
	if len(p.waiting) == 0 {
		return id
	}
	at := slices.IndexFunc(p.waiting, func(c prompt.ToolCall) bool { return c.ID == id })
	if at < 0 {
		at = max(slices.IndexFunc(p.waiting, func(c prompt.ToolCall) bool { return c.Name == tool }), 0)
	}
	id = p.waiting[at].ID
	p.waiting = slices.Delete(p.waiting, at, at+1)
	return id
}
