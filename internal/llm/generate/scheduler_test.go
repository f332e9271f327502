package generate

import (
	"context"
	"errors"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/arch"
)

// evenAfter allows only even tokens once it has seen so many.
type evenAfter struct{ left int }

func (e *evenAfter) Allowed() []uint32 {
	if e.left > 0 {
		return nil
	}
	return slices.Repeat([]uint32{0x55555555}, 8)
}

func (e *evenAfter) Accept(id int32) error {
	if e.left--; e.left < 0 && (id%2 != 0 || id >= 256) {
		return errors.New("the token was masked")
	}
	return nil
}

// randomRequest returns a maker, since a constraint serves once.
func randomRequest(rng *rand.Rand) func() Request {
	r := Request{
		Prompt:    slices.Concat(otherPrompt(rng.IntN(2), rng.IntN(140)), otherPrompt(rng.IntN(4), 1+rng.IntN(20))),
		MaxTokens: 1 + rng.IntN(40), IgnoreEnd: true, TopLogProbs: rng.IntN(3),
		Sampling: []Sampling{
			{}, {Temperature: 1, TopK: 40}, {Temperature: 0.7, TopP: 0.9}, {RepeatPenalty: 1.3}, {Temperature: 1, TopK: 5, FrequencyPenalty: 0.5, PresencePenalty: 0.2},
		}[rng.IntN(5)],
	}
	r.Sampling.Seed = rng.Uint64()
	if rng.IntN(3) == 0 { // few tokens, so that the text repeats and is guessed
		r.Biases = map[int32]float32{10: 50, 12: 50}
	}
	free := rng.IntN(80)
	return func() Request {
		request := r
		if free < 20 {
			request.Constraint = &evenAfter{free}
		}
		return request
	}
}

func TestAnswersDoNotDependOnCompanyCacheGuessesOrLosses(t *testing.T) {
	reference := tiny(t, arch.Limits{Context: 192, Steer: true})
	var total Stats
	for seed := range uint64(12) {
		rng := rand.New(rand.NewPCG(seed, 0))
		sequences := 1 + rng.IntN(5)
		r := tiny(t, arch.Limits{Context: 192, Batch: 3 + rng.IntN(90), Sequences: sequences, Picked: sequences + 4, CacheTokens: 64 * (3 + rng.IntN(6)), Steer: true})
		r.before = func(int) error {
			if rng.IntN(150) == 0 {
				return r.loseState()
			}
			return nil
		}
		d, want := r.desk(1+rng.IntN(3), EngineOptions{Guesses: 4}), map[*sequence][]Token{}
		for range 10 {
			request := randomRequest(rng)
			ctx, hangUp := context.WithCancel(t.Context())
			defer hangUp()
			s := d.submit(ctx, request())
			for range rng.IntN(8) {
				d.tick()
			}
			if rng.IntN(5) == 0 {
				hangUp()
			} else {
				want[s] = reference.alone(request())
			}
		}
		d.finish()
		for s, tokens := range want {
			if d.errs[s] != nil || !reflect.DeepEqual(d.tokens[s], tokens) {
				t.Fatalf("seed %d gave %v and the error %v, want %v", seed, d.tokens[s], d.errs[s], tokens)
			}
		}
		stats := d.currentStats()
		if stats.PagesUsed != 0 || stats.Running != 0 || len(d.waiting) != 0 {
			t.Errorf("seed %d ended with %+v and %d waiting", seed, stats, len(d.waiting))
		}
		total.CachedTokens, total.Accepted, total.Guessed = total.CachedTokens+stats.CachedTokens, total.Accepted+stats.Accepted, total.Guessed+stats.Guessed
	}
	if total.CachedTokens == 0 || total.Accepted == 0 || total.Accepted == total.Guessed {
		t.Errorf("the requests did not exercise the cache and both kinds of guess: %+v", total)
	}
}

