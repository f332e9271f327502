package schedule

import "math"

const (
	// A request starts as if it had seen priorDrafts draft tokens, with this share of them right.
	initialAcceptance, priorDrafts = 0.6, 2
	// memory is the weight that is left of what is known, after each draft token.
	memory = 0.95
)

// acceptance counts a sequence's latest draft tokens. The zero value knows nothing.
type acceptance struct{ right, all float64 }

func (a *acceptance) observe(right bool) {
	if a.right, a.all = memory*a.right, memory*a.all+1; right {
		a.right++
	}
}

// forget is for a step with no drafts. They are tried again in time, since the text may change its nature.
func (a *acceptance) forget() { a.right, a.all = 0.99*a.right, 0.99*a.all }

// chance is that of the next draft token being right.
func (a *acceptance) chance() float64 {
	return (a.right + initialAcceptance*priorDrafts) / (a.all + priorDrafts)
}

// ofAll is the chance that the next n are all right.
func (a *acceptance) ofAll(n int) float64 { return math.Pow(a.chance(), float64(n)) }
