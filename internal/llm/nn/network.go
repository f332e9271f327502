// Package nn has the layers that families of models are made of, and builds a
// model's graph from its forward pass. A layer declares its weights and its state
// where it uses them, by their GGUF names.
//
// One graph serves prefill and decode. Each row of a run is one token, and the
// rows may belong to different sequences.
package nn

import (
	"errors"
	"fmt"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/cache"
	"github.com/weft/weft/internal/llm/modelfile"
)

// Config is the settings that every family has.
type Config struct {
	Layers  int64   `gguf:"block_count" hf:"num_hidden_layers" range:"1,1024"`
	Width   int64   `gguf:"embedding_length" hf:"hidden_size" range:"1,1048576"` // of the residual stream
	Vocab   int64   `gguf:"vocab_size" hf:"vocab_size" range:"0,4194304"`
	Context int64   `gguf:"context_length" hf:"max_position_embeddings" range:"1,2147483647"` // that it was trained for
	Epsilon float32 `gguf:"attention.layer_norm_rms_epsilon,attention.layer_norm_epsilon" hf:"rms_norm_eps,layer_norm_epsilon,layer_norm_eps" range:"1e-30,1"`

	DraftHead     bool // a layer after the others predicts a further token
	Pooling       modelfile.Pooling
	Dense         []modelfile.Dense // the layers that a pooled vector passes through
	Reranks       bool              // the last of those gives a pair of texts its score
	KeepsLength   bool              // the vector is not normalised
	Bidirectional bool              // each row sees its whole text
}

// Embeds reports whether the model gives a vector for a text, rather than the next token.
// A reranker does: its vector is the logits of its labels.
func (c Config) Embeds() bool { return c.Pooling != modelfile.NoPooling }

// Network is a model's graph and what a caller must know to feed it.
type Network struct {
	Graph  *graph.Graph
	Limits Limits // with the defaults filled in
	Vocab  int
	State  cache.Layout

	// Only a network that embeds has these.
	Pooling    modelfile.Pooling
	Dimensions int
	Reranks    bool
}

// Embeds reports whether the network gives a vector for a text, rather than the next token.
func (n *Network) Embeds() bool { return n.Pooling != modelfile.NoPooling }

// CheckPredicts returns an error if the network cannot predict the next token.
func (n *Network) CheckPredicts() error {
	if n.Reranks {
		return errors.New("this is a reranker, which cannot predict text: choose a language model, or use /v1/rerank of `coordinator serve`")
	} else if n.Embeds() {
		return errors.New("this is an embedding model, which cannot predict text: choose a language model, or use /v1/embeddings of `coordinator serve`")
	}
	return nil
}

// Build returns the graph of a forward pass, which ends with [Scope.Output].
func Build(c Config, weights Weights, limits Limits, forward func(Scope) *graph.Tensor) (*Network, error) {
	limits, err := limits.resolve(c)
	if err != nil {
		return nil, err
	}
	p := newPass(c, weights, limits)
	n := &Network{Limits: limits, Vocab: int(c.Vocab), Pooling: c.Pooling, Reranks: c.Reranks}
	if result := forward(Scope{pass: p, Index: -1}); n.Embeds() {
		n.Dimensions = int(result.Shape()[0].Max())
		p.outputVectors(result)
	} else if steered := p.head(result); limits.DraftHead {
		p.draftHead(steered)
	}
	if p.err != nil {
		return nil, p.err
	}
	if n.Graph, err = p.Builder.Build(); err != nil {
		return nil, fmt.Errorf("the tensors do not fit the model's configuration: %w", err)
	}
	n.State = p.state
	for _, node := range n.Graph.Nodes() {
		if node.Op() != graph.OpState {
			continue
		}
		pool, known := p.pools[node.Name()]
		if !known {
			return nil, fmt.Errorf("%s is neither pages nor slots, so the cache cannot keep it", node)
		}
		n.State.Tensors = append(n.State.Tensors, cache.Tensor{Name: node.Name(), Pool: pool, BlockBytes: node.MaxBytes() / int64(n.State.Blocks(pool))})
	}
	return n, nil
}
