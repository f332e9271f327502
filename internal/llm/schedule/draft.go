package schedule

import (
	"slices"
	"time"

	"github.com/weft/weft/graph"
)

// initialAcceptance is the chance of a right draft token that a request starts with.
const initialAcceptance = 0.6

// draft is a sequence's speculation.
type draft struct {
	acceptance float64 // the chance that a draft of its next token is right

	// These concern the latest job, if there is a drafter.
	after   int // the length of the text that it continues
	busy    bool
	asked   time.Time
	overdue bool // the sequence goes on without it
	tokens  []int32
	took    time.Duration
}

// judge learns from a draft token, and returns whether it was right.
func (d *draft) judge(right bool) bool {
	d.acceptance *= 1 - smoothing
	if right {
		d.acceptance += smoothing
	}
	return right
}

// draftJob asks the drafter for up to most tokens after text. The answer goes to
// drafted. If it takes longer than patience, draftOverdue comes first.
type draftJob struct {
	sequence *sequence
	text     []int32
	most     int
	patience time.Duration
}

func (c *scheduler) takeDraftJobs() []draftJob {
	jobs := c.draftJobs
	c.draftJobs = nil
	return jobs
}

func (c *scheduler) drafted(job draftJob, tokens []int32, now time.Time) {
	d := &job.sequence.draft
	d.busy, d.tokens, d.took = false, tokens, now.Sub(d.asked)
}

func (c *scheduler) draftOverdue(job draftJob) { job.sequence.draft.overdue = true }

// draftsFor returns the tokens to check after s's last, whose row is the next of the
// run. It reports false if s should wait for the drafter. Other sequences never do.
func (c *scheduler) draftsFor(r *run, s *sequence) (drafts []int32, ready bool) {
	d := &s.draft
	if d.busy {
		return nil, d.overdue
	}
	most := c.draftRoom(r, s)
	if most <= 0 || s.Sampling.NeedsAllLogits() || s.mask() != nil {
		return nil, true
	}
	if c.hasDrafter && d.after == len(s.tokens) {
		drafts = d.tokens[:min(len(d.tokens), most)]
		if i := slices.IndexFunc(drafts, func(id int32) bool { return int(id) >= c.network.Vocab }); i >= 0 {
			drafts = drafts[:i]
		}
		return drafts, true
	}
	switch most = c.costs.worthDrafting(d.acceptance, most); {
	case most == 0:
		d.acceptance += max(initialAcceptance-d.acceptance, 0) / 32 // the text may have changed its nature
		return nil, true
	case !c.hasDrafter:
		return lookUp(s.tokens, most), true
	}
	*d = draft{acceptance: d.acceptance, after: len(s.tokens), busy: true, asked: c.now}
	// Waiting longer than the drafts could save is a loss, as while the drafter reads a long prompt.
	patience := time.Duration(float64(most) * c.costs.step * float64(time.Second))
	c.draftJobs = append(c.draftJobs, draftJob{s, slices.Clip(s.tokens), most, patience})
	return nil, false
}

func (c *scheduler) draftRoom(r *run, s *sequence) int {
	inPages := (s.lacks()-s.state.Lacks(0)+c.spare())*graph.PageSize - len(s.tokens)
	return min(c.limits.Drafts, s.room(c.limits.Context)-1, inPages, s.state.MaxDrafts(), c.limits.Batch-r.batch.Rows()-1)
}

// The shortest repeat that is evidence, and the length past which a longer one is no better.
const minRepeat, enoughRepeat = 3, 8

// lookUp drafts what followed the end of the text when it came before, since texts repeat
// themselves in quotations, edits and code.
func lookUp(tokens []int32, most int) []int32 {
	best, next := minRepeat-1, 0
	for end := len(tokens) - 1; end > best && best < enoughRepeat; end-- {
		n := 0
		for n < min(end, enoughRepeat) && tokens[end-1-n] == tokens[len(tokens)-1-n] {
			n++
		}
		if n > best {
			best, next = n, end
		}
	}
	if next == 0 {
		return nil
	}
	// A repeat that runs into the present goes round again.
	drafts := make([]int32, most)
	for i := range drafts {
		drafts[i] = tokens[next+i%(len(tokens)-next)]
	}
	return drafts
}
