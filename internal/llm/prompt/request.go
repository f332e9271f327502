package prompt

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
)

// Role says who wrote a message.
type Role string

// The roles.
const (
	System     Role = "system"
	User       Role = "user"
	Assistant  Role = "assistant"
	ToolResult Role = "tool"
)

// Message is one turn of a conversation. A template sees only the fields that are set, and Content.
type Message struct {
	Role    Role
	Content string
	Name    string
	Images  []Image // in order

	Reasoning  string     // an assistant's
	ToolCalls  []ToolCall // an assistant's
	ToolCallID string     // which call a result answers
}

// ToolCall is a call that the model made. Arguments is JSON, unless it was cut short.
type ToolCall struct{ ID, Name, Arguments string }

// Tool is a function that the model may call.
type Tool struct {
	Name, Description string
	Parameters        json.RawMessage // a JSON Schema; none means no parameters
	// Strict refuses a schema with a malformed keyword, which is otherwise passed over.
	Strict bool
	// Unlisted keeps the tool from the template, because a message describes it. It may still be called.
	Unlisted bool
}

// ToolMode says whether the model calls tools.
type ToolMode int

// The modes.
const (
	ToolsAuto ToolMode = iota
	ToolsNone
	ToolsRequired
)

// ToolChoice is a mode, or the name of the one tool that must be called.
type ToolChoice struct {
	Mode ToolMode
	Name string
}

// AnyObject is the schema of JSON mode.
const AnyObject = `{"type": "object"}`

// Request is a conversation, and what its next reply may be.
type Request struct {
	Messages   []Message
	Tools      []Tool
	ToolChoice ToolChoice
	SingleCall bool                       // at most one call in the reply
	Schema     json.RawMessage            // if set, the answer is JSON that fits this JSON Schema
	Variables  map[string]json.RawMessage // for the template, such as enable_thinking
	Images     ImageFormat                // needed if the messages have any
	Reasoning  Reasoning
	// Continue has the reply go on from the text of the last message, which is the
	// assistant's. The reply's deltas hold only what is new.
	Continue bool
	// Context, if set, is how many tokens the model takes. A chat that is plainly
	// longer is refused early, with ErrTooLong. The caller checks the exact length.
	Context int
}

// RequestError is a fault in a request, or the template's refusal of it.
type RequestError struct {
	Field string // as OpenAI's API names it
	Err   error
}

func (e *RequestError) Error() string { return e.Err.Error() }
func (e *RequestError) Unwrap() error { return e.Err }

func badRequest(field, format string, args ...any) error {
	return &RequestError{field, fmt.Errorf(format, args...)}
}

const (
	maxTools       = 512
	variablesField = "chat_template_kwargs"
)

var (
	toolName     = regexp.MustCompile(`^[\w.:/-]{1,128}$`)
	variableName = regexp.MustCompile(`^[A-Za-z]\w{0,63}$`)
	ownVariables = []string{"messages", "tools", "add_generation_prompt", "bos_token", "eos_token"}
)

func parametersField(i int) string { return fmt.Sprintf("tools[%d].function.parameters", i) }

func (r *Request) check() error {
	switch size := r.size(); {
	case len(r.Messages) == 0:
		return badRequest("messages", "a chat needs at least one message")
	case len(r.Messages) > maxMessages || size > maxContentBytes:
		return badRequest("messages", "the chat has %d messages of %d bytes in all, and the limits are %d and %d: shorten it",
			len(r.Messages), size, maxMessages, maxContentBytes)
	}
	for i, m := range r.Messages {
		if !slices.Contains([]Role{System, User, Assistant, ToolResult}, m.Role) {
			return badRequest(fmt.Sprintf("messages[%d].role", i), "message %d has the role %.40q: use system, user, assistant or tool", i+1, m.Role)
		}
	}
	for name := range r.Variables {
		if !variableName.MatchString(name) || slices.Contains(ownVariables, name) {
			return badRequest(variablesField, "%.80q is not a template variable that can be set", name)
		}
	}
	if last := r.Messages[len(r.Messages)-1]; r.Continue && (last.Role != Assistant || len(last.ToolCalls) > 0) {
		return badRequest("messages", "only an assistant's message without calls can be continued: end the chat with one")
	}
	return cmp.Or(r.checkImages(), r.checkTools(), r.Reasoning.check())
}

func (r *Request) checkTools() error {
	if len(r.Tools) > maxTools {
		return badRequest("tools", "there are %d tools, and the limit is %d", len(r.Tools), maxTools)
	}
	named := map[string]bool{}
	for i, tool := range r.Tools {
		field := fmt.Sprintf("tools[%d].function.name", i)
		switch {
		case !toolName.MatchString(tool.Name):
			return badRequest(field, "%.80q is not a tool's name: use up to 128 letters, digits and _-.:/", tool.Name)
		case named[tool.Name]:
			return badRequest(field, "two tools are named %q: rename one", tool.Name)
		}
		named[tool.Name] = true
	}
	switch choice := r.ToolChoice; {
	case choice.Name != "" && !named[choice.Name]:
		return badRequest("tool_choice", "the chosen tool %.80q is not among the tools", choice.Name)
	case choice.Mode == ToolsRequired && len(r.Tools) == 0:
		return badRequest("tool_choice", "a call is required, but there are no tools")
	}
	return nil
}

func (r *Request) size() (size int) {
	for _, m := range r.Messages {
		size += len(m.Content) + len(m.Name) + len(m.Reasoning) + len(m.ToolCallID)
		for _, call := range m.ToolCalls {
			size += 1 + len(call.ID) + len(call.Name) + len(call.Arguments)
		}
	}
	for _, tool := range r.Tools {
		size += len(tool.Name) + len(tool.Description) + len(tool.Parameters)
	}
	for name, value := range r.Variables {
		size += len(name) + len(value)
	}
	return size
}

// isSet takes null for nothing, as clients write it.
func isSet(value json.RawMessage) bool { return len(value) > 0 && string(value) != "null" }
