package generate

import "time"

const (
	// politePause is how long a piece of a prompt may hold up the answers beside it.
	politePause = 250 * time.Millisecond
	// leastPolite keeps a slow cluster from reading its weights for a handful of rows.
	leastPolite = 32
	// smoothing is the weight of the newest measurement in an average.
	smoothing = 0.2
)

// pace is what runs have cost lately, in seconds. It steers only how work is cut.
type pace struct {
	promptRow  float64 // a row of a prompt
	step       float64 // a run of one row
	guess      float64 // making and checking one guess, on top of that
	lastLanded time.Time
}

func smooth(average *float64, value float64) {
	if *average == 0 {
		*average = value
	}
	*average += smoothing * (value - *average)
}

func (p *pace) observe(f *flight, now time.Time) {
	rows, whole := len(f.batch.tokens), now.Sub(f.planned).Seconds()
	switch alone := len(f.steps) == 1 && rows == 1+len(f.steps[0].guesses); {
	case alone && rows == 1:
		smooth(&p.step, whole)
	case alone:
		smooth(&p.guess, max(whole-p.step, 0)/float64(rows-1))
	case rows >= leastPolite:
		// Time behind an earlier run is not this one's.
		smooth(&p.promptRow, min(whole, now.Sub(p.lastLanded).Seconds())/float64(rows))
	}
	p.lastLanded = now
}

// politeRows is how much of a prompt may share a run with answers.
func (p *pace) politeRows() int {
	if p.promptRow == 0 {
		return 2 * leastPolite
	}
	return max(leastPolite, int(min(politePause.Seconds()/p.promptRow, 1<<20)))
}

// worthGuessing is how many guesses, up to most, are likely to save more than they
// cost, if each is right with the given chance once those before it are.
func (p *pace) worthGuessing(chance float64, most int) int {
	n := 0
	for saved := chance * p.step; n < most && saved > p.guess; saved *= chance {
		n++
	}
	if n == 0 {
		p.guess *= 0.98 // so that one slow run does not end guessing for good
	}
	return n
}