func TestRequestsThatOutgrowTheCacheTakeTurns(t *testing.T) {
	r := tiny(t, arch.Limits{Context: 256, Sequences: 2, CacheTokens: 256})
	requests := []Request{{Prompt: otherPrompt(1, 10), MaxTokens: 200, IgnoreEnd: true}, {Prompt: otherPrompt(2, 10), MaxTokens: 200, IgnoreEnd: true}}
	want := [][]Token{r.alone(requests[0]), r.alone(requests[1])}
	d := r.desk(2, EngineOptions{})
	first, second := d.submit(t.Context(), requests[0]), d.submit(t.Context(), requests[1])
	if d.finish(); !reflect.DeepEqual([][]Token{d.tokens[first], d.tokens[second]}, want) || d.stats.Preemptions != 1 {
		t.Errorf("got %v and %v after %d preemptions", d.ids(first), d.ids(second), d.stats.Preemptions)
	}
}

func TestAPrefixThatRequestsBringAtOnceIsComputedOnce(t *testing.T) {
	r := tiny(t, arch.Limits{Context: 256, Batch: 50, Sequences: 4})
	d := r.desk(2, EngineOptions{})
	for i := range 4 {
		d.submit(t.Context(), Request{Prompt: slices.Concat(prompt(192), otherPrompt(1+i, 5)), MaxTokens: 1})
	}
	if d.finish(); r.rows != 192+4*5 || d.stats.CachedTokens != 3*192 {
		t.Errorf("computed %d rows and found %d in the cache", r.rows, d.stats.CachedTokens)
	}
}

func TestTheLeastRecentlyUsedTextLeavesTheCacheFirst(t *testing.T) {
	d := tiny(t, arch.Limits{Context: 128, CacheTokens: 256}).desk(1, EngineOptions{})
	var cached []int
	for _, kind := range []int{1, 2, 1, 3, 1, 2} {
		cached = append(cached, d.answer(Request{Prompt: otherPrompt(kind, 100), MaxTokens: 1}).result.Cached)
	}
	if want := []int{0, 0, 99, 0, 99, 0}; !slices.Equal(cached, want) {
		t.Errorf("found %v tokens in the cache, want %v", cached, want)
	}
}

func TestALongPromptStallsNeitherAnswersNorShortPrompts(t *testing.T) {
	r := tiny(t, arch.Limits{Context: 512, Sequences: 3})
	d := r.desk(1, EngineOptions{})
	d.rowTime = 10 * time.Millisecond
	talker := d.submit(t.Context(), Request{Prompt: otherPrompt(1, 40), MaxTokens: 100, IgnoreEnd: true})
	d.tick()
	long := d.submit(t.Context(), Request{Prompt: prompt(500), MaxTokens: 1})
	d.tick()
	short := d.submit(t.Context(), Request{Prompt: otherPrompt(2, 10), MaxTokens: 1})
	if d.tick(); !short.ended {
		t.Error("the short prompt waits")
	}
	for !long.ended {
		had := talker.answered()
		d.tick()
		if rows := len(d.history[len(d.history)-1].batch.tokens); talker.answered() != had+1 || rows > 1+leastPolite {
			t.Fatalf("a run of %d rows took the answer from %d tokens to %d", rows, had, talker.answered())
		}
	}
}

func TestEveryStageOfAPipelineHasARun(t *testing.T) {
	r := tiny(t, arch.Limits{Context: 512, Sequences: 8})
	d := r.desk(2, EngineOptions{})
	d.submit(t.Context(), Request{Prompt: prompt(500), MaxTokens: 1})
	if d.tick(); len(d.history) != 3 || len(d.history[0].batch.tokens) != leastPipelined {
		t.Errorf("a prompt started with %d runs, the first of %d rows", len(d.history), len(d.history[0].batch.tokens))
	}
	d.finish()
	for i := range 8 {
		d.submit(t.Context(), Request{Prompt: otherPrompt(1+i, 4), MaxTokens: 30, IgnoreEnd: true})
	}
	for i := range 20 {
		if d.tick(); i > 2 && (len(d.flights) != 1 || len(d.flights[0].steps) != 4) {
			t.Fatalf("when a run lands, %d others are in flight", len(d.flights))
		}
	}
}

