//go:build conformance

package conformance

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

// The agents' tests trust the script's count of cached tokens, so it is held against the server's.
func TestTheScriptedModelSaysItsLinesAndCountsTheCache(t *testing.T) {
	if !isolated(t) {
		return
	}
	r := newAgentRig(t, 4096, func(prompt string) string {
		if strings.Contains(prompt, "Again") {
			return scriptedCall("f", `{"a": 1}`)
		}
		return "Hello there."
	})
	messages := `{"role":"user","content":"` + strings.Repeat("a long question ", 100) + `"}`
	for _, want := range []string{"Hello there.", `{"a": 1}`} {
		body := `{"max_tokens":99,"top_k":0,"tools":[{"name":"f","parameters":{"properties":{"a":{}}}}],"messages":[` + messages + `]}`
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, r.url+"/v1/chat/completions", strings.NewReader(body))
		must(t, err)
		request.Header.Set("Authorization", "Bearer "+agentKey)
		response, err := http.DefaultClient.Do(request)
		must(t, err)
		text, err := io.ReadAll(response.Body)
		must(t, err)
		must(t, response.Body.Close())
		message, usage, turns := gjson.GetBytes(text, "choices.0.message"), gjson.GetBytes(text, "usage"), r.turns()
		if message.Get("content").Str+message.Get("tool_calls.0.function.arguments").Str != want || len(turns) != 1 {
			t.Fatalf("got %s in %d turns, want %s", text, len(turns), want)
		}
		if seen := turns[0]; int64(seen.tokens) != usage.Get("prompt_tokens").Int() || int64(seen.cached) != usage.Get("prompt_tokens_details.cached_tokens").Int() {
			t.Errorf("the device saw %d tokens with %d cached, and the server says %s", seen.tokens, seen.cached, usage.Raw)
		}
		messages += `,` + message.Raw + `,{"role":"user","content":"Again"}`
	}
}
