package prompt

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"

	"github.com/weft/weft/internal/llm/reply"
)

var shortID = regexp.MustCompile(`^[[:alnum:]]{9}$`)

func shorten(id string) string {
	if shortID.MatchString(id) {
		return id
	}
	sum := sha256.Sum256([]byte(id))
	return hex.EncodeToString(sum[:])[:reply.ShortIDLength]
}

// withIDs gives a history's calls and results the kind of id that a template demands.
func withIDs(messages []Message, kind reply.IDs) []Message {
	if kind == reply.AnyIDs {
		return messages
	}
	messages = slices.Clone(messages)
	named, count := map[string]string{}, 0
	for i := range messages {
		m := &messages[i]
		if m.Role == ToolResult && kind == reply.ShortIDs {
			m.ToolCallID = shorten(m.ToolCallID)
		} else if id, ok := named[m.ToolCallID]; ok && m.Role == ToolResult {
			m.ToolCallID = id
		}
		m.ToolCalls = slices.Clone(m.ToolCalls)
		for j, call := range m.ToolCalls {
			id := shorten(call.ID)
			if kind == reply.NamedIDs {
				id = fmt.Sprintf("functions.%s:%d", call.Name, count)
			}
			m.ToolCalls[j].ID, named[call.ID], count = id, id, count+1
		}
	}
	return messages
}
