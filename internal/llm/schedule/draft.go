package schedule

import (
	"slices"
	"time"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/nn"
)

// minAheadChance is the least chance of counting for which a run is started ahead.
const minAheadChance = 0.2

// draft is a sequence's speculation. The text that it expects is its tokens, then sent, then ready.
type draft struct {
	sent  []int32 // in runs that are in flight
	ready []int32 // from the drafter or the draft head, and in no run yet
	// ahead lists the runs in flight that begin with one of sent, and so may prove useless.
	ahead []*run

	// The model's draft head has a record of its own. headFirst marks the next draft token as one of its.
	acceptance, headAcceptance acceptance
	headFirst                  bool

	// These concern the latest job, if there is a drafter.
	job     int // counts them
	busy    bool
	asked   time.Time
	from    int     // the number of tokens that were certain then
	assumed []int32 // the drafts after those, which the job continues
	overdue bool    // the sequence goes on without it
	dry     int     // the length of a text for which the drafter had nothing
}

// judge learns from the token that was chosen, and reports whether a run in flight has it.
func (d *draft) judge(chosen int32) bool {
	next, wasSent := &d.ready, len(d.sent) > 0
	if wasSent {
		next = &d.sent
	}
	if len(*next) == 0 {
		return false
	}
	right, record := (*next)[0] == chosen, &d.acceptance
	if d.headFirst {
		record, d.headFirst = &d.headAcceptance, false
	}
	if record.observe(right); right {
		*next = (*next)[1:]
	} else {
		d.sent, d.ready = nil, nil
	}
	return right && wasSent
}

// expects reports whether the sequence's text, from a position on, agrees with tokens as far as both go.
func (s *sequence) expects(from int, tokens []int32) bool {
	text := slices.Concat(s.tokens[from:], s.draft.sent)
	n := min(len(text), len(tokens))
	return slices.Equal(text[:n], tokens[:n])
}

// dropDrafts gives up the draft tokens in flight, and the runs that have only those.
func (c *scheduler) dropDrafts(s *sequence) {
	for _, r := range s.draft.ahead {
		r.abandoned = true
		c.abandoned, c.useless = append(c.abandoned, r), c.useless+1
	}
	if len(s.draft.sent) > 0 || s.mask() != nil {
		s.draft.ready, s.draft.headFirst = nil, false
	}
	s.draft.sent, s.draft.ahead = nil, nil
	s.state.Undo()
}

// takeAbandoned lists the runs in flight that may be cut short. They must still complete.
func (c *scheduler) takeAbandoned() []*run {
	runs := c.abandoned
	c.abandoned = nil
	return runs
}

// draftJob asks the drafter for up to most tokens after text, in place of any earlier job of the
// sequence. The answer goes to drafted. If it takes longer than patience, draftOverdue comes first.
type draftJob struct {
	sequence *sequence
	number   int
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
	s := job.sequence
	d := &s.draft
	if job.number != d.job {
		return
	}
	if i := slices.IndexFunc(tokens, func(id int32) bool { return int(id) >= c.network.Vocab }); i >= 0 {
		tokens = tokens[:i]
	}
	if d.busy = false; len(tokens) == 0 {
		d.dry = len(job.text)
		return
	}
	c.costs.observeDrafter(now.Sub(d.asked), len(tokens))
	// The text may have grown meanwhile, or proved to be another.
	whole, known := slices.Concat(d.assumed, tokens), len(s.tokens)+len(d.sent)-d.from
	if known < len(whole) && s.expects(d.from, whole) {
		d.ready = whole[known:]
	} else if known >= len(whole) && s.expects(d.from, d.assumed) {
		d.acceptance.observe(s.expects(d.from, whole[:len(d.assumed)+1]))
	}
}

func (c *scheduler) draftOverdue(job draftJob) {
	if d := &job.sequence.draft; job.number == d.job {
		d.overdue = true
	}
}

// draftsFor returns the tokens to check after s's last, whose row is the next of the
// run. It reports false if s should wait for the drafter. Other sequences never do.
func (c *scheduler) draftsFor(r *run, s *sequence, depth int) (drafts []int32, ready bool) {
	d := &s.draft
	most := c.draftRoom(s, c.limits.Batch-r.batch.Rows()-1)
	if most <= 0 || c.costs.stepIsStale() {
		return nil, true
	}
	if most = c.costs.bestRows(d.acceptance.chance(), most+1, depth) - 1; most == 0 {
		d.acceptance.forget()
	}
	if d.headFirst { // which is paid for already
		return slices.Concat(d.ready, lookUp(slices.Concat(s.tokens, d.ready), max(most-1, 0))), true
	} else if most == 0 {
		return nil, true
	}
	if drafts = c.nextDrafts(s, most, depth); len(drafts) > 0 || !d.busy || d.overdue {
		return drafts, true
	}
	// In a pipeline, slow drafts follow in a run of their own.
	return nil, depth > 1 && c.costs.drafterToken*float64(most) > c.costs.step/float64(depth)
}

