package schedule

import (
	"context"
	"reflect"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft/weft/internal/llm/nn"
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
