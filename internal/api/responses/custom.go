package responses

import (
	"regexp"
	"strings"

	"github.com/tidwall/gjson"
)

var (
	inputOpening = regexp.MustCompile(`^\s*\{\s*"input"\s*:\s*"`)
	surrogate    = regexp.MustCompile(`(?i)^\\ud[89a-f]`)
)

// customInput takes a custom tool's text out of the function call that carries it, as that is written.
type customInput struct {
	text           strings.Builder
	held           string // JSON that is not yet decoded
	opened, closed bool   // the string
}

// add returns the text that a piece of the arguments completes.
func (c *customInput) add(piece string) string {
	if c.closed {
		return ""
	}
	if c.held += piece; !c.opened {
		opening := inputOpening.FindString(c.held)
		if c.held, c.opened = c.held[len(opening):], opening != ""; !c.opened {
			return ""
		}
	}
	var end int
	end, c.closed = decodable(c.held)
	text := gjson.Parse(`"` + c.held[:end] + `"`).Str
	c.held = c.held[end:]
	c.text.WriteString(text)
	return text
}

// decodable is how much of the inside of a JSON string does not depend on what is still to come.
func decodable(text string) (end int, closed bool) {
	for at := 0; at < len(text); {
		size := 1
		switch {
		case text[at] == '"':
			return at, true
		case strings.HasPrefix(text[at:], `\u`):
			size = len(`\u0000`)
		case text[at] == '\\':
			size = len(`\n`)
		}
		if at += size; at <= len(text) && (size == 1 || !surrogate.MatchString(text[at-size:at])) {
			end = at
		}
	}
	return end, false
}

// end returns the text of a call that was not written in the usual way.
func (c *customInput) end() string {
	if c.opened || !gjson.Valid(c.held) {
		return ""
	}
	text := c.held
	if input := gjson.Get(c.held, "input"); input.Exists() {
		text = input.String()
	}
	c.text.WriteString(text)
	return text
}
