package generate

import (
	"context"
	"slices"
	"time"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/arch"
)

// sequence is a request in progress.
type sequence struct {
	Request
	ctx     context.Context
	unwatch func() bool
	stream  *Stream
	sampler sampler
	result  Result
	since   time.Time // when it got a slot, and then when it got its first token
	trust   float64   // the chance that a guess at its next token is right

	tokens []int32 // the prompt and the answer so far
	fed    int     // how many of them are in the cache, or on their way
	path   []*page
	// awaiting is set while the prediction after its last token is in flight.
	awaiting bool
	ended    bool
}

func newSequence(ctx context.Context, r Request) *sequence {
	return &sequence{
		Request: r, ctx: ctx, tokens: slices.Clone(r.Prompt), sampler: sampler{Sampling: r.Sampling}, trust: initialTrust,
		stream: &Stream{ctx: ctx, news: make(chan struct{}, 1)},
	}
}

func (s *sequence) answered() int { return len(s.tokens) - len(s.Prompt) }

func (s *sequence) unfed() int { return len(s.tokens) - s.fed }

// decoding reports whether it goes on one token at a time.
func (s *sequence) decoding() bool { return s.answered() > 0 && s.unfed() <= 1 }

// prompting reports whether some of its prompt, or of a replay, has yet to be fed.
func (s *sequence) prompting() bool { return !s.decoding() && s.unfed() > 0 }

// lacking is how many more pages its tokens need.
func (s *sequence) lacking() int { return max(arch.PagesFor(len(s.tokens))-len(s.path), 0) }

// adopt skips the tokens that the cache holds. The last is always computed, for its prediction.
func (s *sequence) adopt(cache *pageTree) {
	path, length := cache.find(s.tokens[:len(s.tokens)-1])
	if length <= s.fed {
		return
	}
	cache.retain(path, length)
	cache.release(s.path)
	if s.answered() == 0 {
		s.result.Cached += length - s.fed
	}
	s.path, s.fed = path, length
}

// follows reports whether leader is about to compute the page that s needs next.
func (s *sequence) follows(leader *sequence) bool {
	end := (s.fed/graph.PageSize + 1) * graph.PageSize
	return leader.fed < end && end < len(s.tokens) && end <= len(leader.tokens) && slices.Equal(s.tokens[:end], leader.tokens[:end])
}

// locate takes pages for length positions, and lists them.
func (s *sequence) locate(cache *pageTree, length int) []int32 {
	table := make([]int32, arch.PagesFor(length))
	for i := range table {
		if i == len(s.path) {
			s.path = cache.extend(s.path)
		}
		table[i] = s.path[i].index
	}
	return table
}

// advance records that the cache has the next n tokens.
func (s *sequence) advance(n int) {
	for end := s.fed + n; s.fed < end; s.fed++ {
		p := s.path[s.fed/graph.PageSize]
		p.tokens = append(p.tokens, s.tokens[s.fed])
	}
}

// vacate gives up its pages. What they held is adopted or computed again later.
func (s *sequence) vacate(cache *pageTree) {
	cache.release(s.path)
	s.path, s.fed, s.awaiting = nil, 0, false
	if s.answered() == 0 {
		s.result.Cached = 0
	}
}

func (s *sequence) mask() []uint32 {
	if s.Constraint == nil {
		return nil
	}
	return s.Constraint.Allowed()
}

// room is how many more tokens its answer may have.
func (s *sequence) room(context int) int {
	room := context + 1 - len(s.tokens) // the last one chosen is never fed
	if s.MaxTokens > 0 {
		room = min(room, s.MaxTokens-s.answered())
	}
	return room
}

// clock counts a choice of a token, which may be an end token.
func (s *sequence) clock(now time.Time) {
	if s.answered() == 0 {
		s.result.Prefill, s.since = Rate{len(s.Prompt) - s.result.Cached, now.Sub(s.since)}, now
		return
	}
	s.result.Decode = Rate{s.answered(), now.Sub(s.since)}
}