func TestAHangUpFreesItsSlotAndPagesBeforeItsRunLands(t *testing.T) {
	d := tiny(t, arch.Limits{Context: 256}).desk(2, EngineOptions{})
	ctx, hangUp := context.WithCancel(t.Context())
	d.submit(ctx, Request{Prompt: prompt(250)})
	next := d.submit(t.Context(), Request{Prompt: otherPrompt(1, 5), MaxTokens: 1})
	d.tick()
	hangUp()
	if d.receive(nil); len(d.flights) == 0 || d.currentStats().PagesUsed != 0 {
		t.Errorf("with %d runs in flight: %+v", len(d.flights), d.currentStats())
	}
	if d.tick(); next.fed != 5 {
		t.Error("the next request has not started")
	}
}

func TestAFailedRunEndsOnlyTheRequestsThatWereRunning(t *testing.T) {
	r, broken := tiny(t, arch.Limits{}), errors.New("no worker is left")
	r.before = func(run int) error { return map[int]error{2: broken}[run] }
	d := r.desk(1, EngineOptions{})
	first, second := d.submit(t.Context(), Request{Prompt: prompt(5), MaxTokens: 9}), d.submit(t.Context(), Request{Prompt: prompt(5), MaxTokens: 9})
	if d.finish(); !errors.Is(d.errs[first], broken) || len(d.tokens[first]) != 1 || d.errs[second] != nil || len(d.tokens[second]) != 9 {
		t.Errorf("got %v with %v, and %v with %v", d.ids(first), d.errs[first], d.ids(second), d.errs[second])
	}
}

func TestEndlessLossOfStateIsAnError(t *testing.T) {
	r := tiny(t, arch.Limits{Batch: 8})
	r.before = func(run int) error {
		if run%2 == 0 {
			return r.loseState()
		}
		return nil
	}
	_, scoring := r.session().Logits(t.Context(), prompt(20))
	_, generating := r.engine(EngineOptions{}).Generate(t.Context(), prompt(20), Options{})
	if !errors.Is(scoring, graph.ErrStateLost) || !errors.Is(generating, graph.ErrStateLost) {
		t.Errorf("got %v and %v", scoring, generating)
	}
}

func TestAdoptingASecondCopyOfAPrefixDoesNotOverdrawTheCache(t *testing.T) {
	r := tiny(t, arch.Limits{Context: 512, Sequences: 2, CacheTokens: 512})
	request := Request{Prompt: prompt(330), MaxTokens: 3, IgnoreEnd: true}
	want, d := r.alone(request), r.desk(1, EngineOptions{})
	d.submit(t.Context(), Request{Prompt: prompt(193), MaxTokens: 9, IgnoreEnd: true})
	d.tick()
	s := d.submit(t.Context(), request)
	if d.admit(); s.fed != 192 {
		t.Fatalf("it shares %d tokens", s.fed)
	}
	// Two equal answers side by side leave such a copy. This one fills every free page.
	twin, f := newSequence(t.Context(), Request{Prompt: prompt(256)}), new(flight)
	d.feed(f, twin, 256, false)
	_, err := r.Run(t.Context(), f.batch.inputs(r.network))
	check(t, err)
	twin.vacate(d.cache)
	if d.finish(); !reflect.DeepEqual(d.tokens[s], want) {
		t.Errorf("got %v and the error %v, want %v", d.tokens[s], d.errs[s], want)
	}
}

// brokenConstraint is a grammar that could not make its mask.
type brokenConstraint struct{ err error }

func (brokenConstraint) Allowed() []uint32    { return nil }
func (b brokenConstraint) Accept(int32) error { return b.err }

func TestAnEndTokenDoesNotHideABrokenConstraint(t *testing.T) {
	r, broken := tiny(t, arch.Limits{Steer: true}), errors.New("the schema is too ambiguous")
	r.script = []int32{r.tok.EOS()}
	d := r.desk(1, EngineOptions{})
	s := d.submit(t.Context(), Request{Prompt: prompt(3), Constraint: brokenConstraint{broken}})
	if d.finish(); !errors.Is(d.errs[s], broken) {
		t.Errorf("it stopped for %q with the error %v", s.result.Stop, d.errs[s])
	}
}
