package prompt

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var (
	expressionToken = regexp.MustCompile(`(?s)'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\|\s*\w+|\.\w+\(?|\w+|.`)
	nameOrString    = regexp.MustCompile(`^["'_A-Za-z]`)
	operatorWord    = regexp.MustCompile(`^(?:and|or|not|in|is|if|elif|else)$`)
)

// redirect turns x|tojson into x|_weft_tojson, and x.split(y) into _weft_split(x,y).
func redirect(body string) string {
	tokens := tokenize(printOperands(redirectTests(tokenize(body))))
	// For each open bracket, where the operand that is being read began, or -1.
	operands := []int{-1}
	for i, token := range tokens {
		operand := &operands[len(operands)-1]
		switch c := token[0]; {
		case c == '|':
			if name := strings.TrimSpace(token[1:]); pythonFilters[name] != nil {
				tokens[i] = "|" + builtinPrefix + name
			}
		case c == '.' && strings.HasSuffix(token, "("):
			if name := token[1 : len(token)-1]; pythonMethods[name].call != nil && *operand >= 0 {
				tokens[*operand] = builtinPrefix + name + "(" + tokens[*operand]
				tokens[i] = ","
			}
			operands = append(operands, -1)
		case c == '.':
		case c == '(' || c == '[' || c == '{':
			if *operand < 0 {
				*operand = i
			}
			operands = append(operands, -1)
		case c == ')' || c == ']' || c == '}':
			operands = operands[:max(1, len(operands)-1)]
		case nameOrString.MatchString(token) && !operatorWord.MatchString(token):
			*operand = i
		default:
			*operand = -1
		}
	}
	return strings.Join(tokens, "")
}

func tokenize(body string) []string { return expressionToken.FindAllString(body, -1) }

// nextToken returns the index of the first token from i on that is not a space, and that token.
func nextToken(tokens []string, i int) (int, string) {
	for ; i < len(tokens); i++ {
		if strings.TrimSpace(tokens[i]) != "" {
			return i, tokens[i]
		}
	}
	return len(tokens), ""
}

// redirectTests turns x is not number into x|_weft_is_number(false). It also names
// the test in selectattr('a'), without which the engine panics, and sends map('upper') to mapFilter.
func redirectTests(tokens []string) []string {
	for i, token := range tokens {
		j, next := nextToken(tokens, i+1)
		k, second := nextToken(tokens, j+1)
		l, third := nextToken(tokens, k+1)
		switch name := strings.Join(strings.Fields(token), ""); {
		case token == "is" && pythonTests[next] != nil:
			tokens[i], tokens[j] = "", "|"+builtinPrefix+"is_"+next+"(true)"
		case token == "is" && next == "not" && pythonTests[second] != nil:
			tokens[i], tokens[j], tokens[k] = "", "", "|"+builtinPrefix+"is_"+second+"(false)"
		case (name == "|selectattr" || name == "|rejectattr") && next == "(" && third == ")":
			tokens[l] = ", 'truthy')"
		case name == "|map" && next == "(" && pythonFilters[strings.Trim(second, `'"`)] != nil:
			tokens[i] = "|" + builtinPrefix + "map"
		}
	}
	return tokenize(strings.Join(tokens, ""))
}

// printOperands turns a ~ b into a|string ~ b|string, since the engine prints None and numbers in its own way.
func printOperands(tokens []string) string {
	wrapped := slices.Clone(tokens)
	if slices.ContainsFunc(tokens, func(token string) bool { return strings.ContainsAny(token[:1], "*/%-") }) {
		return strings.Join(tokens, "") // a filter would bind tighter than the arithmetic
	}
	for i, token := range tokens {
		if token != "~" {
			continue
		}
		wrapped[i] = "|string ~"
		wrapped[operandEnd(tokens, i+1)-1] += "|string"
	}
	return strings.Join(wrapped, "")
}

// operandEnd returns where the operand that starts at i ends, with its attributes, calls and filters.
func operandEnd(tokens []string, i int) (end int) {
	end = i
	for depth, first := 0, true; ; first = false {
		at, token := nextToken(tokens, end)
		if token == "" || depth == 0 && !first && !strings.ContainsAny(token[:1], ".|([") {
			return end
		}
		switch end = at + 1; {
		case token[0] == '"' || token[0] == '\'':
		case strings.ContainsAny(token[len(token)-1:], "([{"):
			depth++
		case strings.ContainsAny(token, ")]}"):
			depth--
		}
	}
}

var (
	forStatement = regexp.MustCompile(`(?s)^\s*for\s+\(?([\w\s,]+?)\)?\s+in\b(.*)`)
	setStatement = regexp.MustCompile(`^\s*set\s+(\w+)\s*(?:=|$)`)
	keyword      = regexp.MustCompile(`\w+`)
)

// blocks rewrites the loops and macros of a template, which it is given tag by tag.
type blocks struct {
	out  []string
	open []block
}

// block is a loop or a macro.
type block struct {
	at           int // its opening tag in out
	targets, set []string
}

func (b *blocks) write(text string) { b.out = append(b.out, text) }

func statement(format string, args ...any) string {
	return "{% " + fmt.Sprintf(format, args...) + " %}"
}

func (b *blocks) statement(body string) {
	tag, last := statement("%s", redirect(body)), len(b.open)-1
	switch word := keyword.FindString(body); {
	case word == "for":
		loop := block{at: len(b.out)}
		if parts := forStatement.FindStringSubmatch(body); parts != nil {
			loop.targets = keyword.FindAllString(parts[1], -1)
			tag = cmp.Or(filteredPairs(loop.targets, parts[2]), tag)
		}
		b.open = append(b.open, loop)
	case word == "macro":
		b.open = append(b.open, block{at: len(b.out)})
		tag += "{{ " + builtinPrefix + "nest(1) }}"
	case last < 0:
	case word == "set":
		if parts := setStatement.FindStringSubmatch(body); parts != nil {
			b.open[last].set = append(b.open[last].set, parts[1])
		}
	case word == "endfor":
		b.resetEachPass(b.open[last])
		b.open = b.open[:last]
	case word == "endmacro":
		tag, b.open = "{{ "+builtinPrefix+"nest(-1) }}"+tag, b.open[:last]
	}
	b.write(tag)
}

// resetEachPass makes a loop forget what it set in one pass before the next. The
// engine would carry it over, and so give one message's text to another.
func (b *blocks) resetEachPass(loop block) {
	slices.Sort(loop.set)
	for _, name := range slices.Compact(loop.set) {
		if !slices.Contains(loop.targets, name) {
			saved := fmt.Sprint(builtinPrefix, loop.at, "_", name)
			b.out[loop.at] = statement("set %s = %s", saved, name) + b.out[loop.at] + statement("set %s = %s", name, saved)
		}
	}
}

// filteredPairs rewrites "for k, v in pairs if test", where the engine hides k
// and v from the test. It returns "" for any other loop.
func filteredPairs(targets []string, rest string) string {
	const pair = builtinPrefix + "pair"
	tokens := tokenize(rest)
	test := slices.Index(tokens, "if")
	if len(targets) != 2 || test < 0 {
		return ""
	}
	for i := test; i < len(tokens); i++ {
		if target := slices.Index(targets, tokens[i]); target >= 0 {
			tokens[i] = fmt.Sprintf("%s[%d]", pair, target)
		}
	}
	return statement("for %s in %s", pair, redirect(strings.Join(tokens, ""))) +
		statement("set %s = %s[0]", targets[0], pair) + statement("set %s = %s[1]", targets[1], pair)
}
