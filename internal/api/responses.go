package api

import (
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/weft/weft/internal/api/openai"
	"github.com/weft/weft/internal/api/request"
	"github.com/weft/weft/internal/api/responses"
	"github.com/weft/weft/internal/llm/runner"
	"github.com/weft/weft/internal/llm/user"
)

// The most that stored responses take, for each user and for all.
const (
	maxUserResponseBytes = 64 << 20
	maxResponseBytes     = 1 << 30
)

func init() {
	register(dialect{
		prefixes: []string{"/v1/responses/"}, writeError: writeOpenAIError,
		routes: []route{
			{http.MethodPost, "/v1/responses", (*server).createResponse},
			{http.MethodPost, "/v1/responses/input_tokens", (*server).countResponseTokens},
			{http.MethodGet, "/v1/responses/{id}", (*server).getResponse},
			{http.MethodDelete, "/v1/responses/{id}", (*server).deleteResponse},
			// llama-server answers here too, so some clients use it.
			{http.MethodPost, "/responses", (*server).createResponse},
		},
	})
}

func (s *server) historyOf(r *http.Request) responses.History {
	return s.responses.Of(user.From(r.Context()))
}

// readResponseRequest takes room for stored images too, which a request keeps in memory even if the store drops them.
func (s *server) readResponseRequest(w http.ResponseWriter, r *http.Request) (*responses.Request, func(), error) {
	req, release, err := readWithImages(s, w, r, func(body []byte) (*responses.Request, error) { return responses.Parse(body, s.historyOf(r)) })
	if err != nil {
		return nil, nil, err
	}
	releaseStored, err := s.holdImages(user.From(r.Context()), req.StoredImageBytes)
	if err != nil {
		release()
		return nil, nil, err
	}
	return req, func() { release(); releaseStored() }, nil
}

func (s *server) createResponse(w http.ResponseWriter, r *http.Request) error {
	req, release, err := s.readResponseRequest(w, r)
	if err != nil {
		return err
	}
	defer release()
	var d *responseWriter
	err = s.chat(w, r, req.Chat, func(j *job) writer {
		d = &responseWriter{job: j, request: req, builder: responses.NewBuilder(req, j.id, j.received)}
		return d
	})
	if err == nil {
		return nil
	}
	failure := s.explain(r.Context(), err)
	if failure.Code != request.ContextCode || !req.Stream {
		return req.Explain(failure)
	}
	// Codex shortens a conversation only if it hears in the stream that it is too long.
	out := &stream{w: w, contentType: eventStream}
	d.fail(out, failure)
	_ = out.flush() // there is nobody else to tell
	return nil
}

func (s *server) countResponseTokens(w http.ResponseWriter, r *http.Request) error {
	req, release, err := s.readResponseRequest(w, r)
	if err != nil {
		return err
	}
	defer release()
	p, _, err := s.preview(r.Context(), req.Chat)
	if err != nil {
		return req.Explain(s.explain(r.Context(), err))
	}
	return writeJSON(w, http.StatusOK, responses.TokenCount{Object: "response.input_tokens", InputTokens: len(p.Tokens)})
}

func (s *server) getResponse(w http.ResponseWriter, r *http.Request) error {
	if r.URL.Query().Get("stream") == "true" {
		return request.Invalid("stream", "is not supported for a stored response: leave it out").WithCode("unsupported_parameter")
	}
	body := s.historyOf(r).Get(r.PathValue("id"))
	if body == nil {
		return responseNotFound(r)
	}
	return writeJSON(w, http.StatusOK, json.RawMessage(body))
}

func (s *server) deleteResponse(w http.ResponseWriter, r *http.Request) error {
	if !s.historyOf(r).Delete(r.PathValue("id")) {
		return responseNotFound(r)
	}
	return writeJSON(w, http.StatusOK, responses.Deleted{ID: r.PathValue("id"), Object: "response", Deleted: true})
}

func responseNotFound(r *http.Request) error {
	return request.NewError(http.StatusNotFound, "response_not_found", fmt.Sprintf("%q is not stored: %s", request.Excerpt(r.PathValue("id")), responses.WhyNotStored))
}

type responseWriter struct {
	*job
	request  *responses.Request
	builder  *responses.Builder
	cutShort bool
}

func (d *responseWriter) add(e runner.Event) {
	var logProbs []openai.TokenLogProb
	if d.LogProbs {
		logProbs = chatChoices{d.job}.logProbsOf(e).Content
	}
	d.builder.Add(e.Deltas, logProbs, d.usage)
	d.cutShort = e.Finish == runner.CutShort
}

func (d *responseWriter) whole(w http.ResponseWriter, answers []runner.Event) error {
	d.add(answers[0])
	return writeJSON(w, http.StatusOK, d.builder.Finish(d.cutShort, d.usage))
}

// into has the builder's events go to a stream.
func (d *responseWriter) into(out *stream) *responses.Builder {
	d.builder.Emit = func(e responses.Event) { addEvent(out, e.Type, e) }
	return d.builder
}

func (*responseWriter) contentType() string { return eventStream }

func (d *responseWriter) keepAlive(out *stream) { d.into(out).Progress() }

func (d *responseWriter) begin(out *stream) { d.into(out).Progress() }

func (d *responseWriter) event(_ *stream, e runner.Event) { d.add(e) }

func (d *responseWriter) end(*stream) { d.builder.Finish(d.cutShort, d.usage) }

func (d *responseWriter) fail(out *stream, e *request.Error) { d.into(out).Fail(d.request.Explain(e)) }
