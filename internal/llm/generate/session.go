package generate

import (
	"context"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/arch"
)

// Session scores one sequence of tokens on a program. Each call is given the whole
// sequence, and computes only what differs from the last. After an error,
// cancellation included, the session still works. It is not safe for concurrent use.
type Session struct {
	program Program
	network *arch.Network
	pages   []int32
	fed     []int32 // the tokens that the cache holds
}

// NewSession takes charge of the state of a program compiled from network's graph.
func NewSession(program Program, network *arch.Network) *Session {
	pages := make([]int32, arch.PagesFor(network.Limits.Context))
	for i := range pages {
		pages[i] = int32(i)
	}
	return &Session{program: program, network: network, pages: pages}
}

// Logits returns the logit of every token that could follow the given ones.
func (s *Session) Logits(ctx context.Context, tokens []int32) (logits []float32, err error) {
	if err := checkTokens(tokens, s.network); err != nil {
		return nil, err
	}
	err = s.feed(ctx, scoring{tokens: tokens, firstPick: len(tokens) - 1}, func(_ int, outputs []graph.Data) {
		logits = outputs[arch.OutputLogits].Floats()
	})
	return logits, err
}

// scoring is what to compute for a sequence.
type scoring struct {
	tokens    []int32
	firstPick int     // this position and all after it need a prediction
	targets   []int32 // by position, the token to score; if nil, every logit comes back
}

// feed makes the cache hold r.tokens. It hands each batch's predictions to
// receive with the position of the first; after a replay, some come twice.
func (s *Session) feed(ctx context.Context, r scoring, receive func(position int, outputs []graph.Data)) error {
	s.fed = s.fed[:commonPrefix(s.fed, r.tokens[:r.firstPick])]
	for replays := 0; len(s.fed) < len(r.tokens); {
		from := len(s.fed)
		to := min(from+s.network.Limits.Batch, len(r.tokens))
		outputs, err := s.program.Run(ctx, s.batch(r, from, to).inputs(s.network))
		if isLoss(err) {
			s.fed = nil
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

func (s *Session) batch(r scoring, from, to int) *batch {
	b := new(batch)
	b.feed(r.tokens[from:to], from, s.pages[:arch.PagesFor(to)])
	for position := max(from, r.firstPick); position < to; position++ {
		b.pick(position-from, wish{full: r.targets == nil})
		if r.targets != nil {
			b.targets = append(b.targets, r.targets[position])
		}
	}
	return b
}
