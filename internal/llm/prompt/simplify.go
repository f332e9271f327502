package prompt

import (
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

const tagBody = `(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^'"])*?`

var (
	jinjaTag    = regexp.MustCompile(`(?s)\{#.*?#\}|\{\{` + tagBody + `\}\}|\{%` + tagBody + `%\}`)
	jinjaEscape = regexp.MustCompile(`(?s)\\(?:u[[:xdigit:]]{4}|U[[:xdigit:]]{8}|x[[:xdigit:]]{2}|.)`)
	lineEnds    = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	quoter      = strings.NewReplacer(`\`, `\\`, `"`, `\"`, `'`, `\'`, "\n", `\n`)
)

// simplify settles what the engine does otherwise than Jinja. It applies
// whitespace control, with trim_blocks and lstrip_blocks on, and quotes the text
// that remains so that the engine leaves it alone; it expands Python's escapes
// in strings; and it applies the rewrites of rewrite.go. Lines keep their numbers.
func simplify(source string) string {
	source = strings.TrimSuffix(lineEnds.Replace(source), "\n")
	var out blocks
	previous, done := "", 0
	text := func(raw, next string) {
		out.write(`{{"` + quoter.Replace(trimText(previous, raw, next)) + `"` + strings.Repeat("\n", strings.Count(raw, "\n")) + `}}`)
	}
	for _, span := range jinjaTag.FindAllStringIndex(source, -1) {
		tag := source[span[0]:span[1]]
		text(source[done:span[0]], tag)
		body := tag[2 : len(tag)-2]
		if body != "" && (body[0] == '-' || body[0] == '+') {
			body = body[1:]
		}
		body = jinjaEscape.ReplaceAllStringFunc(strings.TrimRight(body, "-+"), expandEscape)
		switch tag[1] {
		case '{':
			out.write("{{ (" + redirect(body) + ")|" + builtinPrefix + "string }}")
		case '%':
			out.statement(body)
		default:
			out.write("{# " + body + " #}")
		}
		previous, done = tag, span[1]
	}
	if rest := source[done:]; strings.Contains(rest, "{{") || strings.Contains(rest, "{%") {
		return strings.Join(out.out, "") + rest // an unclosed tag, for the engine to report
	}
	text(source[done:], "")
	return strings.Join(out.out, "")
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
