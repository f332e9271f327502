package api

import (
	"fmt"
	"net/http"
	"strings"
	"unicode/utf8"

	"github.com/weft/weft/internal/api/openai"
	"github.com/weft/weft/internal/llm/runner"
	"github.com/weft/weft/internal/llm/tokenizer"
)

func (s *server) complete(w http.ResponseWriter, r *http.Request) error {
	request, err := read(s.room, w, r, openai.ParseText)
	if err != nil {
		return err
	}
	o, err := s.order(r.Context(), request.Generation)
	if err != nil {
		return err
	}
	defer o.lease.Release()
	m := o.lease.Model
	writer := &textWriter{tokenizer: m.Tokenizer, logProbs: request.LogProbs}
	for _, in := range request.Prompts {
		tokens, err := tokensOf(in, m.Tokenizer, m.Network, tokenizer.Options{AddSpecial: !request.NoSpecial, ParseSpecial: true})
		if err != nil {
			return err
		}
		if in.Tokens != nil {
			in.Text = m.Tokenizer.Decode(tokens)
		}
		progress := textProgress{offset: utf8.RuneCountInString(in.Text)}
		if request.Echo {
			progress.echo = in.Text
		}
		o.prompts = append(o.prompts, runner.Prompt{Tokens: tokens, Continuation: true})
		for range request.Choices {
			writer.choices = append(writer.choices, progress)
		}
	}
	return respond(r.Context(), s, w, o, dialect[openai.TextChoice]{
		idPrefix: "cmpl-", object: "text_completion", chunkObject: "text_completion", chunk: writer.write, whole: writer.write,
	})
}

type textWriter struct {
	tokenizer *tokenizer.Tokenizer
	logProbs  bool
	choices   []textProgress
}

type textProgress struct {
	echo   string // yet to be written
	offset int    // of the next token, in characters from the start of the prompt
}

func (t *textWriter) write(e runner.Event) openai.TextChoice {
	progress := &t.choices[e.Answer]
	var text strings.Builder
	text.WriteString(progress.echo)
	progress.echo = ""
	for _, d := range e.Deltas {
		text.WriteString(d.Text)
	}
	c := openai.TextChoice{Index: e.Answer, Text: text.String(), FinishReason: finishReasons[e.Finish]}
	if t.logProbs {
		c.LogProbs = t.logProbsOf(e, progress)
	}
	return c
}

func (t *textWriter) logProbsOf(e runner.Event, progress *textProgress) *openai.TextLogProbs {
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
