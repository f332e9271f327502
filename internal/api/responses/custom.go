package responses

import (
	"regexp"
	"strings"

	"github.com/tidwall/gjson"
)

var inputOpening = regexp.MustCompile(`^\s*\{\s*"input"\s*:\s*"`)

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
	end := 0
	for end < len(c.held) && c.held[end] != '"' {
		size := unitBytes(c.held[end:])
		if end+size > len(c.held) {
			break
		}
		end += size
	}
	text := gjson.Parse(`"` + c.held[:end] + `"`).Str
	c.held = c.held[end:]
	c.closed = strings.HasPrefix(c.held, `"`)
	c.text.WriteString(text)
	return text
}

// unitBytes is how much of a JSON string must be decoded together. It may be more than there is.
func unitBytes(text string) int {
	const short, long = len(`\n`), len(`\u0000`)
	switch {
	case text[0] != '\\':
		return 1
	case !strings.HasPrefix(text, `\u`):
		return short
	case len(text) < long || !strings.EqualFold(text[2:3], "d") || !strings.Contains("89abAB", text[3:4]):
		return long
	case strings.HasPrefix(`\u`, text[long:min(len(text), long+short)]): // a surrogate's other half may follow
		return 2 * long
	}
	return long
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
