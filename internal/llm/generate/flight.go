package generate

import (
	"cmp"
	"slices"
	"time"

	"github.com/weft/weft/graph"
)

// flight is a run, from its planning to its landing.
type flight struct {
	batch   batch
	steps   []step
	planned time.Time

	wait    pending
	outputs []graph.Data
	err     error
}

// step is a sequence's predictions in a run: one after its last token, and one
// after each guess.
type step struct {
	sequence *sequence
	guesses  []int32
	picked   int // the index of the first prediction
	full     int // the index of its logits, or −1
}

const (
	// leastPipelined is the fewest rows of a prompt that are worth a run of their own.
	leastPipelined = 64
	// pipelineFill is how many runs a prompt is cut into for each stage that must
	// wait for the first, so that the stages idle for about a sixteenth of the time.
	pipelineFill = 16
)

// plan returns the next run for a pipeline of depth stages, or nil if there is none yet.
func (c *scheduler) plan(depth int) *flight {
	if c.stale > 0 {
		return nil
	}
	// Adopting comes first, since it can take pages that were counted as spare.
	for _, s := range c.running {
		if s.prompting() {
			s.adopt(c.cache)
		}
	}
	if !c.makeRoom() {
		return nil
	}
	c.admit()
	decoding := 0
	for _, s := range c.running {
		if s.decoding() {
			decoding++
		}
	}
	most := depth
	if depth > 1 && decoding == 0 {
		most++ // the first stage need not wait to hear from the last
	}
	if c.inFlight >= most {
		return nil
	}
	f := &flight{planned: c.now()}
	// Equal shares keep a batch of answers in each stage.
	share := (decoding + depth - 1) / depth
	for _, s := range c.running {
		if s.decoding() && !s.awaiting && len(f.steps) < share {
			c.feed(f, s, 1, len(c.running) <= depth)
		}
	}
	rows := c.limits.Batch - len(f.batch.tokens)
	if decoding > 0 {
		rows = min(rows, c.pace.politeRows())
	}
	c.feedPrompts(f, rows, depth)
	if len(f.batch.tokens) == 0 {
		return nil
	}
	c.inFlight++
	return f
}

// feedPrompts adds up to rows tokens of prompts. The oldest gets at least half, so
// that it ends, and the shortest go next, so that they do not wait for a long one.
func (c *scheduler) feedPrompts(f *flight, rows, depth int) {
	var prompts []*sequence
	total := 0
	for _, s := range c.running {
		if s.prompting() && !slices.ContainsFunc(prompts, s.follows) {
			prompts, total = append(prompts, s), total+len(s.tokens)
		}
	}
	if len(prompts) == 0 {
		return
	}
	if depth > 1 {
		rows = min(rows, max(leastPipelined, total/(pipelineFill*(depth-1))))
	}
	oldest, others := prompts[0], prompts[1:]
	slices.SortStableFunc(others, func(a, b *sequence) int { return cmp.Compare(a.unfed(), b.unfed()) })
	reserved := min(oldest.unfed(), (rows+1)/2)
	for _, s := range others {
		rows -= c.feed(f, s, min(s.unfed(), rows-reserved), false)
	}
	c.feed(f, oldest, min(oldest.unfed(), rows), false)
}

// feed adds a sequence's next n tokens to the run, and returns how many it took. If
// they are its last, it asks for a prediction, or takes none if the run has no room for that.
func (c *scheduler) feed(f *flight, s *sequence, n int, mayGuess bool) int {
	b := &f.batch
	if n <= 0 || len(b.tokens)+n > c.limits.Batch {
		return 0
	}
	var guesses []int32
	if n == s.unfed() {
		w := wish{full: s.Sampling.needsAllLogits(), edits: s.edits(s.tokens)}
		if len(b.picked) == c.limits.Picked || b.edits()+len(w.edits) > c.limits.Edits() {
			return 0
		}
		w.mask = s.mask()
		st := step{sequence: s, picked: len(b.picked), full: -1}
		if w.full {
			st.full = len(b.full)
		}
		b.pick(len(b.tokens)+n-1, w)
		if mayGuess && w.mask == nil && !w.full {
			guesses = c.guess(b, s)
		}
		st.guesses, s.awaiting = guesses, true
		f.steps = append(f.steps, st)
	}
	if !s.decoding() {
		c.stats.PromptTokens += int64(n)
	}
	tokens := slices.Concat(s.tokens[s.fed:s.fed+n], guesses)
	b.feed(tokens, s.fed, s.locate(c.cache, s.fed+len(tokens)))
	s.advance(n)
	return n
}
