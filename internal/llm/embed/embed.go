// Package embed turns lists of tokens into vectors, with an embedding model's graph.
package embed

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/arch"
)

// Program runs a network's graph, on a cluster or on one device.
type Program interface {
	Run(ctx context.Context, inputs map[string]graph.Data) ([]graph.Data, error)
}

// ErrBadText is matched by the error for a text that is empty, too long, or has
// a token that the model lacks.
var ErrBadText = errors.New("cannot embed")

// maxRetries bounds how often one run is repeated after the program lost its state.
const maxRetries = 16

// Embedder is safe for concurrent use. Callers take turns run by run, so a large
// request does not hold up a small one for long.
type Embedder struct {
	program Program
	network *arch.Network
	turn    chan struct{}
}

// New takes charge of a program compiled from network's graph.
func New(program Program, network *arch.Network) (*Embedder, error) {
	if !network.Embeds() {
		return nil, errors.New("this model predicts text and gives no embeddings: choose an embedding model, such as one of the bert family")
	}
	return &Embedder{program, network, make(chan struct{}, 1)}, nil
}

// Embed returns a vector of length 1 for each text, which must include the
// tokenizer's special tokens. A text's vector does not depend on the others.
func (e *Embedder) Embed(ctx context.Context, texts [][]int32) ([][]float32, error) {
	for i, text := range texts {
		if err := e.check(text); err != nil {
			return nil, fmt.Errorf("%w text %d: %w", ErrBadText, i, err)
		}
	}
	vectors := make([][]float32, 0, len(texts))
	for len(texts) > 0 {
		n := e.fitting(texts)
		outputs, err := e.run(ctx, e.inputs(texts[:n]))
		if err != nil {
			return nil, err
		}
		vectors = slices.AppendSeq(vectors, slices.Chunk(outputs[arch.OutputVectors].Floats(), e.network.Dimensions))
		texts = texts[n:]
	}
	return vectors, nil
}

func (e *Embedder) check(text []int32) error {
	if most := e.network.Limits.Context; len(text) == 0 || len(text) > most {
		return fmt.Errorf("it has %d tokens, and must have from 1 to %d", len(text), most)
	}
	for _, id := range text {
		if id < 0 || int(id) >= e.network.Vocab {
			return fmt.Errorf("token %d is outside the model's vocabulary of %d", id, e.network.Vocab)
		}
	}
	return nil
}

// fitting counts the leading texts that one run can hold.
func (e *Embedder) fitting(texts [][]int32) int {
	limits, rows := e.network.Limits, 0
	for i, text := range texts {
		if rows += len(text); rows > limits.Batch || i == limits.Sequences {
			return i
		}
	}
	return len(texts)
}

func (e *Embedder) inputs(texts [][]int32) map[string]graph.Data {
	var tokens, positions, sequences, picked []int32
	widest := 0
	for i, text := range texts {
		picked = append(picked, int32(len(tokens)+e.network.PooledRow(len(text))))
		tokens = append(tokens, text...)
		for position := range text {
			positions, sequences = append(positions, int32(position)), append(sequences, int32(i))
		}
		widest = max(widest, arch.PagesFor(len(text)))
	}
	pages, next := make([]int32, widest*len(texts)), int32(0)
	for i, text := range texts {
		for page := range arch.PagesFor(len(text)) {
			pages[i*widest+page] = next
			next++
		}
	}
	return map[string]graph.Data{
		arch.InputTokens:    graph.Ints(tokens),
		arch.InputPositions: graph.Ints(positions),
		arch.InputSequences: graph.Ints(sequences),
		arch.InputPages:     graph.Ints(pages, int64(widest), int64(len(texts))),
		arch.InputPicked:    graph.Ints(picked),
	}
}

func (e *Embedder) run(ctx context.Context, inputs map[string]graph.Data) ([]graph.Data, error) {
	select {
	case e.turn <- struct{}{}:
		defer func() { <-e.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	// A run reads only the state that it wrote, so there is nothing to rebuild.
	for retries := 0; ctx.Err() == nil; retries++ {
		outputs, err := e.program.Run(ctx, inputs)
		if !errors.Is(err, graph.ErrStateLost) || retries == maxRetries {
			return outputs, err
		}
	}
	return nil, ctx.Err()
}
