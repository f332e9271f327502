package schedule

import "slices"

// shortRatio is how many times less work a request must have than another to count as short beside it.
const shortRatio = 4

func isShort(work, other int) bool { return shortRatio*work <= other }

// spare is the pages that are left when every running request has those for its tokens.
func (c *scheduler) spare() int {
	spare := c.cache.Available()
	for _, s := range c.running {
		spare -= s.lacks()
	}
	return spare
}

// makeRoom sends requests back to the queue until the others' tokens
// fit. It reports false if that must wait for the runs in flight, or for the pages of a restore that was given up.
func (c *scheduler) makeRoom() bool {
	for c.spare() < 0 {
		if c.inFlight > 0 || c.spill.restoring != nil && c.spill.restoring.abandoned.Load() {
			return false
		}
		c.preempt(c.victimForRoom())
	}
	return true
}

// victimForRoom chooses the youngest request of the user with the most pages. A user's only
// request goes only if nobody has two. So the oldest of all is never chosen, and ends.
func (c *scheduler) victimForRoom() *sequence {
	c.tally()
	victim, most := c.running[len(c.running)-1], 0
	for _, s := range c.running {
		if held := s.account.held; held.slots > 1 && held.pages >= most {
			victim, most = s, held.pages
		}
	}
	return victim
}

// preempt sends a request to the head of the queue. Its state stays in the cache while there is room.
func (c *scheduler) preempt(s *sequence) {
	c.unseat(s)
	c.waiting = slices.Insert(c.waiting, 0, s)
	c.stats.Preemptions++
}

// admit gives slots to waiting requests, for as long as the next one can have one.
func (c *scheduler) admit() {
	for len(c.waiting) > 0 {
		s, passed := c.next()
		for !c.seat(s) {
			victim := c.victimFor(s)
			if victim == nil {
				return
			}
			victim.overtaken++
			c.preempt(victim)
		}
		if passed != s {
			passed.overtaken++
		}
	}
}

// next chooses the request that has waited longest, of those with the best claim, and
// returns it as first. It returns a much shorter one as s, if first may be passed.
func (c *scheduler) next() (s, first *sequence) {
	c.tally()
	first = slices.MinFunc(c.waiting, c.byClaim)
	if i := slices.IndexFunc(c.waiting, func(s *sequence) bool { return c.mayOvertake(s, first) }); i >= 0 {
		return c.waiting[i], first
	}
	return first, first
}

// mayOvertake lets a short prompt go before a long one, but not for ever.
func (c *scheduler) mayOvertake(s, long *sequence) bool {
	if long.answered() > 0 || long.overtaken >= c.limits.Sequences || !isShort(len(s.tokens), long.uncomputed()) {
		return false
	}
	if s.account != long.account {
		return c.share(s.account.held) <= c.share(long.account.held)
	}
	return s.group != long.group && s.group.running <= long.group.running
}

// seat gives s a slot if there is one, and room for its tokens. Each of the others must
// be left a page to grow into, or the newcomer would soon be sent back.
func (c *scheduler) seat(s *sequence) bool {
	if len(c.running) == c.limits.Sequences {
		return false
	}
	if s.resume(); c.spare()-s.lacks() < len(c.running) {
		s.release()
		return false
	}
	if s.answered() == 0 {
		s.since = c.now
	}
	c.running, c.waiting = append(c.running, s), without(c.waiting, s)
	s.group.running++
	c.seatings++
	s.account.seatedAt = c.seatings
	return true
}

// victimFor chooses who makes way for s, or nobody: the youngest of a user or a group with
// more than its share, or else a long prompt that is waiting its turn anyway.
func (c *scheduler) victimFor(s *sequence) (victim *sequence) {
	c.tally()
	for _, other := range c.running {
		if !other.inFlight && c.holdsTooMuch(other, s) && (victim == nil || c.byClaim(other, victim) >= 0) {
			victim = other
		}
	}
	for i := len(c.running) - 1; victim == nil && i > 0; i-- {
		// Another user's prompt would have no turn to wait for: it is computed beside the others.
		if other := c.running[i]; other.account == s.account && c.mayOvertake(s, other) {
			victim = other
		}
	}
	return victim
}
