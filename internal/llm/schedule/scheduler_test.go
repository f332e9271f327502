package schedule

import (
	"context"
	"errors"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/cache"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/sample"
	"github.com/weft/weft/internal/llm/synth"
	"github.com/weft/weft/internal/llm/user"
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
func randomRequest(rng *rand.Rand, past []int32) func() Request {
	r := Request{
		Prompt:    slices.Concat(past, otherPrompt(rng.IntN(4), 1+rng.IntN(20))),
		MaxTokens: 1 + rng.IntN(40), IgnoreEnd: true, TopLogProbs: rng.IntN(3),
		Sampling: []sample.Options{
			{}, {Temperature: 1, TopK: 40}, {Temperature: 0.7, TopP: 0.9}, {RepeatPenalty: 1.3}, {Temperature: 1, TopK: 5, FrequencyPenalty: 0.5, PresencePenalty: 0.2},
		}[rng.IntN(5)],
	}
	r.Sampling.Seed = rng.Uint64()
	if rng.IntN(3) == 0 { // few tokens, so that the text repeats and is drafted
		r.Sampling.Biases = map[int32]float32{10: 50, 12: 50}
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

// oracle drafts what the model will say, but for a wrong token now and then.
func oracle(rng *rand.Rand, texts *[][]int32) func([]int32, int) []int32 {
	return func(text []int32, most int) []int32 {
		for _, whole := range *texts {
			if cache.CommonPrefix(whole, text) == len(text) {
				drafts := slices.Clone(whole[len(text):min(len(text)+most, len(whole))])
				if i := rng.IntN(2 * most); i < len(drafts) {
					drafts[i] ^= 1
				}
				return drafts
			}
		}
		return nil
	}
}

// crowd runs requests together under limits, losses and hang-ups that the seed chooses,
// and compares each answer with the one that the reference gives alone.
func crowd(t *testing.T, spec synth.Spec, reference *rig, seed uint64, requests int) Stats {
	rng := rand.New(rand.NewPCG(seed, 0))
	limits := nn.Limits{Context: 320, Batch: 3 + rng.IntN(90), Sequences: 1 + rng.IntN(4), Drafts: 4, DraftHead: true, CacheTokens: 64 * (5 + rng.IntN(6)), Steer: true}
	if seed%2 == 0 {
		limits.CacheTokens = 64 * 40 // so that windows get pages of their own
	}
	r := newRig(t, spec, limits)
	certainLoss := 5 + rng.IntN(20)
	r.before = func(run int) error {
		if run == certainLoss || rng.IntN(100) == 0 {
			return r.loseState()
		}
		return nil
	}
	d, want, texts := r.harness(1+rng.IntN(3)), map[*sequence][]sample.Token{}, [][]int32{nil}
	d.hasDrafter, d.drafter = seed%3 != 1, oracle(rng, &texts)
	for range requests {
		past := texts[rng.IntN(len(texts))] // to which this may be a later turn
		if len(past) > 250 || rng.IntN(2) == 0 {
			past = otherPrompt(rng.IntN(2), rng.IntN(140))
		}
		request := randomRequest(rng, past)
		s := d.submitIn(&group{user: []user.ID{alice, alice, alice, bob}[(uint64(len(texts))+seed)%4]}, request())
		want[s] = reference.alone(request())
		text := slices.Clone(s.Prompt)
		for _, token := range want[s] {
			text = append(text, token.ID)
		}
		texts = append(texts, text)
		for range rng.IntN(30) {
			d.tick()
		}
		if rng.IntN(6) == 0 {
			d.end(s, nil, context.Canceled)
			delete(want, s)
		}
	}
	d.finish()
	for s, tokens := range want {
		if d.errs[s] != nil || !reflect.DeepEqual(d.tokens[s], tokens) {
			t.Fatalf("seed %d gave %v and the error %v, want %v", seed, d.tokens[s], d.errs[s], tokens)
		}
	}
	if r.runs <= certainLoss {
		t.Errorf("seed %d ended after %d runs, before its loss", seed, r.runs)
	}
	stats := d.currentStats()
	if stats.PagesUsed != 0 || stats.Running != 0 || len(d.waiting) != 0 {
		t.Errorf("seed %d ended with %+v and %d waiting", seed, stats, len(d.waiting))
	}
	return stats
}

// The tokens come with their log-probabilities, so this compares bits.
func TestNoFamilysAnswersDependOnCutsCompanyCacheDraftsOrLosses(t *testing.T) {
	for _, name := range synth.Decoders() {
		t.Run(name, func(t *testing.T) {
			spec, seeds := synth.Tiny(name), uint64(3)
			reference := newRig(t, spec, nn.Limits{Context: 320, Steer: true})
			if name == "llama" {
				seeds = 12
			} else if testing.Short() {
				seeds = 1
			}
			var total Stats
			for seed := range seeds {
				stats := crowd(t, spec, reference, seed, 8)
				total.CachedTokens, total.Accepted, total.Drafted = total.CachedTokens+stats.CachedTokens, total.Accepted+stats.Accepted, total.Drafted+stats.Drafted
			}
			if total.CachedTokens == 0 || total.Accepted == 0 || total.Accepted == total.Drafted {
				t.Errorf("the requests did not exercise the cache and both kinds of draft: %+v", total)
			}
		})
	}
}

func TestInEveryFamilyASecondTurnDoesNotComputeTheFirstAgain(t *testing.T) {
	for _, name := range synth.Decoders() {
		d := newRig(t, synth.Tiny(name), nn.Limits{Context: 1024}).harness(1)
		first := d.answer(Request{Prompt: prompt(140), MaxTokens: 70, IgnoreEnd: true})
		whole := d.answer(Request{Prompt: slices.Concat(first.tokens, prompt(9)), MaxTokens: 1})
		// Templates drop an earlier answer's reasoning, and the tokens that opened it.
		rewritten := d.answer(Request{Prompt: slices.Concat(prompt(137), otherPrompt(1, 30)), MaxTokens: 1})
		if whole.result.Cached != 209 || rewritten.result.Cached != 128 {
			t.Errorf("%s found %d and %d tokens in the cache, want 209 and 128", name, whole.result.Cached, rewritten.result.Cached)
		}
	}
}

func TestRequestsThatOutgrowTheCacheTakeTurns(t *testing.T) {
	r := tiny(t, nn.Limits{Context: 256, Sequences: 2, CacheTokens: 256})
	requests := []Request{{Prompt: otherPrompt(1, 10), MaxTokens: 200, IgnoreEnd: true}, {Prompt: otherPrompt(2, 10), MaxTokens: 200, IgnoreEnd: true}}
	want := [][]sample.Token{r.alone(requests[0]), r.alone(requests[1])}
	d := r.harness(2)
	first, second := d.submit(requests[0]), d.submit(requests[1])
	if d.finish(); !reflect.DeepEqual([][]sample.Token{d.tokens[first], d.tokens[second]}, want) || d.stats.Preemptions != 1 {
		t.Errorf("got %v and %v after %d preemptions", d.ids(first), d.ids(second), d.stats.Preemptions)
	}
}

func TestAPrefixThatRequestsBringAtOnceIsComputedOnce(t *testing.T) {
	for _, name := range synth.Decoders() {
		r := newRig(t, synth.Tiny(name), nn.Limits{Context: 1024, Batch: 50, Sequences: 4})
		d := r.harness(2)
		for i := range 4 {
			d.submit(Request{Prompt: slices.Concat(prompt(192), otherPrompt(1+i, 5)), MaxTokens: 1})
		}
		if d.finish(); r.rows != 192+4*5 || d.stats.CachedTokens != 3*192 {
			t.Errorf("%s computed %d rows and found %d in the cache", name, r.rows, d.stats.CachedTokens)
		}
	}
}

func TestTheLeastRecentlyUsedTextLeavesTheCacheFirst(t *testing.T) {
	d := tiny(t, nn.Limits{Context: 128, CacheTokens: 256}).harness(1)
	var cached []int
	for _, kind := range []int{1, 2, 1, 3, 1, 2} {
		cached = append(cached, d.answer(Request{Prompt: otherPrompt(kind, 100), MaxTokens: 1}).result.Cached)
	}
	if want := []int{0, 0, 99, 0, 99, 0}; !slices.Equal(cached, want) {
		t.Errorf("found %v tokens in the cache, want %v", cached, want)
	}
}

func TestALongPromptStallsNeitherAnswersNorShortPrompts(t *testing.T) {
	r := tiny(t, nn.Limits{Context: 512, Sequences: 3})
	d := r.harness(1)
	d.rowTime = 10 * time.Millisecond
	talker := d.submit(Request{Prompt: otherPrompt(1, 40), MaxTokens: 100, IgnoreEnd: true})
	d.tick()
	long := d.submit(Request{Prompt: prompt(500), MaxTokens: 1})
	d.tick()
	short := d.submit(Request{Prompt: otherPrompt(2, 10), MaxTokens: 1})
	if d.tick(); !short.ended {
		t.Error("the short prompt waits")
	}
	for !long.ended {
		had := talker.answered()
		d.tick()
		if rows := d.history[len(d.history)-1].batch.Rows(); talker.answered() != had+1 || rows > 1+minPrefillTokens {
			t.Fatalf("a run of %d rows took the answer from %d tokens to %d", rows, had, talker.answered())
		}
	}
}

func TestEveryStageOfAPipelineHasARun(t *testing.T) {
	r := tiny(t, nn.Limits{Context: 512, Sequences: 8})
	d := r.harness(2)
	d.submit(Request{Prompt: prompt(500), MaxTokens: 1})
	if d.tick(); len(d.history) != 3 || d.history[0].batch.Rows() != minPipelinedTokens {
		t.Errorf("a prompt started with %d runs, the first of %d rows", len(d.history), d.history[0].batch.Rows())
	}
	d.finish()
	for i := range 8 {
		d.submit(Request{Prompt: otherPrompt(1+i, 4), MaxTokens: 30, IgnoreEnd: true})
	}
	for i := range 20 {
		if d.tick(); i > 2 && (len(d.started) != 1 || len(d.started[0].steps) != 4) {
			t.Fatalf("when a run completes, %d others are in flight", len(d.started))
		}
	}
}

func TestAHangUpFreesItsSlotAndPagesBeforeItsRunCompletes(t *testing.T) {
	d := tiny(t, nn.Limits{Context: 256}).harness(2)
	leaver := d.submit(Request{Prompt: prompt(250)})
	d.tick()
	next := d.submit(Request{Prompt: otherPrompt(1, 5), MaxTokens: 1})
	if d.end(leaver, nil, context.Canceled); len(d.started) == 0 || d.currentStats().PagesUsed != 0 {
		t.Errorf("with %d runs in flight: %+v", len(d.started), d.currentStats())
	}
	if d.tick(); next.state.Len() != 5 {
		t.Error("the next request has not started")
	}
}

func TestAFailedRunEndsOnlyTheRequestsThatWereRunning(t *testing.T) {
	r, broken := tiny(t, nn.Limits{}), errors.New("no worker is left")
	r.before = func(run int) error { return map[int]error{2: broken}[run] }
	d := r.harness(1)
	first, second := d.submit(Request{Prompt: prompt(5), MaxTokens: 9}), d.submit(Request{Prompt: prompt(5), MaxTokens: 9})
	if d.finish(); !errors.Is(d.errs[first], broken) || len(d.tokens[first]) != 1 || d.errs[second] != nil || len(d.tokens[second]) != 9 {
		t.Errorf("got %v with %v, and %v with %v", d.ids(first), d.errs[first], d.ids(second), d.errs[second])
	}
}

func TestEndlessLossOfStateIsAnError(t *testing.T) {
	r := tiny(t, nn.Limits{Batch: 8})
	r.before = func(run int) error {
		if run%2 == 0 {
			return r.loseState()
		}
		return nil
	}
	for _, task := range []Task{Generate, Logits} {
		if _, err := r.engine(Options{}).Compute(t.Context(), Request{Task: task, Prompt: prompt(20)}); !errors.Is(err, graph.ErrStateLost) {
			t.Errorf("task %d got %v", task, err)
		}
	}
}

func TestResumingASecondCopyOfAPrefixDoesNotOverdrawTheCache(t *testing.T) {
	r := tiny(t, nn.Limits{Context: 512, Sequences: 2, CacheTokens: 512})
	request := Request{Prompt: prompt(330), MaxTokens: 3, IgnoreEnd: true}
	want, d := r.alone(request), r.harness(1)
	d.submit(Request{Prompt: prompt(193), MaxTokens: 9, IgnoreEnd: true})
	d.tick()
	s := d.submit(request)
	if d.admit(); s.state.Len() != 192 {
		t.Fatalf("it shares %d tokens", s.state.Len())
	}
	// Two equal answers side by side leave such a copy. This one fills every free page.
	twin, b := d.cache.NewSequence(), new(nn.Batch)
	b.Add(prompt(256), twin.Reserve(prompt(256), 0))
	_, err := r.Run(t.Context(), b.Inputs(r.network))
	check(t, err)
	twin.Release()
	if d.finish(); !reflect.DeepEqual(d.tokens[s], want) {
		t.Errorf("got %v and the error %v, want %v", d.tokens[s], d.errs[s], want)
	}
}

// brokenConstraint is a grammar that could not make its mask.
type brokenConstraint struct{ err error }

func (brokenConstraint) Allowed() []uint32    { return nil }
func (b brokenConstraint) Accept(int32) error { return b.err }

func TestAnEndTokenDoesNotHideABrokenConstraint(t *testing.T) {
	r, broken := tiny(t, nn.Limits{Steer: true}), errors.New("the schema is too ambiguous")
	r.script = []int32{r.tok.EOS()}
	d := r.harness(1)
	s := d.submit(Request{Prompt: prompt(3), Constraint: brokenConstraint{broken}})
	if d.finish(); !errors.Is(d.errs[s], broken) {
		t.Errorf("it stopped for %q with the error %v", s.result.Stop, d.errs[s])
	}
}
