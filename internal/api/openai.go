package api

import (
	"crypto/rand"
	"net/http"

	"github.com/weft/weft/internal/api/openai"
	"github.com/weft/weft/internal/api/request"
	"github.com/weft/weft/internal/llm/runner"
)

func init() {
	register(dialect{
		prefixes: []string{"/"}, writeError: writeOpenAIError,
		routes: []route{
			{http.MethodPost, "/v1/chat/completions", (*server).completeChat},
			{http.MethodPost, "/v1/completions", (*server).completeText},
			{http.MethodPost, "/v1/embeddings", (*server).embeddings},
			{http.MethodPost, "/v1/rerank", (*server).rerank},
			{http.MethodGet, "/v1/models", (*server).listModels},
			{http.MethodGet, "/v1/models/{id...}", (*server).getModel},
			// llama-server answers at these too, so some clients use them.
			{http.MethodPost, "/chat/completions", (*server).completeChat},
			{http.MethodGet, "/models", (*server).listModels},
			{http.MethodPost, "/rerank", (*server).rerank},
			{http.MethodPost, "/reranking", (*server).rerank},
			{http.MethodPost, "/v1/reranking", (*server).rerank},
		},
	})
}

func writeOpenAIError(w http.ResponseWriter, e *request.Error) error {
	return writeJSON(w, e.Status, openai.ErrorOf(e))
}

func (s *server) describe(m Model) openai.Model {
	return openai.Model{ID: m.ID, Object: "model", Created: s.started.Unix(), OwnedBy: "weft"}
}

func (s *server) listModels(w http.ResponseWriter, _ *http.Request) error {
	list := openai.Models{Object: "list"}
	for _, at := range s.offered() {
		list.Data = append(list.Data, s.describe(s.model(at).Model))
	}
	return writeJSON(w, http.StatusOK, list)
}

func (s *server) getModel(w http.ResponseWriter, r *http.Request) error {
	if r.PathValue("id") == "" {
		return s.listModels(w, r)
	}
	at, err := s.lookUp(r.PathValue("id"))
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, s.describe(s.model(at).Model))
}

func (s *server) embeddings(w http.ResponseWriter, r *http.Request) error {
	req, err := read(s.room, w, r, openai.ParseEmbedding)
	if err != nil {
		return err
	}
	out, err := s.embed(r.Context(), req)
	if err != nil {
		return err
	}
	response := openai.Embeddings{Object: "list", Model: out.model}
	response.Usage.PromptTokens, response.Usage.TotalTokens = out.usage.Prompt, out.usage.Prompt
	for i, values := range out.vectors {
		response.Data = append(response.Data, openai.Embedding{Object: "embedding", Index: i, Vector: openai.Vector{Values: values, Base64: req.Base64}})
	}
	return writeJSON(w, http.StatusOK, response)
}

var finishReasons = map[runner.Finish]openai.Nullable{runner.Ended: openai.FinishStop, runner.Called: openai.FinishToolCalls, runner.CutShort: openai.FinishLength}

// completionWriter writes a completion whose choices are of type C.
type completionWriter[C any] struct {
	*job
	// opening starts the choices' streams, and chunk goes on with one.
	opening []C
	chunk   func(runner.Event) C
	// choice is given all of a choice as one event.
	choice func(runner.Event) C

	response openai.Completion[C]
}

func (c *completionWriter[C]) named(idPrefix, object, chunkObject string) writer {
	c.response = openai.Completion[C]{ID: idPrefix + rand.Text(), Object: object, Created: c.received.Unix(), Model: c.id}
	if c.Stream {
		c.response.Object = chunkObject
	}
	return c
}

func (c *completionWriter[C]) whole(w http.ResponseWriter, answers []runner.Event) error {
	for _, e := range answers {
		c.response.Choices = append(c.response.Choices, c.choice(e))
	}
	c.response.Usage = openai.UsageOf(c.usage)
	return writeJSON(w, http.StatusOK, c.response)
}

func (*completionWriter[C]) contentType() string { return eventStream }

func (*completionWriter[C]) keepAlive(out *stream) { out.addComment() }

func (c *completionWriter[C]) begin(out *stream) {
	for _, choice := range c.opening {
		c.add(out, choice)
	}
}

func (c *completionWriter[C]) event(out *stream, e runner.Event) { c.add(out, c.chunk(e)) }

func (c *completionWriter[C]) add(out *stream, choice C) {
	c.response.Choices = []C{choice}
	addEvent(out, "", c.response)
}

func (c *completionWriter[C]) end(out *stream) {
	if c.IncludeUsage {
		c.response.Choices, c.response.Usage = []C{}, openai.UsageOf(c.usage)
		addEvent(out, "", c.response)
	}
	out.addText("data: [DONE]\n\n")
}

func (*completionWriter[C]) fail(out *stream, e *request.Error) { addEvent(out, "", openai.ErrorOf(e)) }
