package api

import (
	"context"
	"net/http"

	"github.com/weft/weft/internal/api/anthropic"
	"github.com/weft/weft/internal/api/request"
	"github.com/weft/weft/internal/llm/runner"
)

func init() {
	register(dialect{
		prefixes: []string{"/v1/messages/"}, writeError: writeAnthropicError,
		routes: []route{
			{http.MethodPost, "/v1/messages", (*server).createMessage},
			{http.MethodPost, "/v1/messages/count_tokens", (*server).countMessageTokens},
		},
	})
	register(dialect{
		header: "Anthropic-Version", writeError: writeAnthropicError,
		routes: []route{
			{http.MethodGet, "/v1/models", (*server).listAnthropicModels},
			{http.MethodGet, "/v1/models/{id...}", (*server).getAnthropicModel},
		},
	})
}

func writeAnthropicError(w http.ResponseWriter, e *request.Error) error {
	return writeJSON(w, e.Status, anthropic.ErrorOf(e))
}

// readMessageRequest is readWithImages, and leaves out the tools' images if the model cannot read them.
func (s *server) readMessageRequest(w http.ResponseWriter, r *http.Request) (req anthropic.Request, release func(), err error) {
	if req, release, err = readWithImages(s, w, r, anthropic.Parse); err == nil && req.HasToolImages() && s.isBlind(r.Context(), req.Model) {
		req.DropToolImages()
	}
	return req, release, err
}

// isBlind reports whether a model is known not to read images.
func (s *server) isBlind(ctx context.Context, name string) bool {
	at, err := s.find(ctx, name, generation)
	if err != nil {
		return false
	}
	f, err := s.factsOf(ctx, at)
	return err == nil && !f.readsImages
}

func (s *server) createMessage(w http.ResponseWriter, r *http.Request) error {
	req, release, err := s.readMessageRequest(w, r)
	if err != nil {
		return err
	}
	defer release()
	return s.chat(w, r, req.Chat, func(j *job) writer { return &messageWriter{job: j, silent: req.WarmsCache} })
}

func (s *server) countMessageTokens(w http.ResponseWriter, r *http.Request) error {
	req, release, err := s.readMessageRequest(w, r)
	if err != nil {
		return err
	}
	defer release()
	p, _, err := s.preview(r.Context(), req.Chat)
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, anthropic.Count{Input: len(p.Tokens)})
}

// anthropicModel also reports whether the model may be one that writes text.
func (s *server) anthropicModel(ctx context.Context, at int) (anthropic.Model, bool) {
	f, err := s.factsOf(ctx, at)
	return anthropic.NewModel(s.model(at).ID, s.started, f.context), err != nil || f.kind == generation
}

func (s *server) listAnthropicModels(w http.ResponseWriter, r *http.Request) error {
	var models []anthropic.Model
	for _, at := range s.offered() {
		if m, writes := s.anthropicModel(r.Context(), at); writes {
			models = append(models, m)
		}
	}
	return writeJSON(w, http.StatusOK, anthropic.PageOf(models))
}

func (s *server) getAnthropicModel(w http.ResponseWriter, r *http.Request) error {
	if r.PathValue("id") == "" {
		return s.listAnthropicModels(w, r)
	}
	at, err := s.find(r.Context(), r.PathValue("id"), generation)
	if err != nil {
		return err
	}
	m, _ := s.anthropicModel(r.Context(), at)
	return writeJSON(w, http.StatusOK, m)
}

// messageWriter writes an answer as Anthropic's message.
type messageWriter struct {
	*job
	silent bool // the request only fills the cache, and its one token is not shown
	events anthropic.Stream
}

func (m *messageWriter) shown(e runner.Event) runner.Event {
	if !m.silent {
		return e
	}
	return runner.Event{Finish: runner.CutShort}
}

func (m *messageWriter) shownUsage() request.Usage {
	if !m.silent {
		return m.usage
	}
	return request.Usage{Prompt: m.usage.Prompt, Cached: m.usage.Cached}
}

func (m *messageWriter) whole(w http.ResponseWriter, answers []runner.Event) error {
	message := anthropic.NewMessage(m.id, m.shownUsage())
	message.Fill(m.shown(answers[0]))
	return writeJSON(w, http.StatusOK, message)
}

func (*messageWriter) add(out *stream, events ...anthropic.Event) {
	for _, e := range events {
		addEvent(out, e.Type, e)
	}
}

func (*messageWriter) contentType() string { return eventStream }

func (m *messageWriter) keepAlive(out *stream) { m.add(out, anthropic.Ping()) }

func (m *messageWriter) begin(out *stream) {
	m.add(out, anthropic.Start(anthropic.NewMessage(m.id, m.usage)))
}

func (m *messageWriter) event(out *stream, e runner.Event) { m.add(out, m.events.Add(m.shown(e))...) }

func (m *messageWriter) end(out *stream) { m.add(out, m.events.End(m.shownUsage())...) }

func (*messageWriter) fail(out *stream, e *request.Error) {
	addEvent(out, "error", anthropic.ErrorOf(e))
}
