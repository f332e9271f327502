package schedule

import (
	"errors"
	"fmt"

	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/sample"
)

// Errors that a refused request matches.
var (
	ErrContextFull = errors.New("the context is full")
	ErrBusy        = errors.New("every slot is taken and the queue is full")
	ErrClosed      = errors.New("the model was unloaded")
)

// Task is what to compute for a prompt.
type Task int

// The tasks. All but the first give Result.Values.
const (
	Generate Task = iota
	Logits        // of every token that could come next
	Score         // the log-probability of each token from Request.ScoreFrom on; needs nn.Limits.Score
	Embed         // the vector of a network that embeds, or the logits of one that reranks
)

// Request is one sequence's work.
type Request struct {
	Task   Task
	Prompt []int32
	// Answered is the start of the answer, which another engine gave. Constraint has accepted it.
	Answered  []int32
	ScoreFrom int
	Images    []Image // in order
	// TokenTypes tells the two texts of a pair apart, for Embed. If it is nil, all are 0.
	TokenTypes []int32

	Sampling  sample.Options // the zero value is greedy
	MaxTokens int            // 0 leaves only the context as a limit
	IgnoreEnd bool           // an end token is one like any other, unless there is a constraint
	// TopLogProbs is how many of the likeliest tokens come with each token.
	TopLogProbs int
	Constraint  Constraint // may be nil; needs nn.Limits.Steer
}

// Constraint limits what may come next. The engine calls it from one goroutine.
type Constraint interface {
	// Allowed has bit t % 32 of word t / 32 set for each token t that may come
	// next, or is nil if any may. The slice must not change afterwards.
	Allowed() []uint32
	// Accept is told each token that was chosen, an end token too. An error fails the request.
	Accept(id int32) error
}

// Check says why a network cannot take the request, or returns nil.
func (r Request) Check(network *nn.Network) error {
	switch {
	case r.MaxTokens < 0:
		return fmt.Errorf("max-tokens is %d, and cannot be negative", r.MaxTokens)
	case r.TopLogProbs < 0 || r.TopLogProbs > nn.Candidates:
		return fmt.Errorf("%d log-probabilities are asked for each token, and the limit is %d", r.TopLogProbs, nn.Candidates)
	case !network.Limits.Steer && (r.Constraint != nil || r.Sampling.Steers()):
		return errors.New("the network was built without steering, so it takes no constraint, bias or penalty")
	}
	return errors.Join(r.checkTask(network), r.checkImages(network), r.Sampling.CheckTokens(network.Vocab), r.Sampling.Check(), checkTokens(r.Prompt, network))
}

func (r Request) checkTask(network *nn.Network) error {
	switch {
	case r.Task == Embed && !network.Embeds():
		return errors.New("this model predicts text and gives no embeddings: choose an embedding model")
	case r.TokenTypes != nil && (r.Task != Embed || len(r.TokenTypes) != len(r.Prompt)):
		return errors.New("token types need a text to embed, and there must be one for each token")
	case r.Task == Embed:
		return nil
	case r.Task == Score && !network.Limits.Score:
		return errors.New("the network was built without scoring")
	case r.Task == Score && (r.ScoreFrom < 1 || r.ScoreFrom >= len(r.Prompt)):
		return fmt.Errorf("cannot score from token %d of %d", r.ScoreFrom, len(r.Prompt))
	}
	return network.CheckPredicts()
}

func checkTokens(tokens []int32, network *nn.Network) error {
	if len(tokens) == 0 {
		return errors.New("the prompt has no tokens: give some text")
	}
	if len(tokens) > network.Limits.Context {
		return fmt.Errorf("%w: the prompt has %d tokens and the context holds %d: shorten the prompt", ErrContextFull, len(tokens), network.Limits.Context)
	}
	for _, id := range tokens {
		if id < 0 || int(id) >= network.Vocab {
			return fmt.Errorf("token %d is outside the model's vocabulary of %d: the tokenizer belongs to another model", id, network.Vocab)
		}
	}
	return nil
}
