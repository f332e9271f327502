package schedule

import (
	"errors"
	"slices"
	"time"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/cache"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/sample"
	"github.com/weft/weft/internal/llm/user"
)

// maxReplays bounds how often work starts again, with no progress, after losing its state.
const maxReplays = 16

// scheduler decides which requests hold slots and state, and what each run computes.
// Its events are add, end, drafted, encoded and complete. After any of them, plan returns the
// runs to start, and takeReports, takeAbandoned, takeDraftJobs and takeEncodeJobs what else is to be done.
// Saving and restoring prefixes have events and jobs of their own.
type scheduler struct {
	network *nn.Network
	limits  nn.Limits
	isEnd   func(id int32) bool
	// hasDrafter is set if draft tokens come from jobs, and not from a sequence's own text.
	hasDrafter bool

	now     time.Time // of the latest event
	cache   *cache.Cache
	running []*sequence // oldest first
	waiting []*sequence

	accounts map[user.ID]*account
	seatings int64
	// leastPrefilled is the count of the account that led the last run of prompts, and mostPrefilled the highest of any.
	leastPrefilled, mostPrefilled int64

	inFlight int
	useless  int // of those, how many were abandoned
	// stale is how many of them started before the cache was lost. They count for
	// nothing, and none may start until they complete, lest one swallow the news of a second loss.
	stale int
	// damaged is the cache from before a failure, until salvage has seen to it. Only a
	// loss that the program has got over leaves it salvageable.
	damaged     *cache.Cache
	salvageable bool
	replays     int // losses since the last progress
	costs       costs
	stats       Stats
	spill       spilling

	reports    []report
	abandoned  []*run
	draftJobs  []draftJob
	encodeJobs []encodeJob
}

// report is news for a request's client.
type report struct {
	sequence *sequence
	tokens   []sample.Token
	result   Result
	err      error
	last     bool
}

func newScheduler(network *nn.Network, isEnd func(int32) bool, hasDrafter bool) *scheduler {
	return &scheduler{
		network: network, limits: network.Limits, isEnd: isEnd, hasDrafter: hasDrafter,
		cache: cache.New(network.State), accounts: map[user.ID]*account{},
	}
}

func (c *scheduler) takeReports() []report {
	reports := c.reports
	c.reports = nil
	return reports
}

func (c *scheduler) currentStats() Stats {
	stats := c.stats
	stats.Running, stats.Pages = len(c.running), c.limits.Pages()
	stats.PagesUsed, stats.Saving = stats.Pages-c.cache.Available(), c.spill.saving()
	return stats
}

// generationPromptTokens allows for the end of a chat's prompt, which opens the
// answer, and which the next turn's prompt may spell otherwise.
const generationPromptTokens = 8

func (c *scheduler) add(s *sequence) {
	if len(s.Images) > 0 {
		s.addImages(c.limits.Images.Whole > 0)
	}
	s.account, c.waiting = c.accountOf(s.group.user), append(c.waiting, s)
	c.startAfresh(s)
}

func (c *scheduler) startAfresh(s *sequence) {
	s.state = c.cache.NewSequence()
	s.state.Owner = s.group.user
	s.state.Checkpoint(len(s.Prompt) - generationPromptTokens)
}

// end frees what a request holds. A run that is still computing for it does no harm.
func (c *scheduler) end(s *sequence, tokens []sample.Token, err error) {
	if s.ended {
		return
	}
	c.reports = append(c.reports, report{sequence: s, tokens: tokens, result: s.result, err: err, last: true})
	c.unseat(s)
	s.ended, c.waiting = true, without(c.waiting, s)
}

// unseat takes away a sequence's slot, if it has one, and its state.
func (c *scheduler) unseat(s *sequence) {
	if slices.Contains(c.running, s) {
		c.running = without(c.running, s)
		s.group.running--
	}
	c.dropDrafts(s)
	c.saveState(s)
	s.release()
}

func without(sequences []*sequence, s *sequence) []*sequence {
	return slices.DeleteFunc(sequences, func(other *sequence) bool { return other == s })
}

func (c *scheduler) fail(sequences []*sequence, err error) {
	for _, s := range slices.Clone(sequences) {
		c.end(s, nil, err)
	}
}

func (c *scheduler) replaceCache(next *cache.Cache) {
	c.cache = next
	for _, s := range slices.Concat(c.running, c.waiting) {
		c.dropDrafts(s)
		s.release()
		c.startAfresh(s)
	}
}

// lose starts again with an empty cache after a run has failed, unless salvage follows.
// Requests go on only if the cause was a loss that the program has got over.
func (c *scheduler) lose(err error) {
	c.damaged, c.salvageable = c.cache, errors.Is(err, graph.ErrStateLost)
	c.costs, c.stale = costs{}, c.inFlight
	c.replaceCache(cache.New(c.network.State))
	if c.replays++; !c.salvageable || c.replays > maxReplays {
		c.replays = 0
		c.fail(c.running, err)
	}
}
