package schedule

import "time"

const (
	// maxStall is how long a part of a prompt may hold up the answers beside it.
	maxStall = 250 * time.Millisecond
	// minPrefillTokens keeps a slow cluster from reading its weights for a handful of rows.
	minPrefillTokens = 32
	// minTokensBesideShort keeps a long prompt moving while a short request is served.
	minTokensBesideShort = 8
	// smoothing is the weight of the newest measurement in an average.
	smoothing = 0.2
)

// costs is what runs have taken lately, in seconds. It steers only how work is cut.
type costs struct {
	prefillToken  float64
	step          float64 // a run of one row
	draftToken    float64 // making and checking one, on top of that
	lastCompleted time.Time
}

func smooth(average *float64, value float64) {
	if *average == 0 {
		*average = value
	}
	*average += smoothing * (value - *average)
}

func (c *costs) observe(r *run, now time.Time) {
	rows, whole := r.batch.Rows(), now.Sub(r.planned).Seconds()
	switch alone := len(r.steps) == 1 && rows == 1+len(r.steps[0].drafts); {
	case alone && rows == 1:
		smooth(&c.step, whole)
	case alone:
		whole += r.steps[0].sequence.draft.took.Seconds()
		smooth(&c.draftToken, max(whole-c.step, 0)/float64(rows-1))
	case rows >= minPrefillTokens:
		// Time behind an earlier run is not this one's.
		smooth(&c.prefillToken, min(whole, now.Sub(c.lastCompleted).Seconds())/float64(rows))
	}
	c.lastCompleted = now
}

// maxPrefillTokens caps the prompt tokens in a batch that also decodes, so that streams do not stall.
func (c *costs) maxPrefillTokens() int {
	if c.prefillToken == 0 {
		return 2 * minPrefillTokens
	}
	return max(minPrefillTokens, c.prefillTokensIn(maxStall.Seconds()))
}

// prefillTokensBesideShort caps the tokens of long prompts in a batch while a short request
// is running. They then take about as long as its step, so each gets half of the time.
func (c *costs) prefillTokensBesideShort() int {
	if c.prefillToken == 0 {
		return minTokensBesideShort
	}
	return max(minTokensBesideShort, c.prefillTokensIn(c.step))
}

func (c *costs) prefillTokensIn(seconds float64) int { return int(min(seconds/c.prefillToken, 1<<20)) }

// worthDrafting is how many draft tokens, up to most, are likely to save more than they
// cost, if each is right with the given chance once those before it are.
func (c *costs) worthDrafting(chance float64, most int) int {
	n := 0
	for saved := chance * c.step; n < most && saved > c.draftToken; saved *= chance {
		n++
	}
	if n == 0 {
		c.draftToken *= 0.98 // so that one slow run does not end drafting for good
	}
	return n
}
