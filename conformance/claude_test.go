//go:build conformance

package conformance

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

// claude runs Claude Code with its default settings, and returns its result.
func (r *agentRig) claude(args ...string) gjson.Result {
	r.t.Helper()
	variables := []string{"ANTHROPIC_BASE_URL=" + r.url, "ANTHROPIC_API_KEY=" + agentKey, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1"}
	return gjson.Parse(r.runAgent(variables, supplied(r.t, "CONFORMANCE_CLAUDE"), append([]string{"--output-format", "json", "--print"}, args...)...))
}

// lastMessage is the text of a prompt's last message but for the system's.
func lastMessage(prompt string) string {
	messages := strings.Split(prompt, "<|im_start|>")
	for _, m := range slices.Backward(messages[:len(messages)-1]) {
		if !strings.HasPrefix(m, "system\n") {
			return m
		}
	}
	return ""
}

func TestClaudeCodeReadsAFileAndFindsItsPromptInTheCache(t *testing.T) {
	if !isolated(t) {
		return
	}
	const question, password, answer = "What does note.txt say?", "kiwi-42", "It says kiwi-42."
	var r *agentRig
	r = newAgentRig(t, 1<<16, func(prompt string) string {
		switch last := lastMessage(prompt); {
		case strings.Contains(last, question):
			return "<think>The file will tell.</think>I will look." + scriptedCall("Read", `{"file_path": `+strconv.Quote(filepath.Join(r.work, "note.txt"))+`}`)
		case strings.Contains(last, password):
			return answer
		}
		return "Goodbye."
	})
	must(t, os.WriteFile(filepath.Join(r.work, "note.txt"), []byte(password+"\n"), 0o600))
	t.Log(r.claude("--version").Raw)

	result, turns := r.claude(question), r.turns()
	if result.Get("result").Str != answer || len(turns) != 2 {
		t.Fatalf("got %s in %d turns", result.Raw, len(turns))
	}
	r.checkCached(turns[1:])
	computed, cached := turns[0].tokens-turns[0].cached+turns[1].tokens-turns[1].cached, turns[0].cached+turns[1].cached
	if usage := result.Get("usage"); usage.Get("input_tokens").Int() != int64(computed) || usage.Get("cache_read_input_tokens").Int() != int64(cached) {
		t.Errorf("the device computed %d tokens and found %d, and Claude Code counted %s", computed, cached, usage.Raw)
	}

	if result = r.claude("--continue", "Thank you."); result.Get("result").Str != "Goodbye." {
		t.Errorf("the resumed session got %s", result.Raw)
	}
	r.checkCached(r.turns())

	// The billing line has a hash of the first message, so it differs in a new session.
	r.claude("Hello, this is another session.")
	shared, _, _ := strings.Cut(turns[0].prompt, "<|im_start|>user")
	if other := r.turns()[0]; !strings.HasPrefix(other.prompt, shared) || other.cached < len(r.encode(shared))*99/100 {
		t.Errorf("a new session found %d tokens cached, and the tools and the system prompt have %d", other.cached, len(r.encode(shared)))
	}
}

func TestClaudeCodeLoadsAToolAndOutlivesASearchThatNobodyCanRun(t *testing.T) {
	if !isolated(t) {
		return
	}
	const question, excuse = "Look up the tides.", "I cannot search."
	r := newAgentRig(t, 1<<16, func(prompt string) string {
		switch {
		case !strings.Contains(prompt, question): // the tool's own request, which offers web_search
			return excuse
		case !strings.Contains(prompt, `"select:WebSearch"`):
			return scriptedCall("ToolSearch", `{"query": "select:WebSearch"}`)
		case !strings.Contains(prompt, `"high water"`):
			return scriptedCall("WebSearch", `{"query": "high water"}`)
		}
		return "Done."
	})
	result, turns := r.claude(question, "--allowedTools", "WebSearch"), r.turns()
	turns = slices.DeleteFunc(turns, func(turn turn) bool { return !strings.Contains(turn.prompt, question) })
	if result.Get("result").Str != "Done." || len(turns) != 3 {
		t.Fatalf("got %s in %d turns", result.Raw, len(turns))
	}
	if last := lastMessage(turns[2].prompt); !strings.Contains(last, excuse) && !strings.Contains(last, "only Anthropic's servers") {
		t.Errorf("the search gave %q", last)
	}
	r.checkCached(turns[1:])
}

func TestClaudeCodeCompactsAConversationThatOutgrowsTheContext(t *testing.T) {
	if !isolated(t) {
		return
	}
	const summary = "We counted a great deal."
	r := newAgentRig(t, 44_000, func(prompt string) string {
		switch {
		case strings.Contains(lastMessage(prompt), "<summary>"):
			return "<summary>" + summary + "</summary>"
		case strings.Contains(prompt, summary):
			return "Done."
		}
		first := 1000 * (1 + strings.Count(prompt, `"seq `))
		return scriptedCall("Bash", fmt.Sprintf(`{"command": "seq %d %d"}`, first, first+800))
	})
	if result := r.claude("Count on and on.", "--allowedTools", "Bash(seq:*)", "--max-turns", "20"); result.Get("result").Str != "Done." {
		t.Errorf("got %s", result.Raw)
	}
	for _, turn := range r.turns() {
		t.Logf("%d tokens, ending in %.40q", turn.tokens, lastMessage(turn.prompt))
	}
}

func TestClaudeCodeWorksWithTheVariablesOfTheGuide(t *testing.T) {
	if !isolated(t) {
		return
	}
	r := newAgentRig(t, 1<<16, func(string) string { return "Hello." })
	out := r.runAgent([]string{
		"ANTHROPIC_BASE_URL=" + r.url, "ANTHROPIC_AUTH_TOKEN=" + agentKey, "ANTHROPIC_MODEL=" + agentModel,
		"CLAUDE_CODE_MAX_CONTEXT_TOKENS=65536", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1",
	}, supplied(t, "CONFORMANCE_CLAUDE"), "--output-format", "json", "--print", "Hello?")
	if gjson.Get(out, "result").Str != "Hello." || gjson.Get(out, "modelUsage."+agentModel+".contextWindow").Int() != 65536 {
		t.Errorf("got %s", out)
	}
}
