package runner

import (
	"strings"

	"github.com/weft/weft/internal/llm/reply"
)

// stopper ends a text at the first stop string to be completed, however the text
// is cut into pieces. It holds back what may be the start of one.
type stopper struct {
	stops   []string
	keep    bool // the stop string stays in the text
	held    string
	stopped bool
	met     string // the stop string that was completed
}

// push returns the text that is now known to come before any stop string.
func (s *stopper) push(piece string) string {
	text := s.held + piece
	cut, end := len(text), len(text)+1
	for _, stop := range s.stops {
		if at := strings.Index(text, stop); at >= 0 && (at+len(stop) < end || at+len(stop) == end && at < cut) {
			cut, end, s.stopped, s.met = at, at+len(stop), true, stop
		}
	}
	if s.stopped {
		if s.held = ""; s.keep {
			return text[:end]
		}
		return text[:cut]
	}
	for _, stop := range s.stops {
		for at := max(0, len(text)-len(stop)+1); at < cut; at++ {
			if strings.HasPrefix(stop, text[at:]) {
				cut = at
			}
		}
	}
	s.held = text[cut:]
	return text[:cut]
}

// filter applies the stop strings to the answer's text, and not to reasoning or tool calls.
func (s *stopper) filter(deltas []reply.Delta) (passed []reply.Delta) {
	for _, d := range deltas {
		if s.stopped {
			break
		}
		if d.Kind != reply.Answer {
			passed = append(append(passed, s.release()...), d)
		} else if d.Text = s.push(d.Text); d.Text != "" {
			passed = append(passed, d)
		}
	}
	return passed
}

// release returns what was held back, when the answer's text ends.
func (s *stopper) release() (held []reply.Delta) {
	if s.held != "" {
		held = []reply.Delta{{Kind: reply.Answer, Text: s.held}}
	}
	s.held = ""
	return held
}
