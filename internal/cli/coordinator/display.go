package coordinator

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/internal/llm/reply"
)

// say tells the user something that is no part of an answer.
func say(text string) { fmt.Fprintln(os.Stderr, cli.Printable(text)) }

func understandsEscapes(f *os.File) bool { return isTerminal(f) && os.Getenv("TERM") != "dumb" }

// screen is where a model's text goes.
type screen struct {
	io.Writer
	terminal, faint bool
}

// show lets no control character of a model's reach a terminal.
func (s screen) show(text string) error {
	if s.terminal {
		text = cli.Printable(strings.ReplaceAll(text, "\r", ""))
	}
	if s.faint {
		text = "\x1b[2m" + text + "\x1b[0m"
	}
	_, err := io.WriteString(s, text)
	return err
}

// display shows one answer as it comes. Reasoning goes to standard error, so that a pipe gets only the answer.
type display struct {
	answer, reasoning  screen
	thinking, answered bool
}

func newDisplay(quiet bool) *display {
	if quiet {
		return &display{answer: screen{Writer: io.Discard}, reasoning: screen{Writer: io.Discard}}
	}
	return &display{
		answer:    screen{Writer: os.Stdout, terminal: isTerminal(os.Stdout)},
		reasoning: screen{Writer: os.Stderr, terminal: isTerminal(os.Stderr), faint: understandsEscapes(os.Stderr) && os.Getenv("NO_COLOR") == ""},
	}
}

func (d *display) add(delta reply.Delta) error {
	if d.setThinking(delta.Kind == reply.Reasoning); d.thinking {
		return d.reasoning.show(delta.Text)
	}
	d.answered = true
	return d.answer.show(delta.Text)
}

// setThinking marks where reasoning begins and ends. Words do so on a terminal, which may have no faint text.
func (d *display) setThinking(thinking bool) {
	begin, end := "", "\n\n"
	if d.reasoning.terminal {
		begin, end = "Thinking...\n", "\n...done thinking.\n\n"
	}
	if thinking && !d.thinking {
		_ = d.reasoning.show(begin) // it only sets the two apart
	} else if !thinking && d.thinking {
		_ = d.reasoning.show(end)
	}
	d.thinking = thinking
}

// end finishes the line. An answer that ended well has one even if it is empty.
func (d *display) end(failed bool) {
	if d.thinking {
		_ = d.reasoning.show("\n")
	}
	if d.answered || !failed {
		_ = d.answer.show("\n") // an error would have shown with the text
	}
}
