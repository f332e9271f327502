package reply

import "strings"

// jsonScanner finds where an object ends, in a text that grows.
type jsonScanner struct {
	done, depth int
	quoting
}

// quoting follows JSON in and out of its strings.
type quoting struct{ inString, escaped bool }

func (q *quoting) add(b byte) {
	if b == '"' && !q.escaped {
		q.inString = !q.inString
	}
	q.escaped = q.inString && !q.escaped && b == '\\'
}

type scanResult int

const (
	unfinished scanResult = iota
	finished
	broken
)

func (s *jsonScanner) scan(text string) scanResult {
	for ; s.done < len(text); s.done++ {
		switch c := text[s.done]; {
		case s.depth == 0 && c != '{':
			return broken
		case s.inString || c == '"':
			s.add(c)
		case c == '{' || c == '[':
			s.depth++
		case c == '}' || c == ']':
			if s.depth--; s.depth == 0 {
				s.done++
				return finished
			}
		case strings.IndexByte(spaces+",:+-.0123456789Etruefalsn", c) < 0:
			return broken
		}
	}
	return unfinished
}
