package schedule

import (
	"slices"
	"time"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/cache"
	"github.com/weft/weft/internal/llm/sample"
	"github.com/weft/weft/internal/llm/user"
)

// group is the sequences of one client's call, which share their turns.
type group struct {
	user    user.ID
	running int
}

// sequence is a request in progress.
type sequence struct {
	Request
	group   *group
	account *account
	stream  *Stream // only the engine touches it
	sampler sample.Sampler
	result  Result
	since   time.Time // when it got a slot, and then when it got its first token

	tokens []int32 // the prompt and the answer so far
	state  *cache.Sequence
	// inFlight is set while the prediction after its last token is being computed.
	inFlight  bool
	ended     bool
	overtaken int // times that it has made way for a shorter prompt
	draft     draft
	images    images
	spill     spillProgress
}

func newSequence(r Request, g *group) *sequence {
	s := &sequence{Request: r, group: g, tokens: slices.Concat(r.Prompt, r.Answered), sampler: sample.Sampler{Options: r.Sampling}}
	if r.Task == Score {
		s.tokens = s.tokens[:len(s.tokens)-1] // the last is scored, and predicts nothing
	}
	return s
}

func (s *sequence) answered() int { return max(len(s.tokens)-len(s.Prompt), 0) }

// uncomputed is how many of its tokens have yet to be put in a run.
func (s *sequence) uncomputed() int { return len(s.tokens) - s.state.Len() }

// decoding reports whether it goes on one token at a time.
func (s *sequence) decoding() bool { return s.answered() > 0 && s.uncomputed() <= 1 }

// prefilling reports whether some of its prompt, or of a replay, has yet to be computed.
func (s *sequence) prefilling() bool { return !s.decoding() && s.uncomputed() > 0 }

// work is how many tokens it takes, so far as is known.
func (s *sequence) work() int { return len(s.tokens) - s.result.Cached }

// lacks is how many more pages its tokens need.
func (s *sequence) lacks() int {
	if s.spill.restore != nil {
		return cache.PagesFor(len(s.tokens)) - s.spill.restore.Pages()
	}
	return max(s.state.Lacks(len(s.tokens)), 0)
}

// firstPick is the first position whose prediction it still needs.
func (s *sequence) firstPick() int {
	if s.Task == Score {
		return s.ScoreFrom - 1 + len(s.result.Values)
	}
	return len(s.tokens) - 1
}

// resume skips the tokens that the cache holds, up to the first that must be computed for its prediction.
func (s *sequence) resume() {
	if skipped := s.state.Resume(s.keys()[:s.firstPick()]); s.answered() == 0 {
		s.result.Cached += skipped
	}
}

// follows reports whether leader is about to compute whole pages that s needs too and
// may share. It then asks for the state after them to be kept.
func (s *sequence) follows(leader *sequence) bool {
	if s.account != leader.account {
		return false
	}
	shared := cache.CommonPrefix(s.keys()[:s.firstPick()], leader.keys())
	if shared -= shared % graph.PageSize; shared <= max(s.state.Len(), leader.state.Len()) {
		return false
	}
	leader.state.Checkpoint(shared)
	return true
}

// release gives up its state, which is resumed or computed again later.
func (s *sequence) release() {
	s.state.Release()
	s.leaveStore()
	s.dropOutputs(len(s.Images))
	if s.inFlight = false; s.answered() == 0 {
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
	room := context + 1 - len(s.tokens) // the last one chosen is never computed
	if s.MaxTokens > 0 {
		room = min(room, s.MaxTokens-s.answered())
	}
	return room
}

// clock counts a choice of a token, which may be an end token.
func (s *sequence) clock(now time.Time) {
	if s.answered() == 0 {
		s.result.Prefill, s.since = Rate{len(s.tokens) - s.result.Cached, now.Sub(s.since)}, now
		return
	}
	s.result.Decode = Rate{s.answered(), now.Sub(s.since)}
}
