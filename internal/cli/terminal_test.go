//go:build unix

package cli_test

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/tidwall/gjson"
	"golang.org/x/term"

	"github.com/weft/weft/internal/llm/synth"
)

// console is `coordinator run` on a pseudo-terminal.
type console struct {
	*testing.T
	run    *exec.Cmd
	pty    *os.File
	output chan string
	unread string
}

func openConsole(t *testing.T, home string, stdout *os.File, args ...string) *console {
	t.Helper()
	c := &console{T: t, output: make(chan string)}
	c.run = exec.CommandContext(t.Context(), "coordinator", append([]string{"run", "--local=1", "--threads=1", "--worker-timeout=20s", "--temperature=0"}, args...)...)
	c.run.Env = append(os.Environ(), "HOME="+home, "XDG_CACHE_HOME=", "XDG_CONFIG_HOME=", "TERM=xterm", "INPUTRC="+os.DevNull)
	if stdout != nil {
		c.run.Stdout = stdout
	}
	var err error
	if c.pty, err = pty.StartWithSize(c.run, &pty.Winsize{Rows: 40, Cols: 120}); err != nil {
		t.Skipf("this machine gives no pseudo-terminal: %v", err)
	}
	go func() {
		defer close(c.output)
		for buffer := make([]byte, 4096); ; {
			n, err := c.pty.Read(buffer)
			if err != nil {
				return
			}
			c.output <- string(buffer[:n])
		}
	}()
	t.Cleanup(func() {
		c.status()
		_ = c.pty.Close()
	})
	c.await("Ctrl-D ends the chat")
	return c
}

// await returns the output up to the end of the next match.
func (c *console) await(pattern string) (seen string) {
	c.Helper()
	for match, deadline := regexp.MustCompile(pattern), time.After(time.Minute); ; {
		if at := match.FindStringIndex(c.unread); at != nil {
			seen, c.unread = c.unread[:at[1]], c.unread[at[1]:]
			return seen
		}
		select {
		case text, open := <-c.output:
			if c.unread += text; open {
				continue
			}
		case <-deadline:
		}
		c.Fatalf("no match for %s in %q", pattern, c.unread)
	}
}

func (c *console) press(keys string) {
	c.Helper()
	if _, err := c.pty.WriteString(keys); err != nil {
		c.Fatal(err)
	}
}

// enter presses keys at the next prompt.
func (c *console) enter(keys string) {
	c.Helper()
	c.await(">>> ")
	c.press(keys)
}

// status waits for the program to end.
func (c *console) status() int {
	for text := range c.output {
		c.unread += text
	}
	_ = c.run.Wait() // its status tells
	return c.run.ProcessState.ExitCode()
}

// writeByteModel has a token for each byte and little else, so its prompts can be read from their ids.
func writeByteModel(t *testing.T) string {
	t.Helper()
	spec, path := synth.Tiny("llama"), filepath.Join(t.TempDir(), "bytes.gguf")
	spec.Vocab, spec.Context = 260, 32768
	if err := spec.WriteFile(path); err != nil {
		t.Fatal(err)
	}
	return path
}

// prompt enters keys, and returns the prompt that they made, with | for the template's marks.
func (c *console) prompt(keys string) string {
	c.Helper()
	c.enter(keys)
	c.await(`"prompt_tokens":`)
	var text []byte
	for _, id := range gjson.Parse(c.await(`\]`)).Array() {
		if id.Int() < 256 {
			text = append(text, byte(id.Int()))
		} else {
			text = append(text, '|')
		}
	}
	return string(text)
}

