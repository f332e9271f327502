package api

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"

	"github.com/weft/weft/internal/api/llamaserver"
	"github.com/weft/weft/internal/api/request"
	"github.com/weft/weft/internal/llm/runner"
)

func (s *server) infill(w http.ResponseWriter, r *http.Request) error {
	req, err := read(s.room, w, r, llamaserver.ParseInfill)
	if err != nil {
		return err
	}
	req.LogProbs = true // so that events have their tokens
	i := &infillWriter{req: req, generated: make([]int, req.Choices)}
	return s.generate(w, r, req.Generation, func(_ context.Context, m *runner.Runner) ([]runner.Prompt, error) {
		p, cut, err := m.Infill(req.Infill)
		if err != nil {
			return nil, request.NewError(http.StatusNotImplemented, "unsupported", err.Error())
		}
		i.cut = cut
		return []runner.Prompt{p}, checkTokens("input_prefix", p.Tokens, m.Network)
	}, func(j *job) writer {
		i.job = j
		return i
	})
}

type infillWriter struct {
	job       *job
	req       llamaserver.InfillRequest
	cut       bool
	generated []int // by each answer
}

// add returns an event's text and tokens.
func (i *infillWriter) add(e runner.Event) llamaserver.Completion {
	c := llamaserver.Completion{Index: e.Answer, Tokens: []int32{}, TokensEvaluated: i.job.usage.Prompt}
	if i.req.OnlyWarm {
		return c
	}
	var text strings.Builder
	for _, d := range e.Deltas {
		text.WriteString(d.Text)
	}
	if i.req.ReturnTokens || i.req.Stream {
		for _, token := range e.Tokens {
			c.Tokens = append(c.Tokens, token.ID)
		}
	}
	i.generated[e.Answer] += len(e.Tokens)
	c.Content, c.TokensPredicted = text.String(), i.generated[e.Answer]
	return c
}

// ended gives c what an answer's last event says.
func (i *infillWriter) ended(c llamaserver.Completion, e runner.Event) json.RawMessage {
	usage := request.Usage{Prompt: c.TokensEvaluated, Cached: e.Result.Cached, Generated: c.TokensPredicted, Prefill: e.Result.Prefill.Duration, Decode: e.Result.Decode.Duration}
	c.Stop, c.Ending = true, &llamaserver.Ending{
		Model: i.job.id, Truncated: i.cut, StopType: "eos", StoppingWord: e.Stop, TokensCached: usage.Prompt + usage.Generated, Timings: llamaserver.TimingsOf(usage),
	}
	if e.Stop != "" {
		c.StopType = "word"
	} else if e.Finish == runner.CutShort {
		c.StopType = "limit"
	}
	return c.Select(i.req.Fields)
}

func (i *infillWriter) whole(w http.ResponseWriter, answers []runner.Event) error {
	var all []json.RawMessage
	for _, e := range answers {
		all = append(all, i.ended(i.add(e), e))
	}
	if len(all) == 1 {
		return writeJSON(w, http.StatusOK, all[0])
	}
	return writeJSON(w, http.StatusOK, all)
}

func (*infillWriter) contentType() string   { return eventStream }
func (*infillWriter) keepAlive(out *stream) { out.addComment() }
func (*infillWriter) begin(*stream)         {}
func (*infillWriter) end(*stream)           {}

func (i *infillWriter) event(out *stream, e runner.Event) {
	c := i.add(e)
	if c.Content != "" || len(c.Tokens) > 0 {
		addEvent(out, "", c)
	}
	if e.Finish != runner.Unfinished {
		c.Content, c.Tokens = "", []int32{}
		addEvent(out, "", i.ended(c, e))
	}
}

func (*infillWriter) fail(out *stream, e *request.Error) { addEvent(out, "", llamaserver.ErrorOf(e)) }
