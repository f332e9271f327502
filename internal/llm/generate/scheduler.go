package generate

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/weft/weft/internal/llm/arch"
)

// scheduler decides which requests hold slots and pages, and what each run
// computes. It starts nothing: plan returns a run, and land takes its outputs.
type scheduler struct {
	EngineOptions
	limits arch.Limits
	vocab  int
	isEnd  func(id int32) bool

	cache   *pageTree
	running []*sequence // oldest first
	waiting []*sequence

	inFlight int
	// stale is how many of those started before the cache was lost. They count for
	// nothing, and none may start until they land, lest one swallow the news of a second loss.
	stale   int
	replays int // losses since the last token
	pace    pace
	stats   Stats
	reports []report
}

// report is news for a request's client.
type report struct {
	sequence *sequence
	tokens   []Token
	result   Result
	err      error
	last     bool
}

func newScheduler(network *arch.Network, isEnd func(int32) bool, opts EngineOptions) *scheduler {
	if opts.now == nil {
		opts.now = time.Now
	}
	if opts.Guesser == nil {
		opts.Guesser = repetition{}
	}
	return &scheduler{EngineOptions: opts, limits: network.Limits, vocab: network.Vocab, isEnd: isEnd, cache: newPageTree(network.Limits.Pages())}
}

func (c *scheduler) takeReports() []report {
	reports := c.reports
	c.reports = nil
	return reports
}

func (c *scheduler) currentStats() Stats {
	stats := c.stats
	stats.Running, stats.Pages = len(c.running), c.limits.Pages()
	stats.PagesUsed = stats.Pages - c.cache.available()
	return stats
}

// receive queues new requests, and drops those whose clients have left.
func (c *scheduler) receive(arrivals []*sequence) {
	c.waiting = append(c.waiting, arrivals...)
	for _, s := range slices.Concat(c.running, c.waiting) {
		if s.ctx.Err() != nil || s.stream.stopped.Load() {
			c.end(s, nil, cmp.Or(context.Cause(s.ctx), context.Canceled))
		}
	}
}

// end frees what a request holds. A run that is still computing for it does no harm.
func (c *scheduler) end(s *sequence, tokens []Token, err error) {
	c.reports = append(c.reports, report{sequence: s, tokens: tokens, result: s.result, err: err, last: true})
	s.vacate(c.cache)
	s.ended = true
	same := func(other *sequence) bool { return other == s }
	c.running, c.waiting = slices.DeleteFunc(c.running, same), slices.DeleteFunc(c.waiting, same)
}

func (c *scheduler) fail(sequences []*sequence, err error) {
	for _, s := range slices.Clone(sequences) {
		c.end(s, nil, err)
	}
}

// spare is the pages that are left when every running request has those for its tokens.
func (c *scheduler) spare() int {
	spare := c.cache.available()
	for _, s := range c.running {
		spare -= s.lacking()
	}
	return spare
}

// admit gives slots to the requests that have waited longest. Each of the others
// must be left a page to grow into, or the newcomer would soon be sent back.
func (c *scheduler) admit() {
	for len(c.waiting) > 0 && len(c.running) < c.limits.Sequences {
		s := c.waiting[0]
		s.adopt(c.cache)
		if c.spare()-s.lacking() < len(c.running) {
			s.vacate(c.cache)
			return
		}
		if s.answered() == 0 {
			s.since = c.now()
		}
		c.running, c.waiting = append(c.running, s), slices.Delete(c.waiting, 0, 1)
	}
}

// makeRoom sends the youngest requests back to the queue until the others' tokens
// fit. It reports false if that must wait for the runs in flight.
func (c *scheduler) makeRoom() bool {
	for c.spare() < 0 {
		if c.inFlight > 0 {
			return false
		}
		last := len(c.running) - 1
		youngest := c.running[last]
		youngest.vacate(c.cache)
		c.running, c.waiting = slices.Delete(c.running, last, last+1), slices.Insert(c.waiting, 0, youngest)
		c.stats.Preemptions++
	}
	return true
}

// lose starts again with an empty cache after a run has failed. Requests go on
// only if the cause was a loss that the program has got over.
func (c *scheduler) lose(err error) {
	for _, s := range c.running {
		s.vacate(c.cache)
	}
	c.cache, c.pace = newPageTree(c.limits.Pages()), pace{}
	c.stale = c.inFlight
	if c.replays++; !isLoss(err) || c.replays > maxReplays {
		c.replays = 0
		c.fail(c.running, err)
	}
}
