package api

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/weft/weft/internal/api/ollama"
	"github.com/weft/weft/internal/api/pool"
	"github.com/weft/weft/internal/api/request"
	"github.com/weft/weft/internal/llm/runner"
)

func init() {
	register(dialect{
		prefixes: []string{"/api/"}, writeError: writeOllamaError,
		routes: []route{
			{http.MethodPost, "/api/chat", (*server).ollamaChat},
			{http.MethodPost, "/api/generate", (*server).ollamaGenerate},
			{http.MethodPost, "/api/embed", (*server).ollamaEmbed},
			{http.MethodPost, "/api/embeddings", (*server).ollamaEmbeddings},
			{http.MethodGet, "/api/tags", (*server).ollamaTags},
			{http.MethodPost, "/api/show", (*server).ollamaShow},
			{http.MethodGet, "/api/ps", (*server).ollamaLoaded},
			{http.MethodGet, "/api/version", (*server).ollamaVersion},
		},
	})
	// These are a dialect of their own, so that a 404 does not recommend them.
	register(dialect{
		writeError: writeOllamaError,
		routes: []route{
			{http.MethodPost, "/api/pull", (*server).ollamaRefuse},
			{http.MethodPost, "/api/push", (*server).ollamaRefuse},
			{http.MethodPost, "/api/create", (*server).ollamaRefuse},
			{http.MethodPost, "/api/copy", (*server).ollamaRefuse},
			{http.MethodDelete, "/api/delete", (*server).ollamaRefuse},
			{http.MethodGet, "/api/blobs/{digest}", (*server).ollamaRefuse},
			{http.MethodPost, "/api/blobs/{digest}", (*server).ollamaRefuse},
		},
	})
}

func writeOllamaError(w http.ResponseWriter, e *request.Error) error {
	return writeJSON(w, e.Status, ollama.ErrorOf(e))
}

func (*server) ollamaRefuse(http.ResponseWriter, *http.Request) error {
	return request.NewError(http.StatusBadRequest, "unsupported",
		"this server is weft, where no request can download, add or remove a model: use one that /api/tags lists, or start the server with --model NAME. "+
			"With --all-models, it offers whatever `coordinator pull` fetches on its machine")
}

func withKeepAlive(r *http.Request, keep *time.Duration) *http.Request {
	if keep == nil {
		return r
	}
	return r.WithContext(pool.WithKeepAlive(r.Context(), *keep))
}

func (s *server) ollamaChat(w http.ResponseWriter, r *http.Request) error {
	req, release, err := readWithImages(s, w, r, ollama.ParseChat)
	if err != nil {
		return err
	}
	defer release()
	r = withKeepAlive(r, req.KeepAlive)
	o := &ollamaWriter{isChat: true, logProbs: req.LogProbs}
	if len(req.Chat.Chat.Messages) == 0 {
		return s.ollamaLoad(w, r, req, o)
	}
	return s.chat(w, r, req.Chat, o.of)
}

func (s *server) ollamaGenerate(w http.ResponseWriter, r *http.Request) error {
	req, release, err := readWithImages(s, w, r, ollama.ParseGenerate)
	if err != nil {
		return err
	}
	defer release()
	r = withKeepAlive(r, req.KeepAlive)
	o, chat := &ollamaWriter{logProbs: req.LogProbs}, req.Chat.Chat
	if len(chat.Messages) == 0 {
		return s.ollamaLoad(w, r, req.ChatRequest, o)
	}
	req.LogProbs = true // so that events have their tokens, for the context
	return s.generate(w, r, req.Generation, func(ctx context.Context, m *runner.Runner) ([]runner.Prompt, error) {
		hasImages := len(chat.Messages[len(chat.Messages)-1].Images) > 0
		onlyText := len(chat.Messages) == 1 && !hasImages && chat.Schema == nil
		var p runner.Prompt
		var err error
		if req.Raw || req.Suffix != "" || m.Template == nil && onlyText {
			p, err = textPrompt(m, request.TextAt("prompt", -1, req.Prompt), req.Suffix, true)
		} else {
			p, err = prepareChat(ctx, m, chat, m.Network.Limits.Context)
		}
		if err != nil {
			return nil, err
		}
		if len(req.Context) > 0 {
			if err := checkTokens("context", req.Context, m.Network); err != nil {
				return nil, err
			}
			if len(p.Tokens) > 0 && p.Tokens[0] == req.Context[0] && slices.Contains(frameOf(m.Tokenizer).before, p.Tokens[0]) {
				p.Tokens = p.Tokens[1:]
			}
			p.Tokens = slices.Concat(req.Context, p.Tokens)
		}
		if !req.Raw && req.Suffix == "" && !hasImages {
			o.context = slices.Clone(p.Tokens)
		}
		return []runner.Prompt{p}, checkTokens("prompt", p.Tokens, m.Network)
	}, o.of)
}

// ollamaLoad answers a request that has nothing to go on from. Clients send it to a model of any kind.
func (s *server) ollamaLoad(w http.ResponseWriter, r *http.Request, req ollama.ChatRequest, o *ollamaWriter) error {
	unload := req.KeepAlive != nil && *req.KeepAlive == 0
	at, err := s.find(r.Context(), req.Model, generation)
	if err != nil {
		return err
	}
	response := o.response(s.model(at).ID, ollama.Message{})
	if response.Done, response.DoneReason = true, "unload"; unload {
		s.pool.Dismiss(r.Context(), at)
		return writeJSON(w, http.StatusOK, response)
	}
	l, err := s.lease(r.Context(), at)
	if err != nil {
		return err
	}
	l.Release()
	response.DoneReason = "load"
	return writeJSON(w, http.StatusOK, response)
}

func (s *server) ollamaEmbed(w http.ResponseWriter, r *http.Request) error {
	start := time.Now()
	out, err := s.ollamaVectors(w, r, ollama.ParseEmbed)
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, ollama.Embeddings{
		Model: out.model, Embeddings: append([][]float32{}, out.vectors...),
		TotalDuration: time.Since(start), LoadDuration: out.usage.Load, PromptEvalCount: out.usage.Prompt,
	})
}

func (s *server) ollamaEmbeddings(w http.ResponseWriter, r *http.Request) error {
	out, err := s.ollamaVectors(w, r, ollama.ParseEmbeddings)
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, ollama.Embedding{Embedding: append(out.vectors, []float32{})[0]})
}

func (s *server) ollamaVectors(w http.ResponseWriter, r *http.Request, parse func([]byte) (ollama.EmbedRequest, error)) (embedded, error) {
	req, err := read(s.room, w, r, parse)
	if err != nil {
		return embedded{}, err
	}
	if len(req.Inputs) > 0 || req.KeepAlive == nil || *req.KeepAlive != 0 {
		return s.embed(withKeepAlive(r, req.KeepAlive).Context(), req.Embedding)
	}
	at, err := s.lookUp(req.Model)
	if err != nil {
		return embedded{}, err
	}
	s.pool.Dismiss(r.Context(), at)
	return embedded{model: s.model(at).ID}, nil
}
