package prompt

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/weft/weft/internal/llm/reply"
)

// abilities are what a template has a place for.
type abilities struct {
	tools  bool         // in a syntax that weft knows
	syntax reply.Syntax // Hermes if it has none of its own
}

const emptyObjectSchema = `{"type": "object", "properties": {}}`

// probe learns a template's abilities from what it makes of a made-up call.
func (t *Template) probe(ctx context.Context) (abilities, error) {
	if known := t.abilities.Load(); known != nil {
		return *known, nil
	}
	const mark, name, id = "probe-mark", "probe", "probe1234"
	j := t.newJob(Request{
		Messages: []Message{
			{Role: User, Content: "?"},
			{Role: Assistant, ToolCalls: []ToolCall{{id, name, "{}"}}},
			{Role: ToolResult, ToolCallID: id, Content: "!"},
		},
		Tools: []Tool{{Name: name, Description: mark, Parameters: json.RawMessage(emptyObjectSchema)}},
	})
	j.Verbatim = true
	out, err := j.render(ctx, true)
	if _, refused := errors.AsType[*RequestError](err); err != nil && !refused {
		return abilities{}, err
	}
	can := abilities{syntax: reply.Hermes}
	for syntax, call := range map[reply.Syntax]string{
		reply.Hermes:      reply.HermesOpen + `\s*` + regexp.QuoteMeta(reply.Hermes.Header(name)),
		reply.Llama:       regexp.QuoteMeta(reply.Llama.Header(name)) + `\{\}\}`,
		reply.MistralList: `\[TOOL_CALLS\]\s*\[` + regexp.QuoteMeta(reply.MistralList.Header(name)),
		reply.MistralArgs: `\[TOOL_CALLS\]` + name + `(\[CALL_ID\]` + id + `)?\[ARGS\]`,
	} {
		if strings.Contains(out.Text, mark) && regexp.MustCompile(call).MatchString(out.Text) {
			can.tools, can.syntax = true, syntax
		}
	}
	t.abilities.Store(&can)
	return can, nil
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
