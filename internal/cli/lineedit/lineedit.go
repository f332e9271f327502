// Package lineedit reads what a person types on the terminal, with editing and history.
package lineedit

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/reeflective/readline"
	"golang.org/x/term"

	"github.com/weft/weft/internal/cli"
)

const (
	// With bracketed paste on, a terminal marks a paste, so its line ends are not taken for Enter.
	bracketedPasteOn  = "\x1b[?2004h"
	bracketedPasteOff = "\x1b[?2004l"
	// quotes stand round a message of several lines.
	quotes = `"""`
)

// Editor reads from standard input and draws on standard error, which must both be the terminal.
type Editor struct {
	shell *readline.Shell
	folds *folds
	found *term.State
}

// New returns an editor. Tab completes the keys of words, whose values describe them.
func New(prompt string, history *History, words map[string]string) (*Editor, error) {
	found, err := term.GetState(int(os.Stdin.Fd()))
	if err != nil {
		return nil, fmt.Errorf("reading the terminal's settings: %w", err)
	}
	shell := readline.NewShell()
	config := shell.Config
	if err := errors.Join(
		config.Set("convert-meta", false), config.Set("output-meta", true), // text is UTF-8
		config.Set("enable-bracketed-paste", false), // the library would turn it off between lines
		config.Set("cursor-position-probe", false),  // a probe loses the keys that arrive with its reply
		config.Set("comment-begin", `\x00`),         // prose has no comments to grey out
	); err != nil {
		return nil, err
	}
	shell.Prompt.Primary(func() string { return prompt })
	folds := &folds{History: history}
	shell.History.Add("history", folds)
	shell.PasteTransformer = func(text string) string { return folds.fold(cli.Printable(text)) }
	shell.AcceptMultiline = func(line []rune) bool { return !isInQuotes(string(line)) }
	shell.Completer = func(line []rune, cursor int) readline.Completions {
		var described []string
		for _, word := range slices.Sorted(maps.Keys(words)) {
			if cursor > 0 && strings.HasPrefix(word, string(line[:cursor])) {
				described = append(described, word, words[word])
			}
		}
		return readline.CompleteValuesDescribed(described...)
	}
	fmt.Fprint(os.Stderr, bracketedPasteOn)
	return &Editor{shell: shell, folds: folds, found: found}, nil
}

func isInQuotes(text string) bool {
	rest, opened := strings.CutPrefix(text, quotes)
	return opened && !strings.Contains(rest, quotes)
}

func unquote(text string) string {
	if inner, opened := strings.CutPrefix(text, quotes); opened {
		if inner, closed := strings.CutSuffix(strings.TrimSpace(inner), quotes); closed && !strings.Contains(inner, quotes) {
			return strings.TrimSpace(inner)
		}
	}
	return text
}

// ErrInterrupt is Ctrl-C on an empty line.
var ErrInterrupt = errors.New("interrupted")

// Read returns the next message, which is empty if Ctrl-C dropped it, or io.EOF for Ctrl-D.
// The read cannot be interrupted: if ctx ends, it is left to end with the process.
func (e *Editor) Read(ctx context.Context) (string, error) {
	type result struct {
		text string
		err  error
	}
	// The library draws on os.Stdout, which is for answers and may be a pipe.
	defer func(stdout *os.File) {
		if ctx.Err() == nil {
			os.Stdout = stdout
		}
	}(os.Stdout)
	os.Stdout = os.Stderr
	read := make(chan result, 1)
	go func() {
		text, err := e.shell.Readline()
		read <- result{text, err}
	}()
	select {
	case <-ctx.Done():
		return "", ctx.Err()
	case r := <-read:
		switch {
		case !errors.Is(r.err, readline.ErrInterrupt):
			return e.folds.unfold(unquote(r.text)), r.err
		case r.text == "":
			return "", ErrInterrupt
		}
		return "", nil
	}
}

// Close leaves the terminal as it was found, even in the middle of a read.
func (e *Editor) Close() {
	fmt.Fprint(os.Stderr, bracketedPasteOff)
	_ = term.Restore(int(os.Stdin.Fd()), e.found) // a terminal that is gone needs nothing
}
