//go:build conformance

package conformance

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// codexConfig is all that connects Codex. Its other settings are the defaults.
const codexConfig = `model = %q
model_provider = "weft"
model_context_window = 32768

[model_providers.weft]
name = "weft"
base_url = "%s/v1"
env_key = "WEFT_API_KEY"
`

// step is a reply, which the model gives once its prompt has the cue.
type step struct{ cue, reply string }

// newCodexRig answers with the last of the steps whose cue has come. Its function runs `codex exec`.
func newCodexRig(t *testing.T, model string, steps ...step) (*agentRig, func(args ...string) string) {
	codex := supplied(t, "CONFORMANCE_CODEX")
	r := newAgentRig(t, 32768, func(prompt string) (reply string) {
		for _, s := range steps {
			if strings.Contains(prompt, s.cue) {
				reply = s.reply
			}
		}
		return reply
	})
	must(t, os.Mkdir(filepath.Join(r.home, ".codex"), 0o700))
	must(t, os.WriteFile(filepath.Join(r.home, ".codex", "config.toml"), fmt.Appendf(nil, codexConfig, model, r.url), 0o600))
	t.Log(r.runAgent(nil, codex, "--version"))
	return r, func(args ...string) string {
		return strings.TrimSpace(r.runAgent([]string{"WEFT_API_KEY=" + agentKey}, codex, append([]string{"exec", "--skip-git-repo-check"}, args...)...))
	}
}

func TestCodexRunsACommandAndResumesFromTheCache(t *testing.T) {
	if !isolated(t) {
		return
	}
	const note, answer, thanks = "plum-4711", "The note names a fruit.", "You are welcome."
	r, codex := newCodexRig(t, agentModel,
		step{"Read the note", scriptedCall("exec_command", `{"cmd": "cat note.txt"}`)}, step{note, answer}, step{"Thank you for that", thanks})
	must(t, os.WriteFile(filepath.Join(r.work, "note.txt"), []byte(note), 0o600))
	first, second := codex("Read the note"), codex("resume", "--last", "Thank you for that")
	turns := r.turns()
	if first != answer || second != thanks || len(turns) != 3 {
		t.Fatalf("in %d requests Codex said %q and %q", len(turns), first, second)
	}
	r.checkCached(turns[1:])
}

// Under a name that it knows, Codex offers a custom tool, and keeps namespaces back until they are searched for.
func TestCodexSearchesForToolsAndAppliesAPatch(t *testing.T) {
	if !isolated(t) {
		return
	}
	const answer = "The file is there."
	r, codex := newCodexRig(t, "gpt-5.5",
		step{"Write a greeting", scriptedCall("tool_search", `{"query": "get the current goal"}`)},
		step{"can now be called", scriptedCall("goals__get_goal", `{}`)},
		step{`"goal":null`, scriptedCall("apply_patch", `{"input": "*** Begin Patch\n*** Add File: hello.txt\n+\"hello\"\n*** End Patch\n"}`)},
		step{"A hello.txt", answer})
	said := codex("--sandbox", "workspace-write", "Write a greeting")
	file, err := os.ReadFile(filepath.Join(r.work, "hello.txt"))
	turns := r.turns()
	if said != answer || string(file) != "\"hello\"\n" || len(turns) != 4 {
		t.Fatalf("in %d requests Codex said %q and wrote %q: %v", len(turns), said, file, err)
	}
	r.checkCached(turns[2:]) // the search changed the tools, which are at the start of the prompt
}
