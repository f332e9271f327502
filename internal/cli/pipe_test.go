package cli_test

import (
	"bufio"
	"bytes"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

func TestPipedTextFollowsThePrompt(t *testing.T) {
	model, home := writeModel(t), t.TempDir()
	command := func(prompt string) (*exec.Cmd, *bytes.Buffer) {
		run := exec.CommandContext(t.Context(), "coordinator", "run", "--local", "1", "--model", model,
			"--json", "--max-tokens", "1", "--worker-timeout", "20s", prompt)
		run.Env = append(os.Environ(), "HOME="+home, "XDG_CACHE_HOME=", "XDG_CONFIG_HOME=")
		out := new(bytes.Buffer)
		run.Stdout = out
		return run, out
	}
	promptTokens := func(prompt string, input io.Reader) string {
		run, out := command(prompt)
		run.Stdin = input // nil is /dev/null
		if err := run.Run(); err != nil {
			t.Fatal(err)
		}
		return gjson.Get(out.String(), "prompt_tokens").Raw
	}
	want := promptTokens("Sum this up:\n\nmilk\neggs\n", nil)
	if want == "" {
		t.Fatal("no tokens were printed")
	}
	for prompt, input := range map[string]string{
		"Sum this up:":                 "\ufeffmilk\r\neggs\r\n",
		"Sum this up:\n\nmilk\neggs\n": "\n",
	} {
		if got := promptTokens(prompt, strings.NewReader(input)); got != want {
			t.Errorf("%q and the input %q gave %s, want %s", prompt, input, got, want)
		}
	}

	t.Run("however late it comes", func(t *testing.T) {
		run, out := command("Sum this up:")
		stdin, _ := run.StdinPipe()
		stderr, _ := run.StderrPipe()
		if err := run.Start(); err != nil {
			t.Fatal(err)
		}
		if notice, _ := bufio.NewReader(stderr).ReadString('\n'); !strings.Contains(notice, "<"+os.DevNull) {
			t.Errorf("a silent pipe gave the notice %q", notice)
		}
		_, _ = io.WriteString(stdin, "milk\neggs\n")
		_ = stdin.Close()
		_, _ = io.Copy(io.Discard, stderr)
		if err, got := run.Wait(), gjson.Get(out.String(), "prompt_tokens").Raw; err != nil || got != want {
			t.Errorf("got %s, %v, want %s", got, err, want)
		}
	})
}
