package api

import (
	"fmt"
	"net/http"

	"github.com/weft/weft/internal/api/openai"
	"github.com/weft/weft/internal/api/request"
	"github.com/weft/weft/internal/llm/runner"
)

// The plain dialect shows weft's own values as lines of JSON, to test what all dialects share.
func init() {
	register(dialect{
		prefixes:   []string{"/plain/"},
		writeError: func(w http.ResponseWriter, e *request.Error) error { return writeJSON(w, e.Status, e) },
		routes:     []route{{http.MethodPost, "/plain/chat", plainChat}, {http.MethodPost, "/plain/count", plainCount}, {http.MethodGet, "/plain/facts", plainFacts}},
	})
}

func plainChat(s *server, w http.ResponseWriter, r *http.Request) error {
	req, err := read(s.room, w, r, openai.ParseChat)
	if err != nil {
		return err
	}
	return s.chat(w, r, req, func(j *job) writer { return plainWriter{j} })
}

func plainCount(s *server, w http.ResponseWriter, r *http.Request) error {
	req, err := read(s.room, w, r, openai.ParseChat)
	if err != nil {
		return err
	}
	p, _, err := s.preview(r.Context(), req)
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, len(p.Tokens))
}

func plainFacts(s *server, w http.ResponseWriter, r *http.Request) error {
	f, err := s.factsOf(r.Context(), 0)
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, fmt.Sprintf("%+v", f))
}

type plainWriter struct{ *job }

func (p plainWriter) whole(w http.ResponseWriter, answers []runner.Event) error {
	return writeJSON(w, http.StatusOK, struct {
		request.Usage
		Stop string
	}{p.usage, answers[0].Stop})
}

func (plainWriter) contentType() string                { return jsonLines }
func (plainWriter) keepAlive(out *stream)              { addLine(out, "alive") }
func (plainWriter) begin(out *stream)                  { addLine(out, "begin") }
func (plainWriter) event(out *stream, _ runner.Event)  { addLine(out, "event") }
func (plainWriter) end(out *stream)                    { addLine(out, "end") }
func (plainWriter) fail(out *stream, e *request.Error) { addLine(out, e.Code) }
