// Package generate runs a language model's graph: it feeds tokens, samples,
// streams text, and measures perplexity and speed.
package generate

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/arch"
)

// Program runs a network's graph, on a cluster or on one device.
type Program interface {
	Run(ctx context.Context, inputs map[string]graph.Data) ([]graph.Data, error)
}

// ErrContextFull is matched by the error for more tokens than the context holds.
var ErrContextFull = errors.New("the context is full")

// maxReplays bounds how often one step starts again after losing its state.
const maxReplays = 16

// Session is one sequence of tokens on a program. Each call is given the whole
// sequence, and computes only what differs from the last. After an error,
// cancellation included, the session still works. It is not safe for concurrent use.
type Session struct {
	program Program
	network *arch.Network
	state   sequenceState
	fed     []int32 // the tokens that the state holds
	inputs  inputs
}

// NewSession takes charge of the state of a program compiled from network's graph.
func NewSession(program Program, network *arch.Network) *Session {
	return &Session{
		program: program,
		network: network,
		state:   &pagedState{pool: newPagePool(network.Limits.Pages())},
		inputs:  inputs{},
	}
}

// Context is the most tokens that the sequence can hold.
func (s *Session) Context() int { return s.network.Limits.Context }

// Reset forgets the sequence, so that the next call computes all of its tokens.
func (s *Session) Reset() { s.rewind(0) }

// Logits returns the logit of every token that could follow the given ones.
func (s *Session) Logits(ctx context.Context, tokens []int32) ([]float32, error) {
	if err := s.check(tokens); err != nil {
		return nil, err
	}
	outputs, err := s.predict(ctx, tokens, true)
	if err != nil {
		return nil, err
	}
	return outputs[arch.OutputLogits].Floats(), nil
}

func (s *Session) check(tokens []int32) error {
	if len(tokens) == 0 {
		return errors.New("the prompt has no tokens: give some text")
	}
	if len(tokens) > s.Context() {
		return fmt.Errorf("%w: the prompt has %d tokens and the context holds %d: shorten the prompt, or raise --context",
			ErrContextFull, len(tokens), s.Context())
	}
	for _, id := range tokens {
		if id < 0 || int(id) >= s.network.Vocab {
			return fmt.Errorf("token %d is outside the model's vocabulary of %d: the tokenizer belongs to another model", id, s.network.Vocab)
		}
	}
	return nil
}

// request is what to compute for a sequence.
type request struct {
	tokens    []int32
	firstPick int     // this position and all after it need a prediction
	full      bool    // the one prediction needs every logit
	targets   []int32 // by position, the token to score; may be nil
}

// predict returns the outputs for the last of the tokens.
func (s *Session) predict(ctx context.Context, tokens []int32, full bool) (last []graph.Data, err error) {
	err = s.feed(ctx, request{tokens: tokens, firstPick: len(tokens) - 1, full: full},
		func(_ int, outputs []graph.Data) { last = outputs })
	return last, err
}

// feed makes the state hold r.tokens. It hands each batch's predictions to
// receive with the position of the first; after a replay, some come twice.
func (s *Session) feed(ctx context.Context, r request, receive func(position int, outputs []graph.Data)) error {
	s.rewind(s.shared(r.tokens[:r.firstPick]))
	for replays := 0; len(s.fed) < len(r.tokens); {
		if err := ctx.Err(); err != nil {
			return err
		}
		from := len(s.fed)
		to := min(from+s.network.Limits.Batch, len(r.tokens))
		outputs, err := s.program.Run(ctx, s.batch(r, from, to))
		if errors.Is(err, graph.ErrStateLost) {
			s.Reset()
			if replays++; replays <= maxReplays {
				continue
			}
		}
		if err != nil {
			return err
		}
		s.fed = append(s.fed, r.tokens[from:to]...)
		if to > r.firstPick {
			receive(max(from, r.firstPick), outputs)
		}
	}
	return nil
}

// shared counts the leading tokens that the state holds already.
func (s *Session) shared(tokens []int32) int {
	n := 0
	for n < len(tokens) && n < len(s.fed) && tokens[n] == s.fed[n] {
		n++
	}
	return n
}

func (s *Session) rewind(length int) { s.fed = s.fed[:s.state.rewind(length)] }

// batch describes the positions from up to to as one run.
func (s *Session) batch(r request, from, to int) inputs {
	in, rows := s.inputs, to-from
	firstPick := min(max(from, r.firstPick), to)
	picked, full := to-firstPick, 0
	if r.full {
		full = picked
	}
	in.set(arch.InputTokens, rows, func(i int) int32 { return r.tokens[from+i] })
	in.set(arch.InputPositions, rows, func(i int) int32 { return int32(from + i) })
	in.set(arch.InputSequences, rows, func(int) int32 { return 0 })
	in.set(arch.InputPicked, picked, func(i int) int32 { return int32(firstPick - from + i) })
	in.set(arch.InputFull, full, func(int) int32 { return 0 })
	s.state.extend(to, in)
	if s.network.Limits.Score {
		targets := make([]int32, picked)
		if r.targets != nil {
			copy(targets, r.targets[firstPick:])
		}
		in[arch.InputTargets] = graph.Ints(targets, 1, int64(picked))
	}
	return in
}

type inputs map[string]graph.Data

// set makes an input a vector of n integers. The bytes are new each time,
// because a program may still be sending those of a cancelled run.
func (in inputs) set(name string, n int, at func(i int) int32) {
	raw := make([]byte, 0, 4*n)
	for i := range n {
		raw = binary.LittleEndian.AppendUint32(raw, uint32(at(i)))
	}
	in[name] = graph.Data{Type: graph.I32, Shape: []int64{int64(n)}, Bytes: raw}
}

func intAt(d graph.Data, i int) int32 { return int32(binary.LittleEndian.Uint32(d.Bytes[4*i:])) }

func floatAt(d graph.Data, i int) float32 { return math.Float32frombits(uint32(intAt(d, i))) }
