package runner

import (
	"cmp"
	"slices"
)

// neighbourCost is what one more sequence on a copy costs a request, in prompt tokens: the
// neighbour adds a row to each step of the answer, and this many steps is a usual answer.
const neighbourCost = 128

// candidate is what the router knows of a copy, for one sequence.
type candidate struct {
	sequences int     // running or waiting there
	own       int     // those of them that are the same user's
	backlog   int     // their prompt tokens that have yet to be computed
	cached    int     // the sequence's tokens that it is likely to have
	speed     float64 // beside the other copies'
	current   bool    // the sequence is there already
}

// route chooses the copy for a sequence of so many tokens: the one that would finish it
// soonest, of those with a free slot. That is the one with its prefix, unless that one is
// busier by more than the prefix saves. The first wins among equals.
//
// If all are full, only the user's own sequences count, since a copy gives each user an
// equal share. So each user is spread over the copies, and has an equal share of them all.
func route(copies []candidate, slots, tokens int) int {
	full := func(c candidate) bool { return c.sequences >= slots }
	cost := func(c candidate) float64 {
		prefill := tokens - c.cached
		// Prompts share the steps, so others' can at most double the time of this one.
		work := prefill + min(c.backlog, prefill) + neighbourCost*(c.sequences+1)
		if full(c) {
			work = prefill + neighbourCost*(c.own+1)
		}
		if c.current {
			work -= neighbourCost / 2 // a move must gain clearly, or it would soon be undone
		}
		return float64(work) / c.speed
	}
	return slices.Index(copies, slices.MinFunc(copies, func(a, b candidate) int {
		switch {
		case full(a) == full(b):
			return cmp.Or(cmp.Compare(cost(a), cost(b)), cmp.Compare(a.sequences, b.sequences))
		case full(a):
			return 1
		}
		return -1
	}))
}

// crowd is how many answers one copy computes together with little loss to each.
const crowd = 4

// wantsCopy reports whether clients wait for each other, when so many sequences are being
// answered, and so many have had no token yet. A prompt keeps a copy as busy as a crowd does.
func wantsCopy(answering, prompting, copies, slots int) bool {
	each := min(crowd, slots)
	return answering+prompting*each > copies*each
}
