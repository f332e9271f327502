package api

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"unicode/utf8"

	"github.com/weft/weft/internal/api/openai"
	"github.com/weft/weft/internal/api/request"
	"github.com/weft/weft/internal/llm/runner"
	"github.com/weft/weft/internal/llm/tokenizer"
)

func (s *server) completeText(w http.ResponseWriter, r *http.Request) error {
	req, err := read(s.room, w, r, openai.ParseText)
	if err != nil {
		return err
	}
	choices := new(textChoices)
	prepare := func(_ context.Context, m *runner.Runner) ([]runner.Prompt, error) { return choices.prepare(m, req) }
	return s.generate(w, r, req.Generation, prepare, func(j *job) writer {
		choices.job = j
		c := &completionWriter[openai.TextChoice]{job: j, chunk: choices.write, choice: choices.write}
		return c.named("cmpl-", "text_completion", "text_completion")
	})
}

type textChoices struct {
	*job
	choices []textProgress
}

func (t *textChoices) prepare(m *runner.Runner, req openai.TextRequest) (prompts []runner.Prompt, err error) {
	for _, in := range req.Prompts {
		p, err := textPrompt(m, in, req.Suffix, !req.NoSpecial)
		if err != nil {
			return nil, err
		}
		if in.Tokens != nil {
			in.Text = m.Tokenizer.Decode(in.Tokens)
		}
		progress := textProgress{offset: utf8.RuneCountInString(in.Text)}
		if req.Echo {
			progress.echo = in.Text
		}
		prompts = append(prompts, p)
		for range req.Choices {
			t.choices = append(t.choices, progress)
		}
	}
	return prompts, nil
}

// textPrompt goes on from an input or, with a suffix, fills in what lies between the two.
func textPrompt(m *runner.Runner, in request.Input, suffix string, addSpecial bool) (runner.Prompt, error) {
	if suffix == "" {
		tokens, err := tokensOf(in, m.Tokenizer, m.Network, tokenizer.Options{AddSpecial: addSpecial, ParseSpecial: true})
		return runner.Prompt{Tokens: tokens, Continuation: true}, err
	}
	if err := checkBytes(in.Param(), len(in.Text)+len(suffix), m.Network); err != nil {
		return runner.Prompt{}, err
	}
	p, _, err := m.Infill(runner.Infill{Prefix: in.Text, Suffix: suffix})
	if err != nil {
		return p, request.Invalid("suffix", "is not supported: %v", err).WithCode("unsupported_parameter")
	}
	return p, checkTokens(in.Param(), p.Tokens, m.Network)
}

type textProgress struct {
	echo   string // yet to be written
	offset int    // of the next token, in characters from the start of the prompt
}

func (t *textChoices) write(e runner.Event) openai.TextChoice {
	progress := &t.choices[e.Answer]
	var text strings.Builder
	text.WriteString(progress.echo)
	progress.echo = ""
	for _, d := range e.Deltas {
		text.WriteString(d.Text)
	}
	c := openai.TextChoice{Index: e.Answer, Text: text.String(), FinishReason: finishReasons[e.Finish]}
	if t.LogProbs {
		c.LogProbs = t.logProbsOf(e, progress)
	}
	return c
}

func (t *textChoices) logProbsOf(e runner.Event, progress *textProgress) *openai.TextLogProbs {
	n := len(e.Tokens)
	all := &openai.TextLogProbs{Tokens: make([]string, n), LogProbs: make([]float32, n), Top: make([]map[string]float32, n), Offsets: make([]int, n)}
	for i, token := range e.Tokens {
		text := tokenText(t.tokenizer, token.ID)
		all.Tokens[i], all.LogProbs[i], all.Offsets[i] = text, writable(token.LogProb), progress.offset
		all.Top[i] = map[string]float32{}
		for _, other := range token.Top {
			all.Top[i][keyFor(tokenText(t.tokenizer, other.ID))] = writable(other.LogProb)
		}
		all.Top[i][keyFor(text)] = all.LogProbs[i]
		for _, b := range []byte(text) {
			if utf8.RuneStart(b) {
				progress.offset++
			}
		}
	}
	return all
}

// keyFor spells a part of a character as OpenAI does, so that two such tokens stay two keys.
func keyFor(text string) string {
	if utf8.ValidString(text) {
		return text
	}
	key := "bytes:"
	for _, b := range []byte(text) {
		key += fmt.Sprintf(`\x%02x`, b)
	}
	return key
}
