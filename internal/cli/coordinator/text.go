package coordinator

import (
	"fmt"
	"io"
	"strings"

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
