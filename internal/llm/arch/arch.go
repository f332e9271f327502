// Package arch turns a model into a graph. An architecture is one file: a struct
// whose tags name its weights, and a forward method.
//
// One graph serves prefill and decode. Each row of a run is one token, and the
// rows may belong to different sequences.
package arch

import (
	"errors"
	"fmt"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/model"
)

// architecture is a struct of weights; see bind.
type architecture interface {
	// forward returns the logits of the picked rows, or an embedding model's pooled vectors.
	forward(p *pass) *graph.Tensor
}

var architectures = map[string]func() architecture{
	"llama":    func() architecture { return new(llama) },
	"qwen2":    func() architecture { return new(qwen2) },
	"qwen3":    func() architecture { return new(qwen3) },
	"qwen3moe": func() architecture { return new(qwen3moe) },
	"gemma3":   func() architecture { return new(gemma3) },
	"phi3":     func() architecture { return new(phi3) },
	"gpt2":     func() architecture { return new(gpt2) },
	"bert":     func() architecture { return new(bert) },
}

func architectureOf(c model.Config) (architecture, error) {
	if c.Arch == "llama" && c.Experts > 0 {
		return new(mixtral), nil
	}
	create, ok := architectures[c.Arch]
	if !ok {
		return nil, fmt.Errorf("unknown architecture %q", c.Arch)
	}
	return create(), nil
}

// Network is a model's graph and what a caller must know to feed it.
type Network struct {
	Graph  *graph.Graph
	Limits Limits // with the defaults filled in
	Vocab  int

	// Only a network that embeds has these; see OutputVectors.
	Pooling    model.Pooling
	Dimensions int
}

// Embeds reports whether the network gives a vector for a text, rather than the next token.
func (n *Network) Embeds() bool { return n.Pooling != model.NoPooling }

// CheckPredicts returns an error if the network cannot predict the next token.
func (n *Network) CheckPredicts() error {
	if n.Embeds() {
		return errors.New("this is an embedding model, which cannot predict text: choose a language model, or use /v1/embeddings of `coordinator serve`")
	}
	return nil
}

// Build returns m's graph. Its weights are read from m, which must stay open
// for as long as a program may load them.
func Build(m *model.Model, limits Limits) (*Network, error) {
	c := m.Config
	weights, err := architectureOf(c)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", m.Path, err)
	}
	n := &Network{Vocab: int(c.Vocab), Pooling: c.Pooling}
	if n.Embeds() {
		n.Dimensions = int(c.Width)
		n.Limits, err = limits.resolveForEmbedding(c)
	} else {
		n.Limits, err = limits.resolve(c)
	}
	if err != nil {
		return nil, err
	}
	p := newPass(c, n.Limits)
	if err := bind(p.b, m, weights); err != nil {
		return nil, fmt.Errorf("%s: %w", m.Path, err)
	}
	result := weights.forward(p)
	switch got := result.Shape()[0].Max(); {
	case n.Embeds():
		p.outputVectors(result)
	case p.b.Err() == nil && got != c.Vocab:
		return nil, fmt.Errorf("%s has logits for %d tokens and a vocabulary of %d: download or convert it again", m.Path, got, c.Vocab)
	default:
		p.head(result)
	}
	if n.Graph, err = p.b.Build(); err != nil {
		return nil, fmt.Errorf("%s: the tensors do not fit the model's configuration: %w", m.Path, err)
	}
	return n, nil
}
