package coordinator

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/internal/cli/lineedit"
	"github.com/weft/weft/internal/llm/prompt"
	"github.com/weft/weft/internal/llm/schedule"
)

const chatPrompt = ">>> "

// chat answers the messages on standard input.
func (r *terminal) chat(ctx context.Context) error {
	lines := bufio.NewScanner(decoded(os.Stdin))
	lines.Buffer(nil, maxText)
	switch {
	case !isTerminal(os.Stdin):
		return r.chatWithPipe(ctx, lines)
	case !understandsEscapes(os.Stderr):
		return r.chatWithPerson(ctx, func(ctx context.Context) (string, error) {
			fmt.Fprint(os.Stderr, chatPrompt)
			return scan(ctx, lines)
		})
	}
	editor, err := lineedit.New(chatPrompt, r.history(), commandSummaries())
	if err != nil {
		return err
	}
	defer editor.Close()
	return r.chatWithPerson(ctx, editor.Read)
}

// chatWithPipe takes every line as a message, so that no text is mistaken for a command.
func (r *terminal) chatWithPipe(ctx context.Context, lines *bufio.Scanner) error {
	for {
		text, err := scan(ctx, lines)
		if err == nil {
			err = r.reply(ctx, text)
		}
		if errors.Is(err, errEndOfChat) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

var errEndOfChat = errors.New("the chat has ended")

func (r *terminal) chatWithPerson(ctx context.Context, read func(context.Context) (string, error)) error {
	// A Ctrl-C that comes just too late for an answer must not end the program.
	cli.OnInterrupt(ctx, func() {})
	defer cli.OnInterrupt(ctx, nil)
	say("Type a message, or /help. Ctrl-C stops an answer, and Ctrl-D ends the chat.")
	for {
		text, err := read(ctx)
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case errors.Is(err, lineedit.ErrInterrupt):
			say("To leave, press Ctrl-D or type /bye.")
			continue
		case err == nil:
			err = r.takeTurn(ctx, text)
		}
		_, refused := errors.AsType[*prompt.RequestError](err)
		switch {
		case errors.Is(err, errEndOfChat):
			return nil
		case refused || errors.Is(err, schedule.ErrContextFull):
			say(err.Error())
		case err != nil:
			return err
		}
	}
}

// takeTurn obeys a command, or answers a message until Ctrl-C.
func (r *terminal) takeTurn(ctx context.Context, text string) error {
	if name, argument, ok := parseCommand(text); ok {
		return obey(r.talk, name, argument)
	}
	turn, stop := context.WithCancel(ctx)
	defer stop()
	cli.OnInterrupt(ctx, stop)
	err := r.reply(turn, text)
	if err != nil && turn.Err() != nil && ctx.Err() == nil {
		say("[stopped]")
		return nil
	}
	return err
}

func (r *terminal) reply(ctx context.Context, text string) error {
	if strings.TrimSpace(text) == "" {
		return nil
	}
	q, err := r.talk.ask(ctx, text)
	if err != nil {
		return err
	}
	return r.answer(ctx, q)
}

// history is the user's own. A chat goes on without it if it cannot be opened.
func (r *terminal) history() *lineedit.History {
	if r.settings.NoHistory {
		return new(lineedit.History)
	}
	dir, err := os.UserConfigDir()
	if err == nil {
		var history *lineedit.History
		if history, err = lineedit.OpenHistory(filepath.Join(dir, "weft")); err == nil {
			return history
		}
	}
	say("What you type will not be saved: " + err.Error())
	return new(lineedit.History)
}

// scan waits for a line or for ctx to end. Standard input cannot be interrupted,
// so in that case the read is left to end with the process.
func scan(ctx context.Context, lines *bufio.Scanner) (string, error) {
	scanned := make(chan bool, 1)
	go func() { scanned <- lines.Scan() }()
	select {
	case more := <-scanned:
		if !more {
			return "", cmp.Or(lines.Err(), errEndOfChat)
		}
		return lines.Text(), nil
	case <-ctx.Done():
		return "", ctx.Err()
	}
}
