package anthropic

import (
	"crypto/rand"
	"encoding/json"
	"strings"

	"github.com/weft/weft/internal/api/request"
	"github.com/weft/weft/internal/llm/reply"
	"github.com/weft/weft/internal/llm/runner"
	"github.com/weft/weft/internal/llm/schedule"
)

// Message is an answer.
type Message struct {
	ID      string  `json:"id"`
	Type    string  `json:"type"`
	Role    string  `json:"role"`
	Model   string  `json:"model"`
	Content []Block `json:"content"`
	Ending
	Usage Usage `json:"usage"`
}

// NewMessage returns a message that has no content yet.
func NewMessage(model string, u request.Usage) Message {
	return Message{ID: "msg_" + rand.Text(), Type: "message", Role: "assistant", Model: model, Content: []Block{}, Usage: usageOf(u)}
}

// Block is text, thinking or a call of a tool.
type Block struct {
	Type      string          `json:"type"`
	Text      *string         `json:"text,omitempty"`
	Thinking  *string         `json:"thinking,omitempty"`
	Signature *string         `json:"signature,omitempty"`
	ID        string          `json:"id,omitempty"`
	Name      string          `json:"name,omitempty"`
	Input     json.RawMessage `json:"input,omitempty"`
}

// signature proves nothing and is never checked. Clients drop thinking that has none.
const signature = "d2VmdA=="

// begins reports whether d starts a new block, after a delta of the given kind.
func begins(d reply.Delta, previous reply.Kind) bool {
	return d.Kind == reply.Call || d.Kind != reply.Arguments && d.Kind != previous
}

// blockOf is the block that d begins. body is its text, or a call's arguments.
func blockOf(d reply.Delta, body, signature string) Block {
	switch d.Kind {
	case reply.Reasoning:
		return Block{Type: "thinking", Thinking: &body, Signature: &signature}
	case reply.Call:
		input := json.RawMessage(body)
		if !json.Valid(input) { // the call was cut short, as the stop reason says
			input = json.RawMessage("{}")
		}
		return Block{Type: "tool_use", ID: d.ID, Name: d.Text, Input: input}
	default:
		return Block{Type: "text", Text: &body}
	}
}

// Fill gives the message a whole answer.
func (m *Message) Fill(answer runner.Event) {
	m.Ending = endingOf(answer)
	for deltas := answer.Deltas; len(deltas) > 0; {
		var body strings.Builder
		end := 0
		for ; end == 0 || end < len(deltas) && !begins(deltas[end], deltas[end-1].Kind); end++ {
			if deltas[end].Kind != reply.Call {
				body.WriteString(deltas[end].Text)
			}
		}
		m.Content, deltas = append(m.Content, blockOf(deltas[0], body.String(), signature)), deltas[end:]
	}
}

// Ending says why a message ended. Both fields are null until it has.
type Ending struct {
	Reason   *string `json:"stop_reason"`
	Sequence *string `json:"stop_sequence"`
}

func endingOf(last runner.Event) Ending {
	switch {
	case last.Stop != "":
		return Ending{new("stop_sequence"), &last.Stop}
	case last.Finish == runner.Called:
		return Ending{Reason: new("tool_use")}
	case last.Finish != runner.CutShort:
		return Ending{Reason: new("end_turn")}
	case last.Result.Stop == schedule.StopContext:
		return Ending{Reason: new("model_context_window_exceeded")}
	}
	return Ending{Reason: new("max_tokens")}
}

// Usage splits a prompt three ways, and clients add them up. Writing the cache costs
// nothing extra here, so all that was computed is Input.
type Usage struct {
	Input         int `json:"input_tokens"`
	CacheCreation int `json:"cache_creation_input_tokens"`
	CacheRead     int `json:"cache_read_input_tokens"`
	Output        int `json:"output_tokens"`
	OutputDetails struct {
		Thinking int `json:"thinking_tokens"`
	} `json:"output_tokens_details"`
}

func usageOf(u request.Usage) Usage {
	usage := Usage{Input: u.Prompt - u.Cached, CacheRead: u.Cached, Output: u.Generated}
	usage.OutputDetails.Thinking = u.Reasoning
	return usage
}

// Count is the answer of count_tokens.
type Count struct {
	Input int `json:"input_tokens"`
}