func TestAChatOnATerminal(t *testing.T) {
	t.Parallel()
	home, args := t.TempDir(), []string{"--model", writeByteModel(t), "--json", "--max-tokens=1", "--context=512"}
	c := openConsole(t, home, nil, args...)
	last := func(what, keys, message string) string {
		t.Helper()
		got := c.prompt(keys)
		if want := "|user\n" + message + "|\n|assistant\n"; !strings.HasSuffix(got, want) {
			t.Fatalf("%s: the prompt is %q, and should end with %q", what, got, want)
		}
		return got
	}
	last("editing", "ELLX\x7fO\x01H\x05 Ä世界\r", "HELLO Ä世界")
	last("an arrow and Alt-B", "A C\x1bbB\x1b[C!\r", "A BC!")
	if got := last("a paste", "\x1b[200~ONE\r\tTWO\r/bye\x1b[201~?\r", "ONE\n\tTWO\n/bye?"); strings.Count(got, "|user") != 3 {
		t.Errorf("the third prompt is %q", got)
	}
	last("a paste that is folded", "<\x1b[200~"+strings.Repeat("L\r", 50)+"\x1b[201~>\r", "<"+strings.Repeat("L\n", 50)+">")
	last("that one again", "\x1b[A!\r", "<"+strings.Repeat("L\n", 50)+">!")
	last("quotes", "\"\"\"A\rB\"\"\"\r", "A\nB")

	c.enter("DROPPED\x03")
	c.await(`\^C`)
	c.enter("\x03")
	c.await("To leave")
	c.enter("/claer\r")
	c.await(`no command /claer: .*/clear`)
	c.enter("/help\r")
	c.await("Ctrl-R")
	c.enter("/system BE BRIEF\r")
	c.await("is set")
	c.enter("/cl\t\r")
	c.await("forgotten")
	c.enter(strings.Repeat("\x1b[200~"+strings.Repeat("X", 300)+"\x1b[201~", 2) + "\r")
	c.await("the context holds 512")
	if got, want := c.prompt("AGAIN\r"), "||system\nBE BRIEF|\n|user\nAGAIN|\n|assistant\n"; got != want {
		t.Errorf("after /system and /clear the prompt is %q, want %q", got, want)
	}
	if c.enter("\x04"); c.status() != 0 {
		t.Fatalf("Ctrl-D gave the status %d after %q", c.status(), c.unread)
	}

	c = openConsole(t, home, nil, args...)
	last("the chat before", "\x1b[A\r", "AGAIN")
	if c.enter("/bye\r"); c.status() != 0 {
		t.Errorf("/bye gave the status %d after %q", c.status(), c.unread)
	}
}

func TestCtrlCStopsTheAnswerAndSIGTERMRestoresTheTerminal(t *testing.T) {
	t.Parallel()
	answers, stdout, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer answers.Close()
	home := t.TempDir()
	c := openConsole(t, home, stdout, "--model", writeByteModel(t), "--no-history", "--draft=0")
	defer stdout.Close()
	shown := bufio.NewReader(answers)
	_ = answers.SetReadDeadline(time.Now().Add(2 * time.Minute)) // a pipe has deadlines
	var cooked *term.State
	for range 2 { // the second answer shows that the worker and the renderer outlived the first
		c.enter("GO\r")
		if _, err := shown.Peek(1); err != nil {
			t.Fatal(err)
		}
		cooked, _ = term.GetState(int(c.pty.Fd()))
		c.press("\x03")
		c.await(`\[stopped\]`)
		_, _ = stdout.WriteString("\x00") // marks the end of what was on its way
		if answer, err := shown.ReadString(0); err != nil || strings.Contains(answer, "\x1b") {
			t.Fatalf("standard output got %q, %v", answer, err)
		}
	}
	c.await(">>> ")
	if err := c.run.Process.Signal(syscall.SIGTERM); err != nil || c.status() != 130 {
		t.Fatalf("SIGTERM gave the status %d, %v", c.status(), err)
	}
	if after, err := term.GetState(int(c.pty.Fd())); err == nil && !reflect.DeepEqual(after, cooked) || !strings.Contains(c.unread, "\x1b[?2004l") {
		t.Errorf("the terminal was left as %v after %q, want %v", after, c.unread, cooked)
	}
	if files, _ := filepath.Glob(filepath.Join(home, ".config", "weft", "history*")); files != nil {
		t.Errorf("--no-history left %v", files)
	}
}
