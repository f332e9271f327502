package prompt

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/weft/weft/internal/llm/tokenizer"
)

// ErrTooLong means that a chat cannot fit the Context of its request.
var ErrTooLong = errors.New("the chat is longer than the model's maximum context length")

const (
	// Ordinary text has about 4 bytes a token, so a chat that fits is seldom tokenized twice.
	uncountedBytesPerToken = 8
	countedChunkBytes      = 4 << 10
	// A text's ends may join their neighbours in the prompt, and so take fewer tokens there.
	edgeTokens = 2
	// Names and ids up to this long are not counted, since most templates leave them out.
	shortName = 256
)

// budget counts down a context by the fewest tokens that the parts of a chat
// can take. It stops at zero, so a chat that is far too long costs little to refuse.
type budget struct {
	tokenizer *tokenizer.Tokenizer
	context   int
	left      float64
	// Texts are tokenized only in a chat whose size is suspect. JSON is always
	// counted, because a value takes a template far more memory than its text.
	tokenize bool
}

func (t *Template) newBudget(context, bytes int) *budget {
	return &budget{t.tokenizer, context, float64(context), bytes/uncountedBytesPerToken > context}
}

func (b *budget) err() error {
	if b.left >= 0 {
		return nil
	}
	return &RequestError{"messages", fmt.Errorf("%w of %d tokens: shorten it", ErrTooLong, b.context)}
}

func (b *budget) text(text string) {
	if !b.tokenize || len(text) <= edgeTokens {
		return
	}
	for text = strings.TrimSpace(text); text != "" && b.left >= 0; {
		chunk := text[:min(len(text), countedChunkBytes)]
		text = text[len(chunk):]
		// A cut can fall inside a character, whose bytes would then be a token each.
		tokens := b.tokenizer.Encode(strings.ToValidUTF8(chunk, ""), tokenizer.Options{ParseSpecial: true})
		b.left -= float64(max(0, len(tokens)-edgeTokens))
	}
}

func (b *budget) name(name string) {
	if len(name) > shortName {
		b.text(name)
	}
}

// json counts values as a template writes them, without the sender's spaces and escapes.
func (b *budget) json(text string) {
	const mostBracketsInAToken, shortNumber = 4, 24
	for token := range jsonTokens(text) {
		switch c := token[0]; {
		case b.left < 0:
			return
		case c == ',' || c == ':':
			b.left--
		case c == '[' || c == '{':
			if len(token) == 1 {
				b.left -= 1.0 / mostBracketsInAToken
			}
		case c == '"' && b.tokenize:
			b.text(unquote(token))
		case len(token) > shortNumber:
			b.text(token)
		}
	}
}

func (b *budget) message(m Message) {
	opening, thought, closing := m.splitThought()
	b.left--
	b.text(m.Content[len(opening)+len(thought)+len(closing):])
	b.name(m.Name)
	b.name(m.ToolCallID)
	for _, call := range m.ToolCalls {
		b.left -= 4 // the name, the arguments, and what sets each apart
		b.name(call.ID)
		b.name(call.Name)
		if json.Valid([]byte(call.Arguments)) {
			b.json(call.Arguments)
		} else {
			b.text(call.Arguments)
		}
	}
}

// fit refuses a job that cannot fit a context, before the job is copied and parsed.
func (j *job) fit(ctx context.Context, b *budget) error {
	for _, tool := range j.Tools {
		b.text(tool.Description)
		b.json(string(tool.Parameters))
	}
	for _, value := range j.Variables {
		b.json(string(value))
	}
	reasoning := 0
	for _, m := range j.Messages {
		if b.message(m); b.left < 0 {
			break
		}
		_, thought, _ := m.splitThought()
		reasoning += len(m.Reasoning) + len(thought)
	}
	if b.left >= 0 && reasoning/uncountedBytesPerToken > b.context {
		return j.fitReasoning(ctx, b)
	}
	return b.err()
}

// fitReasoning counts the reasoning that the template shows, and takes the rest out of the job.
func (j *job) fitReasoning(ctx context.Context, b *budget) error {
	o, trial := newOutline(j.Messages, j.Tools), *j
	trial.Messages, trial.Tools = o.messages, o.tools
	out, err := trial.render(ctx, true)
	if err != nil {
		return err
	}
	j.Messages = slices.Clone(j.Messages)
	for i, end := range o.find(out.Text) {
		m, kind := &j.Messages[o.marks[i].message], o.marks[i].kind
		opening, thought, _ := m.splitThought()
		switch shown := end > 0; {
		case kind == reasoningMark && shown:
			b.text(m.Reasoning)
		case kind == reasoningMark:
			m.Reasoning = filler
		case kind == thoughtMark && shown:
			b.text(thought)
		case kind == thoughtMark:
			m.Content = opening + filler + m.Content[len(opening)+len(thought):]
		}
	}
	return b.err()
}
