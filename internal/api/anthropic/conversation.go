package anthropic

import (
	"cmp"
	"slices"
	"strings"

	"github.com/weft/weft/internal/api/request"
	"github.com/weft/weft/internal/llm/prompt"
)

// conversation turns Anthropic's messages into weft's, where each result of a tool is a message.
type conversation struct {
	tools     *toolbox
	messages  []prompt.Message
	effort    string // the latest that was asked for
	continues bool
	fleeting  []int // the system messages that the user's next message clears
}

func (c *conversation) read(system, messages request.Field) {
	most := messages.Count(1, request.MaxMessages) + strings.Count(messages.Raw, `"tool_result"`)
	c.messages = make([]prompt.Message, 0, min(most, request.MaxMessages)+1)
	c.addSystem(joinParagraphs(c.readSystem(system), c.tools.absenceNote()))
	messages.Each(func(f request.Field) {
		o := f.Object()
		role, content := o.Get("role").Required(), o.Get("content")
		switch role.OneOf("user", "assistant", "system") {
		case "user":
			c.readUser(content.Required())
		case "assistant":
			c.add(content, readAssistant(content))
		case "system":
			c.effort = cmp.Or(readEffort(o.Get("output_config").Object()), c.effort)
			if at := len(c.messages); c.addSystem(c.readSystem(content)) && o.Get("clear_at").OneOf("next_user_message", "never") == "next_user_message" {
				c.fleeting = append(c.fleeting, at)
			}
		default:
			role.Want("user, assistant or system")
		}
	})
	c.messages = slices.DeleteFunc(c.messages, func(m prompt.Message) bool { return m.Role == cleared })
	c.readEnd(messages)
}

// cleared is the role of a message that is to be left out.
const cleared prompt.Role = ""

// readEnd has a last message of the assistant's continued, if it has anything to continue.
func (c *conversation) readEnd(messages request.Field) {
	last := len(c.messages) - 1
	if last >= 0 && c.messages[last].Role == prompt.Assistant {
		m := c.messages[last]
		if len(m.ToolCalls) > 0 {
			messages.Fail("ends with a tool_use block: add a user message with its tool_result")
		}
		if c.continues = m.Content != "" || m.Reasoning != ""; !c.continues {
			c.messages = c.messages[:last]
		}
	}
	if len(c.messages) == 0 {
		messages.Fail("has no content: add a user message")
	}
}

func (c *conversation) add(from request.Field, m prompt.Message) {
	if len(c.messages) >= request.MaxMessages {
		from.Fail("is past the limit of %d messages and results of tools: shorten the conversation", request.MaxMessages)
		return
	}
	c.messages = append(c.messages, m)
}

func (c *conversation) addSystem(text string) (added bool) {
	if text != "" {
		c.messages = append(c.messages, prompt.Message{Role: prompt.System, Content: text})
	}
	return text != ""
}

// billingPrefix starts a line that Claude Code puts first in its system prompt. It is for
// Anthropic's servers and not for the model, and has a hash that would defeat the prefix cache.
const billingPrefix = "x-anthropic-billing-header:"

func withoutBilling(text string) string {
	if strings.HasPrefix(text, billingPrefix) {
		_, text, _ = strings.Cut(text, "\n")
	}
	return text
}

func (c *conversation) readSystem(f request.Field) string {
	content := newContent(f)
	eachBlock(f, func(text string) { content.addText(withoutBilling(text)) }, func(kind request.Field, block request.Object) {
		switch kind.Str {
		case "tool_addition":
			content.addText(c.tools.add(block.Get("tool").Required().Object()))
		case "tool_removal":
			c.tools.remove(block.Get("tool").Required().Object().Get("name").Text())
		default:
			kind.Want("text, tool_addition or tool_removal")
		}
	})
	return content.String()
}

// readUser puts the results of tools first, since templates want them right after their calls.
func (c *conversation) readUser(f request.Field) {
	for _, at := range c.fleeting {
		c.messages[at].Role = cleared
	}
	c.fleeting = c.fleeting[:0]
	content := newContent(f)
	eachBlock(f, content.addText, func(kind request.Field, block request.Object) {
		if kind.Str == "tool_result" {
			c.add(block.Field, c.readResult(block))
			content.fromTool = true // Claude Code sends a PDF that a tool read beside the result
		} else {
			content.addMedia(kind, block)
		}
	})
	if text := content.String(); text != "" || len(content.Images) > 0 || !content.fromTool {
		c.add(f, prompt.Message{Role: prompt.User, Content: text, Images: content.Images})
	}
}

func (c *conversation) readResult(o request.Object) prompt.Message {
	f := o.Get("content")
	content := newContent(f)
	content.fromTool = true
	if o.Get("is_error").Flag() {
		content.addText("Error:") // no template has a field for it
	}
	eachBlock(f, content.addText, func(kind request.Field, block request.Object) {
		if kind.Str == "tool_reference" {
			content.addText(c.tools.load(block.Get("tool_name").Required().Text()))
		} else {
			content.addMedia(kind, block)
		}
	})
	return prompt.Message{Role: prompt.ToolResult, ToolCallID: o.Get("tool_use_id").Required().Text(), Content: content.String(), Images: content.Images}
}

func readAssistant(f request.Field) prompt.Message {
	m, texts, thoughts := prompt.Message{Role: prompt.Assistant}, newContent(f), newContent(f)
	eachBlock(f, texts.addText, func(kind request.Field, block request.Object) {
		switch kind.Str {
		case "thinking":
			thoughts.addText(block.Get("thinking").Text())
		case "compaction":
			texts.addText(block.Get("content").Text())
		case "tool_use":
			if m.ToolCalls = append(m.ToolCalls, readCall(block)); len(m.ToolCalls) > request.MaxTools {
				f.Fail("has more than %d tool_use blocks", request.MaxTools)
			}
		default:
			if !isAnthropicsOwn(kind.Str) {
				kind.Want("text, thinking or tool_use")
			}
		}
	})
	m.Content, m.Reasoning = texts.String(), thoughts.String()
	return m
}

// isAnthropicsOwn holds for what Anthropic's servers did or encrypted, in a conversation that began there.
func isAnthropicsOwn(kind string) bool {
	return strings.HasSuffix(kind, "_tool_result") ||
		slices.Contains([]string{"redacted_thinking", "server_tool_use", "mcp_tool_use", "mcp_tool_listing", "fallback"}, kind)
}

func readCall(o request.Object) prompt.ToolCall {
	call := prompt.ToolCall{ID: o.Get("id").Required().Text(), Name: o.Get("name").Required().ShortText(request.MaxNameBytes), Arguments: "{}"}
	if input := o.Get("input"); !input.IsEmpty() && input.Is(input.IsObject(), "an object") {
		call.Arguments = input.Raw
	}
	return call
}
