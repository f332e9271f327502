// Package arch turns a model into a graph. An architecture is one file: a struct
// whose tags name its weights, and a forward method.
//
// One graph serves prefill and decode. Each row of a run is one token, and the
// rows may belong to different sequences.
package arch

import (
	"fmt"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/model"
)

// architecture is a struct of weights; see bind.
type architecture interface {
	// forward returns the logits of the picked rows.
	forward(p *pass) *graph.Tensor
}

var architectures = map[string]func() architecture{
	"llama": func() architecture { return new(llama) },
	"qwen2": func() architecture { return new(qwen2) },
	"qwen3": func() architecture { return new(qwen3) },
	"gpt2":  func() architecture { return new(gpt2) },
}

// Network is a model's graph and what a caller must know to feed it.
type Network struct {
	Graph  *graph.Graph
	Limits Limits // with the defaults filled in
	Vocab  int
}

// Build returns m's graph. Its weights are read from m, which must stay open
// for as long as a program may load them.
func Build(m *model.Model, limits Limits) (*Network, error) {
	create, ok := architectures[m.Config.Arch]
	if !ok {
		return nil, fmt.Errorf("%s: unknown architecture %q", m.Path, m.Config.Arch)
	}
	limits, err := limits.resolve(m.Config)
	if err != nil {
		return nil, err
	}
	p, network := newPass(m.Config, limits), create()
	if err := bind(p.b, m, network); err != nil {
		return nil, fmt.Errorf("%s: %w", m.Path, err)
	}
	logits := network.forward(p)
	if got := logits.Shape()[0].Max(); p.b.Err() == nil && got != m.Config.Vocab {
		return nil, fmt.Errorf("%s has logits for %d tokens and a vocabulary of %d: download or convert it again", m.Path, got, m.Config.Vocab)
	}
	p.head(logits)
	g, err := p.b.Build()
	if err != nil {
		return nil, fmt.Errorf("%s: the tensors do not fit the model's configuration: %w", m.Path, err)
	}
	return &Network{Graph: g, Limits: limits, Vocab: int(m.Config.Vocab)}, nil
}