// nextDrafts returns up to most tokens that may follow those in flight. If the drafter has given none, it is asked.
func (c *scheduler) nextDrafts(s *sequence, most, depth int) []int32 {
	d := &s.draft
	if !c.hasDrafter {
		return lookUp(slices.Concat(s.tokens, d.sent), most)
	}
	// A late job goes on even for a wrong text, since it may be reading a long prompt.
	awaited := d.busy && (d.overdue || s.expects(d.from, d.assumed))
	if len(d.ready) > 0 || awaited || d.dry == len(s.tokens)+len(d.sent) {
		return d.ready[:min(len(d.ready), most)]
	}
	d.job++
	d.busy, d.overdue, d.asked, d.from, d.assumed = true, false, c.now, len(s.tokens), slices.Clone(d.sent)
	// Waiting longer than the drafts could save is a loss.
	patience := time.Duration(float64(most) * c.costs.step / float64(depth) * float64(time.Second))
	c.draftJobs = append(c.draftJobs, draftJob{s, d.job, slices.Concat(s.tokens, d.sent), most, patience})
	return nil
}

// send notes that the leading ones of nextDrafts are in a run.
func (c *scheduler) send(s *sequence, drafts []int32) {
	d := &s.draft
	s.result.Drafted, c.stats.Drafted = s.result.Drafted+len(drafts), c.stats.Drafted+int64(len(drafts))
	d.sent, d.ready = slices.Concat(d.sent, drafts), d.ready[min(len(drafts), len(d.ready)):]
}

// draftRoom is how many more draft tokens s may have in flight, up to most.
func (c *scheduler) draftRoom(s *sequence, most int) int {
	if s.Sampling.NeedsAllLogits() || s.mask() != nil {
		return 0
	}
	inPages := (s.lacks()-s.state.Lacks(0)+c.spare())*graph.PageSize - len(s.tokens)
	inAll := min(inPages, s.room(c.limits.Context)-1, nn.MaxDrafts)
	if c.network.State.Slots > 0 { // each takes a copy of the state
		inAll = min(inAll, c.limits.Drafts)
	}
	return min(most, c.limits.Drafts, inAll-len(s.draft.sent), s.state.MaxDrafts())
}

// addAhead fills a run with draft tokens that follow those in flight, so that one answer keeps
// several stages busy. The run has one sequence, so that it can be abandoned.
func (c *scheduler) addAhead(r *run, depth int) {
	var s *sequence
	best := minAheadChance
	for _, other := range c.running {
		if chance := other.draft.acceptance.ofAll(len(other.draft.sent) + 1); other.inFlight && other.decoding() && chance > best {
			s, best = other, chance
		}
	}
	if s == nil {
		return
	}
	most := c.draftRoom(s, c.limits.Picked())
	if most <= 0 {
		return
	}
	drafts := c.nextDrafts(s, c.costs.bestRows(s.draft.acceptance.chance(), most, depth), depth)
	st, text := step{sequence: s}, slices.Concat(s.tokens, s.draft.sent)
	for row, id := range drafts {
		text = append(text, id)
		edits := s.Sampling.Edits(text, len(s.Prompt))
		if r.batch.Edits()+len(edits) > c.limits.Edits() {
			break
		}
		st.picks, st.drafts = append(st.picks, r.batch.Pick(row, nn.PickOptions{Edits: edits})), drafts[:row+1]
	}
	if len(st.picks) > 0 {
		r.batch.Add(st.drafts, s.state.ReserveDrafts(len(st.drafts)))
		if c.send(s, st.drafts); len(s.Images) > 0 {
			r.batch.SetImages(slices.Clone(s.images.spans))
		}
		r.steps, r.ahead, s.draft.ahead = []step{st}, true, append(s.draft.ahead, r)
		c.askHead(r)
	}
}

// askHead has the draft head continue each prediction of the run's last step, if that is likely to repay.
func (c *scheduler) askHead(r *run) {
	st := &r.steps[len(r.steps)-1]
	s := st.sequence
	if !c.limits.DraftHead || c.costs.stepIsStale() || s.Sampling.NeedsAllLogits() || s.mask() != nil {
		return
	}
	if c.costs.bestRows(s.draft.headAcceptance.chance(), 2, 1) == 1 {
		s.draft.headAcceptance.forget()
		return
	}
	for _, pick := range st.picks {
		st.fromHead = append(st.fromHead, r.batch.Draft(pick))
	}
}

// takeFromHead keeps the head's draft token after a step's pick, if the token that it assumed was chosen.
func (st step) takeFromHead(outputs []graph.Data, pick int) {
	s := st.sequence
	if st.fromHead != nil && nn.PredictionOf(outputs, st.picks[pick]).Candidates.At(0) == s.tokens[len(s.tokens)-1] {
		s.draft.ready, s.draft.headFirst = []int32{nn.Ints(outputs[nn.OutputDrafts].Bytes).At(st.fromHead[pick])}, true
	}
}
