package schedule

import (
	"time"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/sample"
)

// complete takes a run's outputs, or its error. Runs complete in the order in which they were planned.
func (c *scheduler) complete(r *run, outputs []graph.Data, err error, now time.Time) {
	c.now = now
	if c.inFlight--; r.abandoned {
		c.useless--
	}
	c.spill.runCompleted()
	if c.stale > 0 {
		c.stale--
		return
	}
	if err != nil {
		c.lose(err)
		return
	}
	if r.abandoned {
		return
	}
	c.costs.observe(r, now)
	for _, st := range r.steps {
		s := st.sequence
		if s.ended {
			continue
		}
		if c.replays = 0; s.Task == Generate {
			c.choose(st, outputs)
		} else {
			c.collect(st, outputs)
		}
	}
}

// collect takes the values of a task that generates nothing.
func (c *scheduler) collect(st step, outputs []graph.Data) {
	s := st.sequence
	switch s.Task {
	case Logits:
		s.result.Values = nn.PredictionOf(outputs, st.picks[0]).Logits.Values()
	case Embed:
		s.result.Values = nn.Row(outputs[nn.OutputVectors], st.picks[0].Index).Values()
	default:
		// After a preemption, some positions come twice.
		for _, pick := range st.picks[min(s.firstPick()-st.position, len(st.picks)):] {
			s.result.Values = append(s.result.Values, nn.Row(outputs[nn.OutputLogProbs], pick.Index).At(0))
		}
		if s.firstPick() < len(s.tokens) {
			return
		}
	}
	s.clock(c.now)
	c.stats.CachedTokens += int64(s.result.Cached)
	s.result.Stop = StopDone
	c.end(s, nil, nil)
}

// choose samples a sequence's next token, and one more for as long as the choice is what was drafted.
// If the last choice begins a run that is ahead, that run counts, and the sequence is still in flight.
func (c *scheduler) choose(st step, outputs []graph.Data) {
	s := st.sequence
	if s.answered() == 0 {
		c.stats.CachedTokens += int64(s.result.Cached)
	}
	var tokens []sample.Token
	var accepted []int32
	var err error
	for _, pick := range st.picks {
		var token sample.Token
		if token, err = s.sampler.Choose(nn.PredictionOf(outputs, pick), len(s.tokens), s.TopLogProbs); err == nil {
			s.clock(c.now)
			err = c.accept(s, token.ID)
		}
		if err == nil && s.result.Stop != StopEnd {
			tokens = append(tokens, token)
		}
		// A draft's row was computed without a mask.
		if err != nil || s.result.Stop != "" || s.mask() != nil || !s.draft.judge(token.ID) {
			break
		}
		accepted = append(accepted, token.ID)
	}
	s.state.Commit(accepted)
	if s.inFlight = len(accepted) == len(st.picks); s.inFlight {
		s.draft.ahead = s.draft.ahead[1:]
	} else {
		c.dropDrafts(s)
		st.takeFromHead(outputs, len(accepted))
	}
	s.result.Accepted, c.stats.Accepted = s.result.Accepted+len(accepted), c.stats.Accepted+int64(len(accepted))
	if err != nil || s.result.Stop != "" {
		c.end(s, tokens, err)
		return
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
