package coordinator

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/internal/llm/prompt"
	"github.com/weft/weft/internal/llm/runner"
	"github.com/weft/weft/internal/llm/schedule"
	"github.com/weft/weft/internal/llm/tokenizer"
)

// conversation turns what a user says into prompts. Without a template, each
// message is a prompt by itself.
type conversation struct {
	model    *runner.Runner
	images   []prompt.Image // for the first message that is answered
	template *prompt.Template
	context  int
	canGrow  bool // the model was trained for a longer context
	system   string
	turns    []prompt.Message // questions and their answers, in pairs
	asked    []prompt.Message // the turns of the latest prompt, which count once it is answered
}

// question is a prompt, and the messages that it was made from, if a template made it.
type question struct {
	runner.Prompt
	messages []prompt.Message
}

const needsTemplate = " needs a chat template, and there is none or --raw is set: put the text in the prompt"

func newConversation(m *runner.Runner, s *cli.Run, images []prompt.Image) (c *conversation, err error) {
	if err := m.ReadTokenizer(); err != nil {
		return nil, err
	}
	c = &conversation{model: m, images: images, context: m.Network.Limits.Context, canGrow: int64(m.Network.Limits.Context) < m.Model.Config.Context}
	if !s.Raw {
		if c.template = m.Template; m.NoTemplate != nil && !errors.Is(m.NoTemplate, prompt.ErrNoTemplate) {
			return nil, fmt.Errorf("%s: %w", m.Model.Path, m.NoTemplate)
		}
	}
	if len(images) > 0 && c.template == nil {
		return nil, errors.New("--image needs a chat template, and there is none or --raw is set: use a chat model, without --raw")
	}
	if c.system = s.System; c.system != "" && c.template == nil {
		return nil, errors.New("--system" + needsTemplate)
	}
	return c, nil
}

// ask returns the prompt for a message. The oldest turns make way for it, and
// for an answer, if they must.
func (c *conversation) ask(ctx context.Context, text string) (question, error) {
	if c.template == nil {
		tokens := c.model.Tokenizer.Encode(text, tokenizer.Options{AddSpecial: true, ParseSpecial: true})
		return question{Prompt: runner.Prompt{Tokens: tokens, Continuation: true}}, c.checkFit(tokens)
	}
	for turns := append(slices.Clone(c.turns), prompt.Message{Role: prompt.User, Content: text, Images: c.images}); ; turns = turns[2:] {
		p, err := c.model.Prepare(ctx, prompt.Request{Messages: c.withSystem(turns)})
		if err != nil {
			return question{}, err
		}
		if answerRoom := c.context / 8; len(turns) > 1 && len(p.Tokens) > c.context-answerRoom {
			continue
		}
		if err := c.checkFit(p.Tokens); err != nil {
			return question{}, err
		}
		if dropped := len(c.turns) + 1 - len(turns); dropped > 0 {
			fmt.Fprintf(os.Stderr, "The context is nearly full, so the %d oldest messages are forgotten.\n", dropped)
		}
		c.asked = turns
		return question{p, c.withSystem(turns)}, nil
	}
}

func (c *conversation) withSystem(turns []prompt.Message) []prompt.Message {
	if c.system == "" {
		return turns
	}
	return slices.Concat([]prompt.Message{{Role: prompt.System, Content: c.system}}, turns)
}

func (c *conversation) clear() { c.turns = nil }

func (c *conversation) checkFit(tokens []int32) error {
	if len(tokens) > c.context {
		return fmt.Errorf("%w: the prompt has %d tokens and the context holds %d: %s", schedule.ErrContextFull, len(tokens), c.context, c.advice())
	}
	return nil
}

// advice says how to make room in the context.
func (c *conversation) advice() string {
	if c.canGrow {
		return "raise --context, or shorten the prompt"
	}
	return "shorten the prompt"
}

func (c *conversation) record(answer, reasoning string) {
	if c.template != nil {
		c.turns = slices.Concat(c.asked, []prompt.Message{{Role: prompt.Assistant, Content: answer, Reasoning: reasoning}})
		c.images = nil
	}
}
