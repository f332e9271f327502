package prompt

import (
	"crypto/rand"

	"github.com/ardanlabs/jinja"

	"github.com/weft/weft/internal/llm/reply"
)

// exampleMark stands for an example of a call while a template runs, since the
// example's control tokens would be text within a message.
var exampleMark = rand.Text()

func exampleCall(format reply.Calls) string {
	return format.Write([]reply.Written{{ID: "0", Name: "the function's name", Arguments: `{"a parameter's name": "its value"}`}})
}

const toolsPreamble = `You can call functions. Each line between <tools> and </tools> describes one:`

// describeTools is for a template that does not list tools.
func describeTools(tools []jinja.Value, h habits) string {
	how, result := "", ""
	if h.Calls.Arguments == nil {
		how = " as JSON"
	}
	if h.Generic {
		result = "The result will come back between <tool_response> and </tool_response>. "
	}
	return toolsPreamble + "\n<tools>\n" + joinTexts(tools, "\n", toJSON) + "\n</tools>\n" +
		"To call a function, write its name and its arguments" + how + " in this form, and then stop:\n" + exampleMark + "\n" +
		result + "If no function helps, just answer."
}

// writeCalls is for a template that does not write calls.
func writeCalls(format reply.Calls, calls []ToolCall, mask mask) string {
	written := make([]reply.Written, len(calls))
	for i, call := range calls {
		written[i] = reply.Written{ID: mask(call.ID), Name: mask(call.Name), Arguments: toJSON(call.arguments(mask))}
	}
	return format.Write(written)
}
