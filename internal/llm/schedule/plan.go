package schedule

import (
	"cmp"
	"slices"
	"time"

	"github.com/weft/weft/internal/llm/cache"
	"github.com/weft/weft/internal/llm/nn"
)

// run is one batch, from its planning to its completion.
type run struct {
	batch   nn.Batch
	steps   []step
	planned time.Time
	// A run that is ahead has only draft tokens, which follow those of a run in flight.
	// It is abandoned if the text turns out otherwise.
	ahead, abandoned bool
	alone            bool   // no other useful run was in flight when it was planned
	abandon          func() // only the loop touches it
}

// step is a sequence's predictions in a run. In an answer there is one after its last
// token, unless the run is ahead, and one after each draft token.
type step struct {
	sequence *sequence
	picks    []nn.Picked
	position int // of the first
	drafts   []int32
	// fromHead has the place of each pick's draft token in the outputs, if the draft head was asked.
	fromHead []int
}

const (
	// minPipelinedTokens is the fewest tokens of a prompt that are worth a run of their own.
	minPipelinedTokens = 64
	// pipelineFill is how many runs a prompt is cut into for each stage that must
	// wait for the first, so that the stages idle for about a sixteenth of the time.
	pipelineFill = 16
)

// plan returns the next run for a pipeline of depth stages, or nil if there is none yet.
func (c *scheduler) plan(depth int, now time.Time) *run {
	if c.now = now; c.stale > 0 || c.restoringInVain() {
		return nil
	}
	// Resuming comes first, since it can take pages that were counted as spare.
	for _, s := range c.running {
		if s.prefilling() && s.spill.restore == nil {
			s.resume()
		}
	}
	if !c.makeRoom() {
		return nil
	}
	c.admit()
	c.startRestore()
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
	if c.inFlight-c.useless >= most || c.inFlight > maxDepth {
		return nil
	}
	defer c.cache.EndBatch()
	r := &run{planned: now, alone: c.inFlight == c.useless}
	c.addAnswers(r, decoding, depth)
	rows := c.limits.Batch - r.batch.Rows()
	if decoding > 0 {
		rows = min(rows, c.costs.maxPrefillTokens())
	}
	// A sequence whose runs never all end could not make way for one that waits.
	if c.addPrompts(r, rows, depth); r.batch.Rows() == 0 && len(c.running) < depth && len(c.waiting) == 0 {
		c.addAhead(r, depth)
	}
	if r.batch.Rows() == 0 {
		return nil
	}
	c.inFlight++
	return r
}

// addAnswers adds the next token of a share of the answers, so that each stage has a batch
// of them. Drafts repay only where the workers have nothing else to do.
func (c *scheduler) addAnswers(r *run, decoding, depth int) {
	most, mayDraft := (decoding+depth-1)/depth, len(c.running) <= depth
	for _, s := range c.running {
		if !s.decoding() || s.inFlight || len(r.steps) == most {
			continue
		}
		var drafts []int32
		if mayDraft {
			var ready bool
			if drafts, ready = c.draftsFor(r, s, c.stagesForOne(depth)); !ready {
				continue
			}
		}
		if c.addTokens(r, s, 1, drafts) > 0 && mayDraft {
			c.askHead(r)
		}
	}
}

// stagesForOne is how many stages one answer can hope to keep busy.
func (c *scheduler) stagesForOne(depth int) int {
	if len(c.waiting) > 0 {
		return 1
	}
	return max(depth/len(c.running), 1)
}

// readyPrompts lists the prompts that do not wait for another's pages, the store or the encoder.
func (c *scheduler) readyPrompts() (prompts []*sequence) {
	for _, s := range c.running {
		if s.prefilling() && !slices.ContainsFunc(prompts, func(leader *sequence) bool { return !c.network.State.Bidirectional && s.follows(leader) }) {
			prompts = append(prompts, s)
		}
	}
	return slices.DeleteFunc(prompts, func(s *sequence) bool {
		if c.waitsForStore(s) {
			return true
		}
		c.encodeAhead(s)
		return s.waitsForEncoder() || c.waitsForSave(s, min(s.lacks(), cache.PagesFor(c.limits.Batch)+1))
	})
}

// prefillBudget is the prompt tokens that a run still has room for.
type prefillBudget struct {
	rows int
	// longRows limits the prompts that are long beside shortest, the shortest request that is running.
	// It would take many times its own time if each of its steps carried a large part of one.
	longRows int
	shortest *sequence
}

func (b *prefillBudget) isLong(s *sequence) bool {
	return s.group != b.shortest.group && isShort(b.shortest.work(), s.work())
}

