package coordinator

import (
	"testing"

	"github.com/weft/weft/internal/llm/reply"
	"github.com/weft/weft/internal/llm/runner"
)

func TestReasoningStaysOutOfTheAnswer(t *testing.T) {
	var c completion
	var out, log string
	to := func(shown *string) func(string) error {
		return func(text string) error { *shown += text; return nil }
	}
	deltas := []reply.Delta{{Kind: reply.Reasoning, Text: "Let me "}, {Kind: reply.Reasoning, Text: "see."}, {Text: "It is "}, {Text: "blue."}}
	if err := c.add(runner.Event{Deltas: deltas}, to(&out), to(&log)); err != nil {
		t.Fatal(err)
	}
	if out != "It is blue." || log != "Let me see.\n\n" || c.Text.String() != out || c.Reasoning.String() != "Let me see." {
		t.Errorf("it showed %q and %q, and kept %q and %q", out, log, &c.Text, &c.Reasoning)
	}
}
