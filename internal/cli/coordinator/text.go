package coordinator

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxText is the most text that a command reads.
const maxText = 64 << 20

// decoded reads text as editors save it, with or without a byte order mark.
func decoded(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

func readText(r io.Reader, what string) (string, error) {
	text, err := io.ReadAll(io.LimitReader(r, maxText+1))
	if err != nil {
		return "", fmt.Errorf("reading %s: %w", what, err)
	}
	if len(text) > maxText {
		return "", fmt.Errorf("%s is over the limit of %d MiB: pass a part of it", what, maxText>>20)
	}
	return string(text), nil
}

// readProse reads text whose line endings are not meant as a part of it.
func readProse(r io.Reader, what string) (string, error) {
	text, err := readText(decoded(r), what)
	return strings.ReplaceAll(text, "\r\n", "\n"), err
}

// readPrompt joins the arguments and any text that is piped in. With no
// arguments it reads nothing, since standard input then holds a chat.
func readPrompt(ctx context.Context, args []string) (string, error) {
	prompt := strings.Join(args, " ")
	if prompt == "-" {
		return awaitInput(ctx)
	}
	if len(args) == 0 || !isPiped(os.Stdin) {
		return prompt, nil
	}
	input, err := awaitInput(ctx)
	if err != nil || strings.TrimSpace(input) == "" {
		return prompt, err
	}
	if prompt == "" {
		return input, nil
	}
	return prompt + "\n\n" + input, nil
}

// isPiped is false for a terminal and for /dev/null, which under nohup cannot even be read.
func isPiped(f *os.File) bool {
	info, err := f.Stat()
	return err == nil && info.Mode()&os.ModeDevice == 0
}

// awaitInput reads all of standard input. A pipe that was left open looks just
// like a slow writer, whose text must not be lost, so it waits and says why.
// The read cannot be interrupted: if ctx ends, it is left to end with the process.
func awaitInput(ctx context.Context) (string, error) {
	type result struct {
		text string
		err  error
	}
	read := make(chan result, 1)
	go func() {
		text, err := readProse(os.Stdin, "standard input")
		read <- result{text, err}
	}()
	for slow := time.After(2 * time.Second); ; {
		select {
		case r := <-read:
			return r.text, r.err
		case <-ctx.Done():
			return "", ctx.Err()
		case <-slow:
			if !isTerminal(os.Stdin) {
				fmt.Fprintf(os.Stderr, "Waiting for standard input to end. If it is no part of the prompt, run with <%s.\n", os.DevNull)
			}
		}
	}
}