// addPrompts adds up to rows tokens of prompts. The user who has had the fewest takes all
// that it can, and the next what is left, so that over a few runs each has as many.
func (c *scheduler) addPrompts(r *run, rows, depth int) {
	prompts := c.readyPrompts()
	if len(prompts) == 0 {
		return
	}
	lists := c.byUser(prompts)
	if c.network.State.Bidirectional {
		for _, s := range slices.Concat(lists...) {
			c.addTokens(r, s, s.uncomputed(), nil)
		}
		return
	}
	byWork := func(a, b *sequence) int { return cmp.Compare(a.work(), b.work()) }
	if depth > 1 {
		rows = min(rows, max(minPipelinedTokens, slices.MaxFunc(prompts, byWork).work()/(pipelineFill*(depth-1))))
	}
	b := prefillBudget{rows: rows, longRows: max(c.costs.prefillTokensBesideShort(), r.batch.Rows()), shortest: slices.MinFunc(c.running, byWork)}
	// The first user may catch up, or a stream of others' short prompts would hold its long one to a crawl.
	catchUp := max(int(c.mostPrefilled-c.leastPrefilled)-b.longRows, 0)
	b.longRows += catchUp
	c.addUsersPrompts(r, &b, lists[0])
	b.longRows = max(b.longRows-catchUp, 0)
	for _, list := range lists[1:] {
		if b.rows > 0 {
			c.addUsersPrompts(r, &b, list)
		}
	}
}

// addUsersPrompts spends the budget on one user's prompts. The oldest gets at least half,
// so that it ends, and the shortest go next, so that they do not wait for a long one.
func (c *scheduler) addUsersPrompts(r *run, b *prefillBudget, prompts []*sequence) {
	add := func(s *sequence, most int) {
		if most = min(most, s.uncomputed()); b.isLong(s) {
			most = min(most, b.longRows)
		}
		n := c.addTokens(r, s, c.cutAtImages(s, most), nil)
		if b.rows -= n; b.isLong(s) {
			b.longRows -= n
		}
	}
	oldest, others := prompts[0], prompts[1:]
	if c.atWholeSpan(oldest) { // the others could leave too little room for it, run after run
		add(oldest, 1)
		return
	}
	slices.SortStableFunc(others, func(a, b *sequence) int { return cmp.Compare(a.uncomputed(), b.uncomputed()) })
	reserved := min(oldest.uncomputed(), (b.rows+1)/2)
	if b.isLong(oldest) {
		reserved = min(reserved, b.longRows)
		b.longRows -= reserved
	}
	for _, s := range others {
		add(s, b.rows-reserved)
	}
	if b.isLong(oldest) {
		b.longRows += reserved
	}
	add(oldest, b.rows)
}

// addTokens adds a sequence's next n tokens to the run, and any drafts after them. It
// returns n, or 0 if the run has no room for them and their predictions.
func (c *scheduler) addTokens(r *run, s *sequence, n int, drafts []int32) int {
	b, from := &r.batch, s.state.Len()
	if n <= 0 || b.Rows()+n > c.limits.Batch || s.state.MaxDrafts() < 0 {
		return 0
	}
	st := step{sequence: s, position: max(from, s.firstPick())}
	switch last := n == s.uncomputed(); {
	case s.Task == Score:
		for position := st.position; position < from+n; position++ {
			st.picks = append(st.picks, b.Pick(b.Rows()+position-from, nn.PickOptions{Target: s.Prompt[position+1]}))
		}
	case !last:
	case !c.pickLast(b, &st, n, drafts):
		return 0
	}
	if s.inFlight = n == s.uncomputed(); len(st.picks) > 0 {
		r.steps = append(r.steps, st)
	}
	if !s.decoding() {
		c.stats.PromptTokens += int64(n)
		c.chargePrefill(s.account, n)
	}
	b.Add(slices.Concat(s.tokens[from:from+n], st.drafts), s.state.Reserve(s.keys()[from:from+n], len(st.drafts)))
	if from+n < len(s.tokens) {
		b.SetNext(s.tokens[from+n])
	}
	if c.send(s, st.drafts); len(s.Images) > 0 {
		b.SetImages(slices.Clone(s.images.spans))
		s.dropOutputs(s.nextSpan())
	}
	if s.TokenTypes != nil {
		b.SetTokenTypes(s.TokenTypes[from : from+n])
	}
	return n
}

// pickLast asks for the prediction after a sequence's last token, which ends the next n
// rows, and after as many of the drafts as there is room for. It reports false if there is no room at all.
func (c *scheduler) pickLast(b *nn.Batch, st *step, n int, drafts []int32) bool {
	s, row := st.sequence, b.Rows()+n-1
	if s.Task == Embed {
		row -= len(s.tokens) - 1 - c.network.PooledRow(len(s.tokens))
	}
	text := slices.Clip(s.tokens)
	for i := 0; ; i++ {
		o := nn.PickOptions{Edits: s.Sampling.Edits(text, len(s.Prompt))}
		if b.Picks() == c.limits.Picked() || b.Edits()+len(o.Edits) > c.limits.Edits() {
			break
		}
		if i == 0 {
			o.AllLogits, o.Mask = s.Task == Logits || s.Sampling.NeedsAllLogits(), s.mask()
		}
		if st.picks, st.drafts = append(st.picks, b.Pick(row+i, o)), drafts[:i]; i == len(drafts) {
			break
		}
		text = append(text, drafts[i])
	}
	return len(st.picks) > 0
}
