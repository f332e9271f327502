package schedule

import (
	"math"
	"time"
)

const (
	// maxStall is how long a part of a prompt may hold up the answers beside it.
	maxStall = 250 * time.Millisecond
	// minPrefillTokens keeps a slow cluster from reading its weights for a handful of rows.
	minPrefillTokens = 32
	// minTokensBesideShort keeps a long prompt moving while a short request is served.
	minTokensBesideShort = 8
	// minDraftChance is the least chance of being right for which a token is drafted. Costs are too noisy to go lower.
	minDraftChance = 0.125
	// smoothing is the weight of the newest measurement in an average.
	smoothing = 0.2
)

// costs is what runs have taken lately, in seconds. It steers only how work is cut.
type costs struct {
	prefillToken  float64
	step          float64 // a run of one row
	draftToken    float64 // checking one, on top of that, and any work of the draft head
	drafterToken  float64 // making one
	sinceStep     int     // runs with drafts since step was measured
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
	switch oneAnswer := len(r.steps) == 1 && rows <= 1+len(r.steps[0].drafts); {
	case oneAnswer && rows == 1 && !r.ahead && r.steps[0].fromHead == nil:
		smooth(&c.step, whole)
		c.sinceStep = 0
	case oneAnswer:
		if r.alone && rows > 1 {
			c.step, c.sinceStep = min(c.step, whole), c.sinceStep+1
			smooth(&c.draftToken, max(whole-c.step, 0)/float64(rows-1))
		}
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

// stepIsStale asks for a run without drafts now and then, since they are judged against it.
func (c *costs) stepIsStale() bool { return c.sinceStep >= 100 }

func (c *costs) observeDrafter(took time.Duration, tokens int) {
	// One slow job, as for a long prompt, says little about the next.
	smooth(&c.drafterToken, min(took.Seconds()/float64(tokens), max(2*c.drafterToken, c.step/4)))
}

// bestRows is how many rows, up to most, an answer's runs should have, if each draft token is right
// with the given chance once those before it are, and depth runs can be computed at once.
//
// It weighs the time from one wrong draft to the next, which gives as many tokens whatever the rows.
// The first run in that time passes every stage, and each later one follows a stage behind.
func (c *costs) bestRows(chance float64, most, depth int) int {
	if c.step == 0 || chance < minDraftChance {
		return 1
	}
	// A row's cost is often too small to measure, and is never nothing.
	checking := max(c.draftToken, c.step/16)
	best, least := 1, c.step/(1-chance)
	for rows := 2; rows <= most; rows++ {
		runs, making := 1/(1-math.Pow(chance, float64(rows))), float64(rows-1)*c.drafterToken
		first := c.step + float64(rows-1)*checking + making
		if seconds := first + (runs-1)*max(first/float64(depth), making); seconds < least {
			best, least = rows, seconds
		}
	}
	if best == 1 { // so that a slow spell does not end drafting for good
		c.draftToken, c.drafterToken = 0.995*c.draftToken, 0.995*c.drafterToken
	}
	return best
}
