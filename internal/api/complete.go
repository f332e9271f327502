package api

import (
	"fmt"
	"net/http"
	"strings"
	"unicode/utf8"

	"github.com/weft/weft/internal/api/openai"
	"github.com/weft/weft/internal/llm/reply"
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
		for range request.Choices {
			o.choices = append(o.choices, choice{prompt: tokens, parser: plainText{m.Tokenizer.NewContinuation()}})
			writer.choices = append(writer.choices, progress)
		}
	}
	return respond(r.Context(), s, w, o, dialect[openai.TextChoice]{
		idPrefix: "cmpl-", object: "text_completion", chunkObject: "text_completion", chunk: writer.write, whole: writer.write,
	})
}

// plainText is the parser for which everything is the answer.
type plainText struct{ decoder *tokenizer.Decoder }

func (p plainText) Push(id int32) []reply.Delta { return answer(p.decoder.Push(id)) }
func (p plainText) Flush() []reply.Delta        { return answer(p.decoder.Flush()) }
func (plainText) Calls() int                    { return 0 }

func answer(text string) []reply.Delta { return []reply.Delta{{Kind: reply.Answer, Text: text}} }

type textWriter struct {
	tokenizer *tokenizer.Tokenizer
	logProbs  bool
	choices   []textProgress
}

type textProgress struct {
	echo   string // yet to be written
	offset int    // of the next token, in characters from the start of the prompt
}

func (t *textWriter) write(p piece) openai.TextChoice {
	progress := &t.choices[p.choice]
	var text strings.Builder
	text.WriteString(progress.echo)
	progress.echo = ""
	for _, d := range p.deltas {
		text.WriteString(d.Text)
	}
	c := openai.TextChoice{Index: p.choice, Text: text.String(), FinishReason: p.finish}
	if t.logProbs {
		c.LogProbs = t.logProbsOf(p, progress)
	}
	return c
}

func (t *textWriter) logProbsOf(p piece, progress *textProgress) *openai.TextLogProbs {
	n := len(p.tokens)
	all := &openai.TextLogProbs{Tokens: make([]string, n), LogProbs: make([]float32, n), Top: make([]map[string]float32, n), Offsets: make([]int, n)}
	for i, token := range p.tokens {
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
