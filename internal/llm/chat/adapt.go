package chat

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"

	"github.com/weft/weft/internal/llm/reply"
)

// abilities are what a template has a place for.
type abilities struct {
	system bool
	tools  bool         // in a syntax that weft knows
	syntax reply.Syntax // Hermes if it has none of its own
}

// asWritten leaves everything to the template.
var asWritten = abilities{system: true, tools: true}

// probe learns a template's abilities from what it makes of two made-up chats.
func (t *Template) probe(ctx context.Context) (abilities, error) {
	if known := t.abilities.Load(); known != nil {
		return *known, nil
	}
	const mark, name, id = "probe-mark", "probe", "probe1234"
	question := Message{Role: User, Content: "?"}
	var texts [2]string
	for i, r := range []Request{
		{Messages: []Message{{Role: System, Content: mark}, question}},
		{
			Messages: []Message{
				question,
				{Role: Assistant, ToolCalls: []ToolCall{{id, name, "{}"}}},
				{Role: ToolResult, ToolCallID: id, Content: "!"},
			},
			Tools: []Tool{{Name: name, Description: mark, Parameters: json.RawMessage(`{"type": "object", "properties": {}}`)}},
		},
	} {
		var err error
		texts[i], err = t.RenderRequest(ctx, r)
		if _, refused := errors.AsType[*RequestError](err); err != nil && !refused {
			return abilities{}, err
		}
	}
	can := abilities{system: strings.Contains(texts[0], mark), syntax: reply.Hermes}
	for syntax, call := range map[reply.Syntax]string{
		reply.Hermes:      reply.HermesOpen + `\s*` + regexp.QuoteMeta(reply.Hermes.Header(name)),
		reply.Llama:       regexp.QuoteMeta(reply.Llama.Header(name)) + `\{\}\}`,
		reply.MistralList: `\[TOOL_CALLS\]\s*\[` + regexp.QuoteMeta(reply.MistralList.Header(name)),
		reply.MistralArgs: `\[TOOL_CALLS\]` + name + `(\[CALL_ID\]` + id + `)?\[ARGS\]`,
	} {
		if strings.Contains(texts[1], mark) && regexp.MustCompile(call).MatchString(texts[1]) {
			can.tools, can.syntax = true, syntax
		}
	}
	t.abilities.Store(&can)
	return can, nil
}

const toolsPreamble = `You can call functions. Each line between <tools> and </tools> describes one:`

const toolsInstructions = `To call a function, write its name and its arguments as JSON in this form, and then stop:
<tool_call>
{"name": "the function's name", "arguments": {"a parameter's name": "its value"}}
</tool_call>
The result will come back between <tool_response> and </tool_response>. If no function helps, just answer.`

// toolsAsText writes tools, calls and results into plain messages, in the Hermes style.
func toolsAsText(messages []Message, tools []jinja.Value) (plain []Message) {
	for i, m := range messages {
		for _, call := range m.ToolCalls {
			m.Content = joinText(m.Content, "\n", reply.HermesOpen+"\n"+toJSON(call.function())+"\n"+reply.HermesClose)
		}
		m.ToolCalls = nil
		if m.Role == ToolResult {
			m = Message{Role: User, Content: "<tool_response>\n" + m.Content + "\n</tool_response>"}
		}
		// Many templates demand that the user and the assistant take turns.
		if m.Role == User && i > 0 && messages[i-1].Role == ToolResult {
			plain[len(plain)-1].Content += "\n" + m.Content
		} else {
			plain = append(plain, m)
		}
	}
	if len(tools) == 0 {
		return plain
	}
	lines := []string{toolsPreamble, "<tools>"}
	for _, tool := range tools {
		lines = append(lines, toJSON(tool))
	}
	if plain[0].Role != System {
		plain = slices.Insert(plain, 0, Message{Role: System})
	}
	plain[0].Content = joinText(plain[0].Content, "\n\n", strings.Join(append(lines, "</tools>", toolsInstructions), "\n"))
	return plain
}

// systemAsText makes each system message the user's, and joins it to the user's messages beside it.
func systemAsText(messages []Message) (plain []Message) {
	for i, m := range messages {
		joins := m.Role == System || m.Role == User && i > 0 && messages[i-1].Role == System
		if m.Role == System {
			m.Role = User
		}
		if last := len(plain) - 1; joins && last >= 0 && plain[last].Role == User {
			plain[last].Content = joinText(plain[last].Content, "\n\n", m.Content)
		} else {
			plain = append(plain, m)
		}
	}
	return plain
}

func joinText(first, separator, second string) string {
	if first == "" {
		return second
	}
	return first + separator + second
}

var mistralID = regexp.MustCompile(`^[[:alnum:]]{9}$`)

// withMistralIDs gives calls that another model made the ids that Mistral's templates demand.
func withMistralIDs(messages []Message) []Message {
	fit := func(id string) string {
		if mistralID.MatchString(id) {
			return id
		}
		sum := sha256.Sum256([]byte(id))
		return hex.EncodeToString(sum[:])[:reply.MistralIDLength]
	}
	messages = slices.Clone(messages)
	for i := range messages {
		m := &messages[i]
		if m.Role == ToolResult {
			m.ToolCallID = fit(m.ToolCallID)
		}
		m.ToolCalls = slices.Clone(m.ToolCalls)
		for j := range m.ToolCalls {
			m.ToolCalls[j].ID = fit(m.ToolCalls[j].ID)
		}
	}
	return messages
}
