package schedule

import (
	"context"
	"math/rand/v2"
	"reflect"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/sample"
	"github.com/weft/weft/internal/llm/synth"
)

func TestALookUpDraftsFromTheLongestAndThenTheLatestRepeat(t *testing.T) {
	for text, want := range map[string]string{
		"":                       "",
		"ab.ab":                  "",
		"abcd..abc":              "d..a",
		"abc1___abc2___.abc":     "2___",
		"xabc1___abc2___...xabc": "1___",
		"aaaa":                   "aaaa",
		"ababab":                 "abab",
	} {
		if got := string(lookUp([]rune(text), 4)); got != want {
			t.Errorf("after %q it drafts %q, want %q", text, got, want)
		}
	}
}

func (d *harness) draftWith(e *Engine) *harness {
	d.hasDrafter, d.drafter = true, func(text []int32, most int) []int32 { return e.Draft(d.rig.t.Context(), text, most) }
	return d
}

func TestADraftModelSavesRunsAndChangesNoToken(t *testing.T) {
	r := tiny(t, nn.Limits{Drafts: 4})
	request := Request{Prompt: prompt(60), MaxTokens: 40, IgnoreEnd: true}
	want := r.alone(request)
	r.runs = 0
	d := r.harness(1).draftWith(tiny(t, nn.Limits{}).engine(Options{}))
	if s := d.answer(request); !reflect.DeepEqual(d.tokens[s], want) || r.runs > 12 || s.result.Accepted != 40-r.runs {
		t.Errorf("got %v in %d runs, with %+v", d.ids(s), r.runs, s.result)
	}
}

func TestDraftsThatCostMoreThanTheySaveAreRare(t *testing.T) {
	d := tiny(t, nn.Limits{Drafts: 4}).harness(1).draftWith(tiny(t, nn.Limits{}).engine(Options{}))
	d.runTime, d.rowTime = 0, time.Second
	if s := d.answer(Request{Prompt: prompt(9), MaxTokens: 24, IgnoreEnd: true}); s.result.Drafted == 0 || s.result.Drafted > 12 {
		t.Errorf("made %d drafts", s.result.Drafted)
	}
}

// stuck is a drafter that answers only when its request has ended.
type stuck struct{ calls atomic.Int32 }

func (s *stuck) Draft(ctx context.Context, _ []int32, _ int) []int32 {
	s.calls.Add(1)
	<-ctx.Done()
	return nil
}

func TestADrafterThatNeverAnswersHoldsUpNoAnswer(t *testing.T) {
	r, drafter, request := tiny(t, nn.Limits{Drafts: 4}), new(stuck), Request{Prompt: prompt(9), MaxTokens: 24, IgnoreEnd: true}
	e := r.engine(Options{Drafter: drafter})
	got := generate(t, e, request)
	if e.Close(); len(got.Tokens) != 24 || drafter.calls.Load() != 1 {
		t.Errorf("got %d tokens, with %d calls of the drafter", len(got.Tokens), drafter.calls.Load())
	}
}

func TestInEveryFamilyRunsAheadChangeNoToken(t *testing.T) {
	for _, name := range synth.Decoders() {
		r := newRig(t, synth.Tiny(name), nn.Limits{Context: 256, Batch: 16, CacheTokens: 64 * 40, Drafts: 6, Steer: true})
		request := Request{Prompt: prompt(40), MaxTokens: 100, IgnoreEnd: true, Sampling: sample.Options{Temperature: 1, TopK: 9, RepeatPenalty: 1.3}}
		want, texts := r.alone(request), [][]int32{request.Prompt}
		for _, token := range want {
			texts[0] = append(texts[0], token.ID)
		}
		d := r.harness(4)
		d.hasDrafter, d.drafter = true, oracle(rand.New(rand.NewPCG(1, 0)), &texts)
		d.rowTime = 10 * time.Millisecond // so that runs are short
		s := d.answer(request)
		counted := slices.ContainsFunc(d.history, func(r *run) bool { return r.ahead && !r.abandoned })
		abandoned := slices.ContainsFunc(d.history, func(r *run) bool { return r.abandoned })
		if !reflect.DeepEqual(d.tokens[s], want) || !counted || !abandoned {
			t.Errorf("%s gave %v; a run that was ahead counted: %t, was abandoned: %t", name, d.ids(s), counted, abandoned)
		}
		// The next turn rests on what those runs left in the cache.
		next := Request{Prompt: slices.Concat(s.tokens, prompt(3)), MaxTokens: 3, IgnoreEnd: true}
		if again := d.answer(next); again.result.Cached < 128 || !reflect.DeepEqual(d.tokens[again], r.alone(next)) {
			t.Errorf("%s went on with %v, after %d tokens from the cache", name, d.ids(again), again.result.Cached)
		}
	}
}

func TestDraftsThatAreAlwaysWrongSoonStop(t *testing.T) {
	d := tiny(t, nn.Limits{Drafts: 7}).harness(2)
	d.hasDrafter, d.drafter = true, func(_ []int32, most int) []int32 { return make([]int32, most) }
	if s := d.answer(Request{Prompt: prompt(9), MaxTokens: 200, IgnoreEnd: true}); s.result.Accepted != 0 || s.result.Drafted > 60 {
		t.Errorf("got %+v", s.result)
	}
}
