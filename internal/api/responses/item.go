package responses

import (
	"cmp"
	"encoding/base64"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/weft/weft/internal/llm/prompt"
)

type kind uint8

const (
	unseenItem kind = iota // one that the model is not shown
	systemItem
	userItem
	resultItem
	effortItem // changes the reasoning effort to its text
	// A run of the rest is one message of the assistant's.
	answerItem
	reasoningItem
	callItem
)

var roles = map[kind]prompt.Role{systemItem: prompt.System, userItem: prompt.User, resultItem: prompt.ToolResult}

// item is a step of a conversation, as far as the prompt depends on it.
type item struct {
	kind   kind
	text   string // of a call, its arguments
	callID string
	name   string // of the tool that is called, as the model knows it
	images []prompt.Image
	tools  []callable // that may be called from here on
}

// eachText visits every string of the item.
func (it *item) eachText(visit func(*string)) {
	visit(&it.text)
	visit(&it.callID)
	visit(&it.name)
	for i := range it.tools {
		c := &it.tools[i]
		for _, text := range [...]*string{&c.callType, &c.namespace, &c.name, &c.description, &c.parameters} {
			visit(text)
		}
	}
}

func (it *item) textBytes() (total int64) {
	it.eachText(func(text *string) { total += int64(len(*text)) })
	return total
}

func (it *item) imageBytes() (total int64) {
	for _, image := range it.images {
		total += int64(cap(image.File))
	}
	return total
}

// messagesOf makes a chat of a conversation.
func messagesOf(instructions string, items []item) []prompt.Message {
	messages := make([]prompt.Message, 0, len(items)+1)
	if instructions != "" {
		messages = append(messages, prompt.Message{Role: prompt.System, Content: instructions})
	}
	start := 0
	endRun := func(end int) {
		// Reasoning alone is left from a turn that was interrupted, and is no turn.
		if m, spoke := assistantMessage(items[start:end]); spoke {
			messages = append(messages, m)
		}
		start = end + 1
	}
	for i, it := range items {
		if role, ok := roles[it.kind]; ok {
			endRun(i)
			messages = append(messages, prompt.Message{Role: role, Content: it.text, Images: it.images, ToolCallID: it.callID})
		}
	}
	endRun(len(items))
	return messages
}

func assistantMessage(run []item) (m prompt.Message, spoke bool) {
	var answers, thoughts []string
	for i, it := range run {
		switch {
		case it.kind == callItem:
			m.ToolCalls = append(slices.Grow(m.ToolCalls, len(run)-i), prompt.ToolCall{ID: it.callID, Name: it.name, Arguments: cmp.Or(it.text, "{}")})
		case it.kind == answerItem && it.text != "":
			answers = append(answers, it.text)
		case it.kind == reasoningItem && it.text != "":
			thoughts = append(thoughts, it.text)
		}
		spoke = spoke || it.kind == callItem || it.kind == answerItem
	}
	m.Role, m.Content, m.Reasoning = prompt.Assistant, strings.Join(answers, "\n"), strings.Join(thoughts, "\n")
	return m, spoke
}

// packedPrefix marks weft's own encrypted_content, and its version. That is only encoded:
// the client is shown the reasoning anyway, and without a key it outlasts a restart.
const packedPrefix = "weft1:"

func packReasoning(text string) string {
	return packedPrefix + base64.StdEncoding.EncodeToString([]byte(text))
}

// unpackReasoning returns nothing for another server's content.
func unpackReasoning(content string) string {
	if encoded, ok := strings.CutPrefix(content, packedPrefix); ok {
		if text, err := base64.StdEncoding.DecodeString(encoded); err == nil && utf8.Valid(text) {
			return string(text)
		}
	}
	return ""
}
