package api

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/api/request"
	"github.com/weft/weft/internal/llm/runner"
)

// ErrNotDownloaded is the error of a [Model]'s OpenLocal for files that are not on this machine.
var ErrNotDownloaded = errors.New("the model has not been downloaded yet")

// facts is what a model's headers say.
type facts struct {
	kind         kind
	folder       bool // of safetensors, and not a GGUF file
	architecture string
	// context is the most that a request may use. Until the model is loaded, it is the most that loading may choose.
	context        int
	trainedContext int
	dimensions     int // of an embedder's vectors
	layers, width  int64
	parameters     int64
	weightBytes    int64
	weightType     graph.Type // that holds most parameters
	readsImages    bool
}

func (s *server) factsFrom(m *runner.Runner) facts {
	f := facts{
		kind: kindOf(m.Network), folder: m.Model.IsFolder, architecture: m.Model.Arch, context: m.Network.Limits.Context,
		trainedContext: int(m.Model.Config.Context), dimensions: m.Network.Dimensions, readsImages: m.NoImages == nil,
		layers: m.Model.Config.Layers, width: m.Model.Config.Width,
	}
	if m.Program() == nil {
		f.context = min(f.trainedContext, cmp.Or(s.Loading.Limits.Context, s.Loading.Limits.CacheTokens, f.trainedContext))
	}
	weights := m.Weights()
	f.parameters, f.weightBytes, f.weightType = weights.Parameters, weights.Bytes, weights.Type
	return f
}

// header keeps what was read of a model that is not loaded. It holds no file open.
type header struct {
	mu    sync.Mutex
	facts *facts
	text  *runner.Runner
}

func (h *header) forget() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.facts, h.text = nil, nil
}

func (s *server) openLocal(ctx context.Context, at int) (*runner.Runner, error) {
	if m := s.model(at); m.OpenLocal != nil {
		return s.open(ctx, m.OpenLocal)
	}
	return s.open(ctx, s.model(at).Open)
}

// factsOf neither loads nor downloads, so its error may be ErrNotDownloaded.
func (s *server) factsOf(ctx context.Context, at int) (facts, error) {
	if m := s.pool.Status()[at]; m.Loaded {
		return s.factsFrom(m.Instance), nil
	}
	h := s.model(at).header
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.facts == nil {
		m, err := s.openLocal(ctx, at)
		if err != nil {
			return facts{}, err
		}
		defer m.Close()
		h.facts = new(s.factsFrom(m))
	}
	return *h.facts, nil
}

// textOf returns a model for its tokenizer, its template and prepareChat. It must not
// compute. Only a model that has yet to be downloaded is loaded for this.
func (s *server) textOf(ctx context.Context, at int) (*runner.Runner, error) {
	if m := s.pool.Status()[at]; m.Loaded {
		return m.Instance, nil
	}
	m, err := s.readText(ctx, at)
	if errors.Is(err, ErrNotDownloaded) {
		l, err := s.lease(ctx, at)
		if err != nil {
			return nil, err
		}
		defer l.Release()
		return l.Model, nil
	} else if err != nil {
		return nil, unavailable(s.model(at).ID, err)
	}
	return m, nil
}

func (s *server) readText(ctx context.Context, at int) (*runner.Runner, error) {
	h := s.model(at).header
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.text == nil {
		m, err := s.openLocal(ctx, at)
		if err != nil {
			return nil, err
		}
		defer m.Close()
		if err := m.ReadTokenizer(); err != nil {
			return nil, err
		}
		h.text = m
	}
	return h.text, nil
}

// preview returns the prompt that a chat would get, and its model as textOf does. It
// refuses only a chat that is plainly past the context that the model was trained for.
func (s *server) preview(ctx context.Context, req request.Chat) (runner.Prompt, *runner.Runner, error) {
	at, err := s.find(ctx, req.Model, generation)
	if err != nil {
		return runner.Prompt{}, nil, err
	}
	m, err := s.textOf(ctx, at)
	if err == nil {
		err = checkKind(s.model(at).ID, m, generation)
	}
	if err != nil {
		return runner.Prompt{}, nil, err
	}
	p, err := prepareChat(ctx, m, req.Chat, int(m.Model.Config.Context))
	return p, m, err
}
