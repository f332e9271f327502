package chat

import (
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"github.com/ardanlabs/jinja"
)

// job is one rendering, as it is sent to the child process.
type job struct {
	Source, BOS, EOS string
	Messages         []Message
	Limits           limits
}

// run renders in this process, with no limits.
func (j job) run() (string, error) {
	template, err := jinja.Compile(simplify(j.Source))
	if err != nil {
		return "", err
	}
	messages := make([]jinja.Value, len(j.Messages))
	for i, m := range j.Messages {
		messages[i] = jinja.NewDict()
		messages[i].AsDict().Set("role", jinja.NewString(string(m.Role)))
		messages[i].AsDict().Set("content", jinja.NewString(m.Content))
	}
	values := map[string]jinja.Value{
		"messages":              jinja.NewList(messages),
		"add_generation_prompt": jinja.NewBool(true),
		"tools":                 jinja.None(),
		"documents":             jinja.None(),
	}
	for name, token := range map[string]string{"bos_token": j.BOS, "eos_token": j.EOS} {
		if token != "" {
			values[name] = jinja.NewString(token)
		}
	}
	return template.RenderValues(values)
}

const tagBody = `(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^'"])*?`

var (
	jinjaTag    = regexp.MustCompile(`(?s)\{#.*?#\}|\{\{` + tagBody + `\}\}|\{%` + tagBody + `%\}`)
	jinjaEscape = regexp.MustCompile(`(?s)\\(?:u[[:xdigit:]]{4}|U[[:xdigit:]]{8}|x[[:xdigit:]]{2}|.)`)
	lineEnds    = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	quoter      = strings.NewReplacer(`\`, `\\`, `"`, `\"`, `'`, `\'`, "\n", `\n`)
)

// simplify settles two things that the engine does otherwise than Jinja. It
// applies whitespace control, with trim_blocks and lstrip_blocks on, and quotes
// the text that remains so that the engine leaves it alone; and it expands
// Python's escapes in strings. Lines keep their numbers.
func simplify(source string) string {
	source = strings.TrimSuffix(lineEnds.Replace(source), "\n")
	var out strings.Builder
	previous, done := "", 0
	text := func(raw, next string) {
		out.WriteString(`{{"` + quoter.Replace(trimText(previous, raw, next)) + `"` + strings.Repeat("\n", strings.Count(raw, "\n")) + `}}`)
	}
	for _, span := range jinjaTag.FindAllStringIndex(source, -1) {
		tag := source[span[0]:span[1]]
		text(source[done:span[0]], tag)
		body := tag[2 : len(tag)-2]
		if body != "" && (body[0] == '-' || body[0] == '+') {
			body = body[1:]
		}
		body = jinjaEscape.ReplaceAllStringFunc(strings.TrimRight(body, "-+"), expandEscape)
		out.WriteString(tag[:2] + " " + body + " " + tag[len(tag)-2:])
		previous, done = tag, span[1]
	}
	if rest := source[done:]; strings.Contains(rest, "{{") || strings.Contains(rest, "{%") {
		return out.String() + rest // an unclosed tag, for the engine to report
	}
	text(source[done:], "")
	return out.String()
}

// trimText trims the text between two tags, either of which may be absent.
func trimText(previous, text, next string) string {
	startsLine := previous == ""
	if previous != "" {
		switch end := previous[len(previous)-3:]; {
		case end[0] == '-':
			text = strings.TrimLeftFunc(text, unicode.IsSpace)
		case end[0] != '+' && end[1] != '}':
			text, startsLine = strings.CutPrefix(text, "\n")
		}
	}
	switch {
	case next == "":
	case next[2] == '-':
		return strings.TrimRightFunc(text, unicode.IsSpace)
	case next[2] != '+' && next[1] != '{':
		line := strings.LastIndexByte(text, '\n') + 1
		if (line > 0 || startsLine) && strings.TrimSpace(text[line:]) == "" {
			return text[:line]
		}
	}
	return text
}

func expandEscape(escape string) string {
	r, _, _, err := strconv.UnquoteChar(escape, '"')
	if err != nil {
		return escape
	}
	return quoter.Replace(string(r))
}
