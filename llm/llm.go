// Package llm runs language models on a cluster: it chats, with tools, and embeds.
//
// [Load] puts a model on the workers of a [cluster.Cluster]. It takes the names that
// `coordinator run` takes, and gives the same answers. A program that imports this
// package is started again, without reaching main, to render chat templates.
package llm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/runner"
	"github.com/weft/weft/internal/llm/schedule"
	"github.com/weft/weft/internal/llm/source"
	"github.com/weft/weft/internal/llm/tokenizer"
)

// ErrContextFull matches the error for a chat or a text that is longer than [Model.Context].
var ErrContextFull = schedule.ErrContextFull

const (
	maxSlots = 256
	// queue is so long that a caller waits for a slot, and is not refused.
	queue = 1 << 16
	// draftTokens is the commands' default. It changes the speed, and never an answer.
	draftTokens = 7
)

// Options say how to load a model. The zero value suits most.
type Options struct {
	// Context is the most tokens in a chat or a text. 0 is the model's own, as far as memory allows.
	Context int
	// Slots is how many chats are computed at once, up to 256. The rest wait. 0 is 1.
	Slots int
	// LoRA is an adapter to merge into the weights: a GGUF file or a PEFT folder.
	LoRA string
	// Images loads a vision model's image encoder too.
	Images bool
	// Progress, if set, is told how many bytes of a download have arrived.
	Progress func(done, total int64)
}

// Model is a loaded model. It is safe for concurrent use.
type Model struct {
	runner *runner.Runner
	close  func()
}

// Load puts a model on a cluster. The name is a GGUF file, a Hugging Face folder, or a hub
// name such as owner/repo:Q4_K_M, which is downloaded if it fits. The context bounds only the loading.
func Load(ctx context.Context, c *cluster.Cluster, name string, opts Options) (*Model, error) {
	switch {
	case c == nil || name == "":
		return nil, errors.New("loading needs a cluster and a model's name: see cluster.Local and cluster.Join")
	case opts.Context < 0 || opts.Slots < 0 || opts.Slots > maxSlots:
		return nil, fmt.Errorf("Options.Context is %d and Slots %d: neither can be negative, and Slots is at most %d", opts.Context, opts.Slots, maxSlots)
	}
	files, err := source.Spec{Name: name, LoRA: opts.LoRA, Images: opts.Images, Room: &source.Room{Cluster: c}, Progress: opts.Progress}.Open(ctx)
	if err != nil {
		return nil, optionsError{err}
	}
	limits := nn.Limits{Context: opts.Context, Sequences: cmp.Or(opts.Slots, 1), Drafts: draftTokens, Steer: true}
	r, err := runner.New(files, runner.Options{Limits: limits, Queue: queue, Images: opts.Images})
	if err != nil {
		return nil, optionsError{err}
	}
	if err := r.Load(ctx, c); err != nil {
		r.Close()
		return nil, optionsError{err}
	}
	if !opts.Images {
		r.NoImages = errors.New("its image encoder is not loaded: set Options.Images")
	} else if r.NoImages != nil {
		r.NoImages = optionsError{r.NoImages}
	}
	return &Model{runner: r, close: sync.OnceFunc(r.Close)}, nil
}

// Context is the most tokens in a chat with its reply, or in a text to embed.
func (m *Model) Context() int { return m.runner.Network.Limits.Context }

// Embed returns a vector for each text, as /v1/embeddings does. It needs an embedding model.
func (m *Model) Embed(ctx context.Context, texts ...string) ([][]float32, error) {
	r := m.runner
	tokens := make([][]int32, len(texts))
	for i, text := range texts {
		if len(text) <= m.Context()*runner.MaxBytesPerToken {
			tokens[i] = r.Tokenizer.Encode(r.Fold(r.Model.Embedder.Prompt+text), tokenizer.Options{AddSpecial: true})
			if len(tokens[i]) <= m.Context() {
				continue
			}
		}
		return nil, fmt.Errorf("%w: the text at index %d is longer than %d tokens: split it", ErrContextFull, i, m.Context())
	}
	if len(texts) == 0 {
		return nil, nil
	}
	vectors, err := r.Embed(ctx, tokens)
	for i, vector := range vectors {
		vectors[i] = r.Shorten(vector, 0, false)
	}
	return vectors, err
}

// Close fails the calls in progress and frees the model's memory. The cluster stays open.
func (m *Model) Close() { m.close() }
