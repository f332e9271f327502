// Package chat turns a conversation into a prompt with the model's own Jinja
// template, as transformers does.
//
// A template comes with a downloaded model, so it is not trusted. It has no way
// to reach a file, and it runs in a short-lived copy of this program with
// limits on time, memory and output. Importing the package is all it takes for
// a program to serve as that copy.
package chat

import (
	"errors"
	"fmt"
	"strings"

	"github.com/weft/weft/internal/llm/tokenizer"
)

// ErrNoTemplate means that the model has no chat template, so its prompt is raw text.
var ErrNoTemplate = errors.New("the model has no chat template")

// Role says who wrote a message.
type Role string

// The roles.
const (
	System    Role = "system"
	User      Role = "user"
	Assistant Role = "assistant"
)

// Message is one turn of a conversation.
type Message struct {
	Role    Role
	Content string
}

// Template is a model's chat template. It is safe for concurrent use.
type Template struct {
	tokenizer *tokenizer.Tokenizer
	source    string
	guard     guard
	limits    limits
}

// New returns the template that came with tok, or ErrNoTemplate.
func New(tok *tokenizer.Tokenizer) (*Template, error) {
	source := tok.ChatTemplate()
	if strings.TrimSpace(source) == "" {
		return nil, ErrNoTemplate
	}
	if len(source) > maxSourceBytes {
		return nil, fmt.Errorf("the model's chat template has %d bytes, and the limit is %d", len(source), maxSourceBytes)
	}
	return &Template{tok, source, newGuard(source, tok.Controls()), defaultLimits}, nil
}

// Render returns the text that asks the model to answer messages. It is for
// display: only Encode keeps a message's text from becoming control tokens.
func (t *Template) Render(messages []Message) (string, error) {
	text, _, err := t.render(messages)
	return text, err
}

// Encode returns the tokens that ask the model to answer messages. The
// template's own control tokens are parsed; any spelled in a message stay text.
func (t *Template) Encode(messages []Message) ([]int32, error) {
	text, guarded, err := t.render(messages)
	if err != nil {
		return nil, err
	}
	return t.tokenizer.EncodeGuarded(text, guarded), nil
}

func (t *Template) render(messages []Message) (text string, guarded []int, err error) {
	if err := check(messages); err != nil {
		return "", nil, err
	}
	masked, originals, err := t.guard.mask(messages)
	if err != nil {
		return "", nil, err
	}
	tok := t.tokenizer
	text, err = job{t.source, tok.Token(tok.BOS()), tok.Token(tok.EOS()), masked, t.limits}.runInChild()
	if err != nil {
		return "", nil, fmt.Errorf("the model's chat template: %w", err)
	}
	text, guarded = unmask(text, originals)
	return text, guarded, nil
}

func check(messages []Message) error {
	size := 0
	for i, m := range messages {
		if m.Role != System && m.Role != User && m.Role != Assistant {
			return fmt.Errorf("message %d has the role %q: use system, user or assistant", i+1, m.Role)
		}
		size += len(m.Content)
	}
	switch {
	case len(messages) == 0:
		return errors.New("a chat needs at least one message")
	case len(messages) > maxMessages || size > maxContentBytes:
		return fmt.Errorf("the chat has %d messages of %d bytes in all, and the limits are %d and %d: shorten it",
			len(messages), size, maxMessages, maxContentBytes)
	}
	return nil
}
