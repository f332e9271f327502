package api

import (
	"github.com/weft/weft/internal/api/request"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/runner"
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

func checkKind(id string, m *runner.Runner, want kind) error {
	if got := kindOf(m.Network); got != want {
		return request.Invalid("model", "%s is %s, for %s: name %s, which the server is given with another --model", id, got.noun, got.route, want.noun)
	}
	return nil
}
