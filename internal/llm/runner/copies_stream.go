package runner

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/weft/weft/internal/llm/cache"
	"github.com/weft/weft/internal/llm/sample"
	"github.com/weft/weft/internal/llm/schedule"
	"github.com/weft/weft/internal/llm/user"
)

// stream is a [schedule.Stream] that goes on in another copy when its own is lost or
// too busy. It has one reader, whose goroutine makes the move. By then the old engine has
// reported every token that it gave the constraint, so the new one takes that as it is.
type stream struct {
	copies *copies
	ctx    context.Context
	owner  user.ID

	// These are guarded by the mutex of its copies. Only the reader changes request and current.
	number   int64            // in the order of arrival
	request  schedule.Request // with the tokens that were read as Answered
	prefixes []cache.Hash
	home     *replica // where it counts; nil once it has ended
	cached   int      // its tokens that home seemed to have
	backlog  int      // its part of home's
	host     *replica // that computes current; home too, unless it is moving
	current  *schedule.Stream
	moving   bool

	// These are the reader's.
	firstToken time.Time
	earlier    *schedule.Result // of the copies that it has left, if they gave any token
	err        error            // of a move that failed
}

// Next is [schedule.Stream.Next].
func (s *stream) Next() (sample.Token, bool) {
	for {
		if token, ok := s.current.Next(); ok {
			s.note(token.ID)
			return token, true
		}
		if !s.move() {
			s.Stop()
			return sample.Token{}, false
		}
	}
}

func (s *stream) note(id int32) {
	s.copies.mu.Lock()
	defer s.copies.mu.Unlock()
	if len(s.request.Answered) == 0 {
		s.firstToken = time.Now()
		s.home.prompting--
	}
	s.home.backlog, s.backlog = s.home.backlog-s.backlog, 0
	s.request.Answered = append(s.request.Answered, id)
}

// move starts the rest of an answer in another copy, if that is why the current stream has ended.
func (s *stream) move() bool {
	result, err := s.Result()
	if err == nil || s.ctx.Err() != nil {
		return false
	}
	prefixes := prefixesOf(s.owner, s.request)
	s.copies.mu.Lock()
	defer s.copies.mu.Unlock()
	if !s.host.retired() && (!s.moving || !errors.Is(err, context.Canceled)) {
		return false
	}
	if s.prefixes = prefixes; s.home.retired() {
		s.assign(s.choose(s.copies.live()))
	}
	if s.err = s.home.start(s.ctx, []*stream{s}); s.err == nil && len(s.request.Answered) > 0 {
		s.earlier = &result
	}
	return s.err == nil
}

// Result is [schedule.Stream.Result], over all the copies that the stream has been in.
func (s *stream) Result() (schedule.Result, error) {
	result, err := s.current.Result()
	if e := s.earlier; e != nil {
		result.Cached, result.Prefill = e.Cached, e.Prefill
		result.Drafted, result.Accepted = result.Drafted+e.Drafted, result.Accepted+e.Accepted
		result.Decode = schedule.Rate{Tokens: max(result.Decode.Tokens, e.Decode.Tokens), Duration: time.Since(s.firstToken)}
	}
	return result, cmp.Or(s.err, err)
}

// Stop is [schedule.Stream.Stop]. It may be repeated.
func (s *stream) Stop() {
	prefixes := prefixesOf(s.owner, s.request) // the next turn of a chat begins with the answer too
	s.copies.mu.Lock()
	defer s.copies.mu.Unlock()
	s.host.prefixes.add(prefixes)
	s.leave()
}

// The caller of the methods below holds the mutex.

func (s *stream) leave() {
	if s.home == nil {
		return
	}
	if s.current != nil {
		s.current.Stop()
	}
	s.count(-1)
	s.home = nil
	delete(s.copies.streams, s)
	s.copies.places.Release(s.owner, 1)
}

func (s *stream) length() int { return len(s.request.Prompt) + len(s.request.Answered) }

// endsSoon reports whether too little of an answer is left to repay a move.
func (s *stream) endsSoon() bool {
	answered := len(s.request.Answered)
	return answered > 0 && s.request.MaxTokens > 0 && s.request.MaxTokens-answered < neighbourCost/4
}

// choose routes the stream as if it were not counted anywhere yet.
func (s *stream) choose(live []*replica) *replica {
	if len(live) == 1 {
		return live[0]
	}
	slots, candidates := s.copies.network.Limits.Sequences, make([]candidate, len(live))
	for i, c := range live {
		next := candidate{sequences: c.sequences, own: c.byUser[s.owner], backlog: c.backlog, speed: c.speed}
		if c != s.home {
			next.cached = c.prefixes.match(s.prefixes)
		} else {
			computed := min(s.current.Computed(), s.length())
			next.sequences, next.own, next.backlog = next.sequences-1, next.own-1, next.backlog-s.backlog
			if next.cached, next.current = max(s.cached, computed), true; computed > 0 {
				next.sequences = min(next.sequences, slots-1) // it has a slot, whoever waits behind it
			}
		}
		candidates[i] = next
	}
	return live[route(candidates, slots, s.length())]
}

func (s *stream) assign(to *replica) {
	if s.home != nil {
		s.count(-1)
	}
	s.home, s.cached = to, to.prefixes.match(s.prefixes)
	s.backlog = s.length() - s.cached
	s.count(1)
	to.prefixes.add(s.prefixes)
}

// count adds the stream to its home's load, or with -1 takes it away.
func (s *stream) count(sign int) {
	c := s.home
	c.sequences, c.backlog, c.lastUsed = c.sequences+sign, c.backlog+sign*s.backlog, time.Now()
	if len(s.request.Answered) == 0 {
		c.prompting += sign
	}
	if c.byUser[s.owner] += sign; c.byUser[s.owner] == 0 {
		delete(c.byUser, s.owner)
	}
}
