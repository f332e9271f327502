package llm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/weft/weft/internal/llm/prompt"
	"github.com/weft/weft/internal/llm/reply"
	"github.com/weft/weft/internal/llm/runner"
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

// Message is one turn of a chat.
type Message struct {
	Role    Role
	Content string
	// Images are the bytes of image files, which stand before Content. They need [Options.Images].
	Images [][]byte

	Reasoning  string     // what an assistant thought before its answer
	ToolCalls  []ToolCall // the calls that an assistant made
	ToolCallID string     // the call that a [ToolResult] answers
}

// Tool is a function that the model may call.
type Tool struct {
	Name, Description string
	// Parameters is the JSON Schema of its arguments. Nil means that it takes none.
	Parameters json.RawMessage
}

// ToolCall asks the caller to run a tool. Arguments is JSON that fits the tool's
// parameters, unless the reply is truncated.
type ToolCall struct{ ID, Name, Arguments string }

// Request is a chat, and what its next reply may be.
type Request struct {
	Messages []Message
	Tools    []Tool
	// RequireTool makes the reply call at least one of the tools.
	RequireTool bool
	// Schema, if set, is a JSON Schema that the reply's content fits.
	Schema json.RawMessage
	// ReasoningEffort is none, minimal, low, medium, high, xhigh or max. Empty is the model's default.
	ReasoningEffort string

	MaxTokens int      // 0 leaves only the context as a limit
	Stop      []string // any of these ends the reply, and is no part of it
	// These replace the model's own settings where they are not nil. A temperature of 0 is greedy.
	Temperature, TopP, MinP *float64
	TopK                    *int
	Seed                    *uint64 // nil is a random one
}

// Delta is the next piece of a reply. One of its fields is set.
type Delta struct{ Content, Reasoning string }

// Reply is the model's turn. To go on, append its Message to the chat, and then a
// [ToolResult] for each of its calls.
type Reply struct {
	Message
	// Truncated is set if MaxTokens or the context cut it short.
	Truncated                 bool
	PromptTokens, ReplyTokens int
}

// Chat returns the reply to a chat. If stream is not nil, it is called with the text as it
// comes, on the caller's goroutine. Ending ctx stops the reply. With an error comes the reply so far.
func (m *Model) Chat(ctx context.Context, request Request, stream func(Delta)) (Reply, error) {
	p, err := m.prepare(ctx, request)
	if err != nil {
		return Reply{}, err
	}
	g, err := m.runner.Generate(ctx, runner.Request{
		Prompts: []runner.Prompt{p}, MaxTokens: request.MaxTokens, Stop: request.Stop,
		Sampling: runner.Sampling{Temperature: request.Temperature, TopP: request.TopP, MinP: request.MinP, TopK: request.TopK, Seed: request.Seed},
	})
	if err != nil {
		return Reply{}, err
	}
	defer g.Close()
	if stream == nil {
		stream = func(Delta) {}
	}
	out := Reply{Message: Message{Role: Assistant}, PromptTokens: len(p.Tokens)}
	var content, reasoning strings.Builder
	err = g.Each(func(e runner.Event) error {
		if err := ctx.Err(); err != nil { // the workers may be far ahead of a slow stream
			return err
		}
		out.ReplyTokens, out.Truncated = out.ReplyTokens+len(e.Tokens), e.Finish == runner.CutShort
		for _, d := range e.Deltas {
			switch d.Kind {
			case reply.Answer:
				content.WriteString(d.Text)
				stream(Delta{Content: d.Text})
			case reply.Reasoning:
				reasoning.WriteString(d.Text)
				stream(Delta{Reasoning: d.Text})
			case reply.Call:
				out.ToolCalls = append(out.ToolCalls, ToolCall{ID: d.ID, Name: d.Text})
			case reply.Arguments:
				out.ToolCalls[d.Index].Arguments += d.Text
			}
		}
		return nil
	})
	out.Content, out.Reasoning = content.String(), reasoning.String()
	return out, err
}

func (m *Model) prepare(ctx context.Context, request Request) (runner.Prompt, error) {
	r := m.runner
	switch {
	case r.Network.Embeds():
		return runner.Prompt{}, fmt.Errorf("%s predicts no text: load a chat model", r.Model.Path)
	case r.Template == nil:
		return runner.Prompt{}, fmt.Errorf("%s cannot chat: %w: load a chat model", r.Model.Path, r.NoTemplate)
	case request.MaxTokens < 0:
		return runner.Prompt{}, fmt.Errorf("Request.MaxTokens is %d: it cannot be negative", request.MaxTokens)
	}
	chat := prompt.Request{Schema: request.Schema, Reasoning: prompt.Reasoning{Effort: request.ReasoningEffort}, Context: m.Context()}
	if request.RequireTool {
		chat.ToolChoice.Mode = prompt.ToolsRequired
	}
	for _, t := range request.Tools {
		chat.Tools = append(chat.Tools, prompt.Tool{Name: t.Name, Description: t.Description, Parameters: t.Parameters})
	}
	for _, message := range request.Messages {
		chat.Messages = append(chat.Messages, message.forPrompt())
	}
	p, err := r.Prepare(ctx, chat)
	if errors.Is(err, prompt.ErrTooLong) {
		err = fmt.Errorf("%w: %w", ErrContextFull, err)
	}
	return p, err
}

func (m Message) forPrompt() prompt.Message {
	out := prompt.Message{Role: prompt.Role(m.Role), Content: m.Content, Reasoning: m.Reasoning, ToolCallID: m.ToolCallID}
	for _, file := range m.Images {
		out.Images = append(out.Images, prompt.Image{File: file})
	}
	for _, call := range m.ToolCalls {
		out.ToolCalls = append(out.ToolCalls, prompt.ToolCall(call))
	}
	return out
}
