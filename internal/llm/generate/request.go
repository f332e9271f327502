package generate

import (
	"errors"
	"fmt"
	"math"

	"github.com/weft/weft/internal/llm/arch"
)

// Errors that a refused request matches.
var (
	ErrContextFull = errors.New("the context is full")
	ErrBusy        = errors.New("every slot is taken and the queue is full")
	ErrClosed      = errors.New("the model was unloaded")
)

// Request asks for a continuation of its prompt.
type Request struct {
	Prompt    []int32
	Sampling  Sampling // the zero value is greedy
	MaxTokens int      // 0 leaves only the context as a limit
	IgnoreEnd bool     // an end token is one like any other, unless there is a constraint
	// TopLogProbs is how many of the likeliest tokens come with each token.
	TopLogProbs int

	// These, and Sampling's penalties, need a network with arch.Limits.Steer.
	Biases     map[int32]float32 // added to logits; at most arch.MaxBiases
	Constraint Constraint        // may be nil
}

// Constraint limits what may come next. The engine calls it from one goroutine.
type Constraint interface {
	// Allowed has bit t % 32 of word t / 32 set for each token t that may come
	// next, or is nil if any may. The slice must not change afterwards.
	Allowed() []uint32
	// Accept is told each token that was chosen, an end token too. An error fails the request.
	Accept(id int32) error
}

func (r Request) check(network *arch.Network) error {
	switch {
	case r.MaxTokens < 0:
		return fmt.Errorf("max-tokens is %d, and cannot be negative", r.MaxTokens)
	case r.TopLogProbs < 0 || r.TopLogProbs > arch.Candidates:
		return fmt.Errorf("%d log-probabilities are asked for each token, and the limit is %d", r.TopLogProbs, arch.Candidates)
	case len(r.Biases) > arch.MaxBiases:
		return fmt.Errorf("%d tokens are biased, and the limit is %d", len(r.Biases), arch.MaxBiases)
	case !network.Limits.Steer && (r.Constraint != nil || len(r.Biases) > 0 || r.Sampling.penalises()):
		return errors.New("the network was built without steering, so it takes no constraint, bias or penalty")
	}
	for id, bias := range r.Biases {
		if id < 0 || int(id) >= network.Vocab || !(math.Abs(float64(bias)) <= maxBias) {
			return fmt.Errorf("token %d has the bias %g: tokens go from 0 to %d, and biases from −%g to %[4]g", id, bias, network.Vocab-1, maxBias)
		}
	}
	if err := r.Sampling.Check(); err != nil {
		return err
	}
	return checkTokens(r.Prompt, network)
}

func checkTokens(tokens []int32, network *arch.Network) error {
	if len(tokens) == 0 {
		return errors.New("the prompt has no tokens: give some text")
	}
	if len(tokens) > network.Limits.Context {
		return fmt.Errorf("%w: the prompt has %d tokens and the context holds %d: shorten the prompt, or raise --context",
			ErrContextFull, len(tokens), network.Limits.Context)
	}
	for _, id := range tokens {
		if id < 0 || int(id) >= network.Vocab {
			return fmt.Errorf("token %d is outside the model's vocabulary of %d: the tokenizer belongs to another model", id, network.Vocab)
		}
	}
	return nil
}
