// Package arch turns a model into a graph. An architecture is one file: a struct
// whose tags name its weights, and a forward method.
//
// One graph serves prefill and decode. Each row of a run is one token, and the
// rows may belong to different sequences.
package arch

import (
	"cmp"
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

// The graph's inputs, all I32.
const (
	InputTokens    = "tokens"    // [rows]
	InputPositions = "positions" // [rows]
	InputSequences = "sequences" // [rows]: each row's row of InputPages
	InputPages     = "pages"     // [pages, sequences]: see graph.Attention
	InputPicked    = "picked"    // [picked]: the rows that need a prediction; may be empty
	InputFull      = "full"      // [full]: indices into InputPicked that need every logit; may be empty
	InputTargets   = "targets"   // [1, picked]: tokens to score; only with Limits.Score
)

// The positions of the graph's outputs.
const (
	OutputCandidates      = iota // i32 [candidates, picked]: the likeliest tokens, best first
	OutputCandidateLogits        // f32 [candidates, picked]
	OutputLogSumExp              // f32 [1, picked]: of all the logits
	OutputLogits                 // f32 [vocabulary, full]
	OutputLogProbs               // f32 [1, picked]: of the targets; only with Limits.Score
)

// Candidates is how many of the likeliest tokens each picked row returns.
const Candidates = 64

// Defaults for Limits.
const (
	DefaultContext = 4096
	DefaultBatch   = 256
	scoringBatch   = 128 // each row then holds a whole vocabulary of logits
	maxBatch       = 1 << 16
	maxSequences   = 1 << 12
)

// Limits are the most that a run may ask for, and so fix the graph's memory.
type Limits struct {
	Context   int  // positions in a sequence; 0 is the model's own, up to DefaultContext
	Batch     int  // rows in a run; 0 is DefaultBatch
	Sequences int  // sequences in the cache at once; 0 is 1
	Score     bool // any row may be picked and scored, not only one per sequence
}

// Pages is the size of the cache, in pages of graph.PageSize positions.
func (l Limits) Pages() int { return l.pagesPerSequence() * l.Sequences }

func (l Limits) pagesPerSequence() int { return (l.Context + graph.PageSize - 1) / graph.PageSize }

func (l Limits) resolve(c model.Config) (Limits, error) {
	l.Context = cmp.Or(l.Context, min(int(c.Context), DefaultContext))
	l.Sequences = cmp.Or(l.Sequences, 1)
	if l.Score {
		l.Batch = cmp.Or(l.Batch, scoringBatch)
	}
	l.Batch = cmp.Or(l.Batch, DefaultBatch)
	switch {
	case l.Context < 1 || int64(l.Context) > c.Context:
		return l, fmt.Errorf("the model was trained for %d positions, and the context is %d: set --context from 1 to %d", c.Context, l.Context, c.Context)
	case l.Batch < 1 || l.Batch > maxBatch:
		return l, fmt.Errorf("the batch is %d tokens, and must be from 1 to %d", l.Batch, maxBatch)
	case l.Sequences < 1 || l.Sequences > maxSequences:
		return l, fmt.Errorf("the number of sequences is %d, and must be from 1 to %d", l.Sequences, maxSequences)
	}
	l.Batch = min(l.Batch, l.Context*l.Sequences)
	return l, nil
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
