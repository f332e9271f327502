package schedule

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/llm/sample"
)

// StopReason is why generation ended.
type StopReason string

// The reasons to stop.
const (
	StopEnd       StopReason = "end"        // the model chose an end token
	StopMaxTokens StopReason = "max_tokens" // Request.MaxTokens was reached
	StopContext   StopReason = "context"    // the context is full
	StopDone      StopReason = "done"       // the request was for Result.Values
)

// Rate is a number of tokens and the time that they took.
type Rate struct {
	Tokens   int
	Duration time.Duration
}

// PerSecond is 0 if nothing was timed.
func (r Rate) PerSecond() float64 {
	if r.Duration <= 0 {
		return 0
	}
	return float64(r.Tokens) / r.Duration.Seconds()
}

// Timings are the speeds of the two phases. Prefill counts the prompt's tokens
// that had to be computed, and Decode the tokens chosen after the first.
type Timings struct{ Prefill, Decode Rate }

// Result is how a request went.
type Result struct {
	Stop   StopReason // empty until it has ended well
	Cached int        // the prompt's tokens that were in the cache already
	// Drafted tokens were checked in the same step as the one before, and Accepted of them held.
	Drafted, Accepted int
	Timings
	// Values is the vector of an embedding model, or what a Task other than Generate asked for.
	Values []float32
}

// Stream is a request's answer. The engine never waits for its reader.
type Stream struct {
	stopDraft context.CancelFunc // of the latest draft job; only the loop touches it

	ctx      context.Context
	news     chan struct{}
	leave    func()      // frees the request's place
	unwatch  func() bool // reports true to the one caller who must do that
	stopped  atomic.Bool
	computed atomic.Int64

	mu     sync.Mutex
	unread []sample.Token
	result Result
	ended  bool
	err    error
}

// Next waits for the next token, which is never the one that ends the answer. It
// reports false when there are no more, or when the request's context ends.
func (s *Stream) Next() (sample.Token, bool) {
	for {
		if token, ok, more := s.poll(); ok || !more {
			return token, ok
		}
		select {
		case <-s.news:
		case <-s.ctx.Done():
		}
	}
}

func (s *Stream) poll() (token sample.Token, ok, more bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil && (len(s.unread) > 0 || !s.ended) {
		s.unread, s.ended, s.err = nil, true, context.Cause(s.ctx)
	}
	if len(s.unread) == 0 {
		return sample.Token{}, false, !s.ended
	}
	token, s.unread = s.unread[0], s.unread[1:]
	return token, true, true
}

// Result is the figures so far and, once Next has reported false, any error.
func (s *Stream) Result() (Result, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.result, s.err
}

// Computed is how many of the request's tokens have their state on the workers, or on
// its way there. It is 0 while the request waits for a slot.
func (s *Stream) Computed() int { return int(s.computed.Load()) }

// Wait drops the remaining tokens, and returns the result.
func (s *Stream) Wait() (Result, error) {
	for more := true; more; {
		_, more = s.Next()
	}
	return s.Result()
}

// Stop ends a request whose reader has all that it wants. Its place is free when
// Stop returns, whereas ending its context frees it a moment later.
func (s *Stream) Stop() {
	if s.stopped.Store(true); s.unwatch() {
		s.leave()
	}
}

// report adds tokens. A result with a reason to stop, or an error, ends the stream.
func (s *Stream) report(tokens []sample.Token, result Result, err error) {
	s.mu.Lock()
	if !s.ended {
		s.unread, s.result, s.err = append(s.unread, tokens...), result, err
		s.ended = result.Stop != "" || err != nil
	}
	s.mu.Unlock()
	nudge(s.news)
}

func nudge(news chan<- struct{}) {
	select {
	case news <- struct{}{}:
	default:
	}
}
