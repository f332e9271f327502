package generate

import (
	"time"

	"github.com/weft/weft/graph"
)

// land takes a run's outputs. Runs land in the order in which they were planned.
func (c *scheduler) land(f *flight) {
	c.inFlight--
	if c.stale > 0 {
		c.stale--
		return
	}
	if f.err != nil {
		c.lose(f.err)
		return
	}
	now := c.now()
	c.pace.observe(f, now)
	for _, st := range f.steps {
		if !st.sequence.ended {
			c.settle(st, f.outputs, now)
		}
	}
}

// settle chooses a sequence's next token, and one more for as long as the choice is what was guessed.
func (c *scheduler) settle(st step, outputs []graph.Data, now time.Time) {
	s := st.sequence
	s.awaiting, c.replays = false, 0
	if s.answered() == 0 {
		c.stats.CachedTokens += int64(s.result.Cached)
	}
	s.result.Guessed += len(st.guesses)
	c.stats.Guessed += int64(len(st.guesses))
	var tokens []Token
	for i := 0; ; i++ {
		token, err := s.sampler.choose(predictionOf(outputs, st.picked+i, st.full), len(s.tokens), s.TopLogProbs)
		if err == nil {
			s.clock(now)
			err = c.accept(s, token.ID)
		}
		if err == nil && s.result.Stop != StopEnd {
			tokens = append(tokens, token)
		}
		if err != nil || s.result.Stop != "" {
			c.end(s, tokens, err)
			return
		}
		// A guess's row was computed without a mask.
		if i == len(st.guesses) || !s.judge(st.guesses[i] == token.ID) || s.mask() != nil {
			break
		}
		s.advance(1)
		s.result.Accepted++
		c.stats.Accepted++
	}
	c.reports = append(c.reports, report{sequence: s, tokens: tokens, result: s.result})
}

// accept adds a token to an answer, or notes why it stops.
func (c *scheduler) accept(s *sequence, id int32) error {
	if s.Constraint != nil {
		if err := s.Constraint.Accept(id); err != nil {
			return err
		}
	}
	if c.isEnd(id) && (!s.IgnoreEnd || s.Constraint != nil) {
		s.result.Stop = StopEnd
		return nil
	}
	s.tokens = append(s.tokens, id)
	c.stats.GeneratedTokens++
	if s.answered() == s.MaxTokens {
		s.result.Stop = StopMaxTokens
	} else if s.room(c.limits.Context) == 0 {
		s.result.Stop = StopContext
	}
	return nil
}
