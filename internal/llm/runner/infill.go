package runner

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/weft/weft/internal/llm/reply"
	"github.com/weft/weft/internal/llm/tokenizer"
)

// errNoInfill means that a model was not trained to fill in a text.
var errNoInfill = errors.New("the model has no tokens for filling in the middle of a text: serve one that has, such as Qwen2.5-Coder")

// Infill asks for the text between a prefix and a suffix.
type Infill struct {
	Prefix, Suffix string
	// Editor, if set, has the prompt cut to fit, with other files before it.
	Editor *Editor
}

// Editor is what an editor adds to an Infill.
type Editor struct {
	Typed    string // the start of the middle, which the answer goes on from
	Snippets []Snippet
	LineLimits
}

// Snippet is a part of another file.
type Snippet struct{ Name, Text string }

// LineLimits end an answer between two of its lines. Zero turns each off.
type LineLimits struct {
	Indent int           // a line that starts with fewer spaces or tabs is left out
	Time   time.Duration // from the first token
}

const (
	// cursorTokens bounds the text round the cursor, which is computed again after most edits.
	cursorTokens = 2048
	answerTokens = 512 // the room that an editor's prompt leaves
)

// Infill returns the prompt, and whether any text was cut. The caller checks that it fits.
func (r *Runner) Infill(in Infill) (p Prompt, cut bool, err error) {
	marks, ok := r.Tokenizer.Infill()
	if !ok {
		return p, false, errNoInfill
	}
	p.Continuation = true
	p.ends = []int32{marks.Prefix, marks.Suffix, marks.Middle, marks.Repository, marks.Separator, marks.Pad}
	if framed := r.Tokenizer.Encode("", tokenizer.Options{AddSpecial: true}); len(framed) > 0 && framed[0] == r.Tokenizer.BOS() {
		p.Tokens = framed[:1]
	}
	c := &cutter{Tokenizer: r.Tokenizer}
	var project, prefix, suffix []int32
	if e := in.Editor; e == nil {
		prefix, suffix = c.encode(in.Prefix), c.encode(in.Suffix)
	} else {
		const markTokens = 3
		context := r.Network.Limits.Context
		// The shares are fixed, so that typing does not move the snippets out of the prefix cache.
		room := max(context-min(context/4, answerTokens)-len(p.Tokens)-markTokens, 0)
		near := min(room, cursorTokens)
		typed := c.last(e.Typed, near*3/4)
		prefix, suffix = append(c.last(in.Prefix, near*3/4-len(typed)), typed...), c.first(in.Suffix, near/4)
		project, p.lines = c.project(e.Snippets, marks, room-near), e.LineLimits
	}
	prefix, suffix = slices.Insert(prefix, 0, marks.Prefix), slices.Insert(suffix, 0, marks.Suffix)
	if marks.SuffixFirst {
		p.Tokens = slices.Concat(p.Tokens, project, suffix, prefix)
	} else {
		p.Tokens = slices.Concat(p.Tokens, project, prefix, suffix, []int32{marks.Middle})
	}
	return p, c.cut, nil
}

// cutter encodes as much of a text as there is room for.
type cutter struct {
	*tokenizer.Tokenizer
	cut bool
}

// mostBytes spares encoding megabytes to keep a few tokens. Few texts have half as many to a token.
const mostBytes = 16

func (c *cutter) encode(text string) []int32 { return c.Encode(text, tokenizer.Options{}) }

func (c *cutter) first(text string, room int) []int32 {
	kept := strings.ToValidUTF8(text[:min(len(text), room*mostBytes)], "")
	tokens := c.encode(kept)
	c.cut = c.cut || len(kept) < len(text) || len(tokens) > room
	return tokens[:min(len(tokens), room)]
}

func (c *cutter) last(text string, room int) []int32 {
	kept := strings.ToValidUTF8(text[max(len(text)-room*mostBytes, 0):], "")
	tokens := c.encode(kept)
	c.cut = c.cut || len(kept) < len(text) || len(tokens) > room
	return tokens[max(len(tokens)-room, 0):]
}

// project lays snippets out as the files of a repository, and leaves out the earliest
// if it must. Its names are llama-server's, so that a model completes alike in both.
func (c *cutter) project(snippets []Snippet, marks tokenizer.Infill, room int) []int32 {
	var parts [][]int32 // the last first
	add := func(part []int32) bool {
		fits := len(part) <= room
		if fits {
			parts, room = append(parts, part), room-len(part)
		}
		return fits
	}
	heading := func(mark int32, name string) []int32 {
		if mark == tokenizer.None {
			return nil
		}
		return append([]int32{mark}, c.encode(name+"\n")...)
	}
	add(heading(marks.Separator, "filename"))
	for _, s := range slices.Backward(snippets) {
		head := heading(marks.Separator, s.Name)
		if head == nil {
			head = c.encode("\n\n--- snippet ---\n\n")
		}
		if room <= len(head) {
			c.cut = true
			break
		}
		add(append(head, c.last(s.Text, room-len(head))...))
	}
	add(heading(marks.Repository, "myproject"))
	slices.Reverse(parts)
	return slices.Concat(parts...)
}

// lineLimiter holds one answer to its LineLimits.
type lineLimiter struct {
	LineLimits
	started time.Time
	owed    int // of the present line's indent
	reached bool
}

func (l *lineLimiter) filter(deltas []reply.Delta) []reply.Delta {
	if l.LineLimits == (LineLimits{}) {
		return deltas
	}
	if l.started.IsZero() {
		l.started = time.Now()
	}
	for i := range deltas {
		deltas[i].Text = l.push(deltas[i].Text)
	}
	return deltas
}

func (l *lineLimiter) push(text string) string {
	for at := range len(text) {
		switch c := text[at]; {
		case l.reached:
			return text[:at]
		case c == ' ' || c == '\t':
			l.owed--
		case l.owed > 0:
			l.reached = true
			return text[:at]
		case c == '\n':
			l.owed, l.reached = l.Indent, l.Time > 0 && time.Since(l.started) > l.Time
		}
	}
	return text
}
