package api

import (
	"context"

	"github.com/weft/weft/internal/api/openai"
	"github.com/weft/weft/internal/llm/nn"
)

// kind is what a model does. Each route takes models of one kind.
type kind struct {
	name  string // in /status
	noun  string
	route string
}

var (
	generation = kind{"generation", "a language model", "/v1/chat/completions"}
	embedding  = kind{"embedding", "an embedding model", "/v1/embeddings"}
	reranking  = kind{"reranking", "a reranker", "/v1/rerank"}
)

func kindOf(n *nn.Network) kind {
	switch {
	case n.Reranks:
		return reranking
	case n.Embeds():
		return embedding
	}
	return generation
}

// acquireKind is acquire for a route, which refuses a model of another kind.
func (s *server) acquireKind(ctx context.Context, name string, want kind) (*lease, string, error) {
	l, id, err := s.acquire(ctx, name)
	if err != nil {
		return nil, id, err
	}
	if got := kindOf(l.Model.Network); got != want {
		l.Release()
		return nil, id, openai.Invalid("model", "%s is %s, for %s: name %s, which the server is given with another --model", id, got.noun, got.route, want.noun)
	}
	return l, id, nil
}
