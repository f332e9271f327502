package anthropic

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/weft/weft/internal/api/request"
	"github.com/weft/weft/internal/llm/reply"
	"github.com/weft/weft/internal/llm/runner"
	"github.com/weft/weft/internal/llm/schedule"
)

// answer's second call is cut short.
var answer = runner.Event{Finish: runner.CutShort, Deltas: []reply.Delta{
	{Kind: reply.Reasoning, Text: "h"}, {Kind: reply.Reasoning, Text: "m"}, {Kind: reply.Answer, Text: "a"},
	{Kind: reply.Call, ID: "c1", Text: "f"}, {Kind: reply.Arguments, Text: `{"a":`}, {Kind: reply.Arguments, Text: `1}`},
	{Kind: reply.Call, ID: "c2", Text: "g", Index: 1}, {Kind: reply.Arguments, Text: `{`, Index: 1},
}}

func encoded[T any](t *testing.T, v T) string {
	t.Helper()
	text, err := json.Marshal(v)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestAWholeMessageHasABlockForEachPart(t *testing.T) {
	const want = `[{"type":"thinking","thinking":"hm","signature":"d2VmdA=="},{"type":"text","text":"a"},` +
		`{"type":"tool_use","id":"c1","name":"f","input":{"a":1}},{"type":"tool_use","id":"c2","name":"g","input":{}}]`
	m := NewMessage("m", request.Usage{})
	if m.Fill(answer); encoded(t, m.Content) != want {
		t.Errorf("got %s", encoded(t, m.Content))
	}
}

func TestAStreamOpensAndClosesEachBlockInTurn(t *testing.T) {
	const want = `{"type":"content_block_start","index":0,"content_block":{"type":"thinking","thinking":"","signature":""}}
{"type":"content_block_delta","index":0,"delta":{"type":"thinking_delta","thinking":"h"}}
{"type":"content_block_delta","index":0,"delta":{"type":"thinking_delta","thinking":"m"}}
{"type":"content_block_delta","index":0,"delta":{"type":"signature_delta","signature":"d2VmdA=="}}
{"type":"content_block_stop","index":0}
{"type":"content_block_start","index":1,"content_block":{"type":"text","text":""}}
{"type":"content_block_delta","index":1,"delta":{"type":"text_delta","text":"a"}}
{"type":"content_block_stop","index":1}
{"type":"content_block_start","index":2,"content_block":{"type":"tool_use","id":"c1","name":"f","input":{}}}
{"type":"content_block_delta","index":2,"delta":{"type":"input_json_delta","partial_json":"{\"a\":"}}
{"type":"content_block_delta","index":2,"delta":{"type":"input_json_delta","partial_json":"1}"}}
{"type":"content_block_stop","index":2}
{"type":"content_block_start","index":3,"content_block":{"type":"tool_use","id":"c2","name":"g","input":{}}}
{"type":"content_block_delta","index":3,"delta":{"type":"input_json_delta","partial_json":"{"}}
{"type":"content_block_stop","index":3}
{"type":"message_delta","delta":{"stop_reason":"max_tokens","stop_sequence":null},"usage":{"input_tokens":6,"cache_creation_input_tokens":0,` +
		`"cache_read_input_tokens":64,"output_tokens":8,"output_tokens_details":{"thinking_tokens":2}}}
{"type":"message_stop"}`
	var s Stream
	var lines []string
	for _, e := range append(s.Add(answer), s.End(request.Usage{Prompt: 70, Cached: 64, Generated: 8, Reasoning: 2})...) {
		lines = append(lines, encoded(t, e))
	}
	if got := strings.Join(lines, "\n"); got != want {
		t.Errorf("got\n%s", got)
	}
}

func TestEachWayToEndHasItsReason(t *testing.T) {
	for want, last := range map[string]runner.Event{
		"end_turn":                      {Finish: runner.Ended},
		"tool_use":                      {Finish: runner.Called},
		"stop_sequence":                 {Finish: runner.Ended, Stop: "."},
		"max_tokens":                    {Finish: runner.CutShort, Result: schedule.Result{Stop: schedule.StopMaxTokens}},
		"model_context_window_exceeded": {Finish: runner.CutShort, Result: schedule.Result{Stop: schedule.StopContext}},
	} {
		if got := endingOf(last); *got.Reason != want || (got.Sequence != nil) != (last.Stop != "") {
			t.Errorf("got %s, want %s", encoded(t, got), want)
		}
	}
}
