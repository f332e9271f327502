package schedule

import (
	"cmp"
	"slices"

	"github.com/weft/weft/internal/llm/cache"
	"github.com/weft/weft/internal/llm/user"
)

// account is what one user has had of a model. It outlasts the user's requests, so that
// sending them one at a time gains nothing.
type account struct {
	held     holding // as of the last tally
	seatedAt int64   // the scheduler's count of seatings, when it last got a slot
	// prefilled counts the prompt tokens that it was given, as the virtual time of fair queueing.
	prefilled int64
}

// holding is what some running sequences take. A page that they share counts for each.
type holding struct{ slots, pages int }

func (h holding) with(s *sequence) holding {
	return holding{h.slots + 1, h.pages + cache.PagesFor(len(s.tokens))}
}

func (h holding) without(s *sequence) holding {
	return holding{h.slots - 1, h.pages - cache.PagesFor(len(s.tokens))}
}

// share is the larger of a holding's fractions of the slots and of the pages, over a
// common denominator, as in dominant resource fairness.
func (c *scheduler) share(h holding) int64 {
	return max(int64(h.slots)*int64(c.limits.Pages()), int64(h.pages)*int64(c.limits.Sequences))
}

func (c *scheduler) accountOf(id user.ID) *account {
	if c.accounts[id] == nil {
		c.accounts[id] = new(account)
	}
	return c.accounts[id]
}

// tally brings each account's holding up to date.
func (c *scheduler) tally() {
	for _, a := range c.accounts {
		a.held = holding{}
	}
	for _, s := range c.running {
		s.account.held = s.account.held.with(s)
	}
}

// byClaim orders sequences by their claim to a slot, the best first: by their users' shares,
// then by whose turn it is, and among one user's by their groups' slots.
func (c *scheduler) byClaim(a, b *sequence) int {
	if a.account == b.account {
		return cmp.Compare(a.group.running, b.group.running)
	}
	return cmp.Or(cmp.Compare(c.share(a.account.held), c.share(b.account.held)), cmp.Compare(a.account.seatedAt, b.account.seatedAt))
}

// holdsTooMuch reports whether other's user, or its group if they have one user, would
// still have as much as s's after making way for it, so that the move is not undone. Any
// user's first slot also comes before another's second.
func (c *scheduler) holdsTooMuch(other, s *sequence) bool {
	if other.account == s.account {
		return other.group.running > s.group.running+1
	}
	rich, poor := other.account.held, s.account.held
	return poor.slots == 0 && rich.slots > 1 || c.share(rich.without(other)) >= c.share(poor.with(s))
}

// byUser sorts prompts into a list for each user, and puts first the user who has been given the fewest tokens.
func (c *scheduler) byUser(prompts []*sequence) (lists [][]*sequence) {
	for _, s := range prompts {
		if i := slices.IndexFunc(lists, func(list []*sequence) bool { return list[0].account == s.account }); i >= 0 {
			lists[i] = append(lists[i], s)
			continue
		}
		// Time without a prompt earns no credit.
		s.account.prefilled = max(s.account.prefilled, c.leastPrefilled)
		lists = append(lists, []*sequence{s})
	}
	slices.SortStableFunc(lists, func(a, b []*sequence) int { return cmp.Compare(a[0].account.prefilled, b[0].account.prefilled) })
	c.leastPrefilled = lists[0][0].account.prefilled
	return lists
}

func (c *scheduler) chargePrefill(a *account, tokens int) {
	a.prefilled += int64(tokens)
	c.mostPrefilled = max(c.mostPrefilled, a.prefilled)
}
