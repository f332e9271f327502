package anthropic

import (
	"github.com/weft/weft/internal/api/request"
	"github.com/weft/weft/internal/llm/reply"
	"github.com/weft/weft/internal/llm/runner"
)

// Event is a part of a streamed message. Its Type is also its name in the stream.
type Event struct {
	Type    string   `json:"type"`
	Message *Message `json:"message,omitempty"`
	Index   *int     `json:"index,omitempty"`
	Block   *Block   `json:"content_block,omitempty"`
	Delta   *Delta   `json:"delta,omitempty"`
	Usage   *Usage   `json:"usage,omitempty"`
}

// Delta adds to a block, or ends the message.
type Delta struct {
	Type      string `json:"type,omitempty"`
	Text      string `json:"text,omitempty"`
	Thinking  string `json:"thinking,omitempty"`
	Signature string `json:"signature,omitempty"`
	JSON      string `json:"partial_json,omitempty"`
	*Ending
}

// Ping keeps a silent stream alive. Clients take it at any point.
func Ping() Event { return Event{Type: "ping"} }

// Start is a stream's first event.
func Start(m Message) Event { return Event{Type: "message_start", Message: &m} }

// Stream turns an answer into the events that follow Start. The zero value is ready.
type Stream struct {
	blocks int        // that have begun; the last is open
	kind   reply.Kind // of the latest delta
	ending Ending
}

// Add returns the events for more of the answer.
func (s *Stream) Add(e runner.Event) (events []Event) {
	for _, d := range e.Deltas {
		if s.blocks == 0 || begins(d, s.kind) {
			events = append(events, s.closeBlock()...)
			events = append(events, Event{Type: "content_block_start", Index: new(s.blocks), Block: new(blockOf(d, "", ""))})
			s.blocks++
		}
		switch s.kind = d.Kind; d.Kind {
		case reply.Answer:
			events = append(events, s.delta(Delta{Type: "text_delta", Text: d.Text}))
		case reply.Reasoning:
			events = append(events, s.delta(Delta{Type: "thinking_delta", Thinking: d.Text}))
		case reply.Arguments:
			events = append(events, s.delta(Delta{Type: "input_json_delta", JSON: d.Text}))
		case reply.Call:
		}
	}
	if e.Finish != runner.Unfinished {
		s.ending = endingOf(e)
	}
	return events
}

func (s *Stream) delta(d Delta) Event {
	return Event{Type: "content_block_delta", Index: new(s.blocks - 1), Delta: &d}
}

func (s *Stream) closeBlock() (events []Event) {
	if s.blocks == 0 {
		return nil
	}
	if s.kind == reply.Reasoning {
		events = append(events, s.delta(Delta{Type: "signature_delta", Signature: signature}))
	}
	return append(events, Event{Type: "content_block_stop", Index: new(s.blocks - 1)})
}

// End returns the last events. Their usage replaces that of Start, which could not yet tell what was cached.
func (s *Stream) End(u request.Usage) []Event {
	return append(s.closeBlock(), Event{Type: "message_delta", Delta: &Delta{Ending: &s.ending}, Usage: new(usageOf(u))}, Event{Type: "message_stop"})
}
