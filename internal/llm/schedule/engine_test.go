package schedule

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/sample"
	"github.com/weft/weft/internal/llm/synth"
)

func TestGreedyOutputIsVariedAndDependsOnTheFirstToken(t *testing.T) {
	for _, name := range synth.Decoders() {
		for mix, layers := range map[string]int64{"F32": 2, "Q4_K_M": 8} {
			spec := synth.Tiny(name)
			spec.Mix, spec.Layers = mix, max(spec.Layers, layers)
			e, other := newRig(t, spec, nn.Limits{}).engine(Options{}), prompt(12)
			other[0]++
			first, second := generate(t, e, Request{Prompt: prompt(12), MaxTokens: 48}), generate(t, e, Request{Prompt: other, MaxTokens: 48})
			if kinds := len(slices.Compact(slices.Sorted(slices.Values(first.Tokens)))); kinds < 20 || slices.Equal(first.Tokens, second.Tokens) {
				t.Errorf("%s %s gave %v and %v", name, mix, first.Tokens, second.Tokens)
			}
		}
	}
}

func TestALaterCallComputesOnlyWhatChanged(t *testing.T) {
	r := tiny(t, nn.Limits{Context: 192, Batch: 16})
	e := r.engine(Options{})
	first := generate(t, e, Request{Prompt: prompt(130), MaxTokens: 10})
	for _, turn := range []struct {
		prompt   []int32
		computed int
	}{
		{slices.Concat(prompt(130), first.Tokens, prompt(5)), 6},
		{slices.Concat(prompt(70), prompt(100)), 170 - 64}, // the second page has a third after it
		{slices.Concat(prompt(70), prompt(90)), 1},
	} {
		r.rows = 0
		got := generate(t, e, Request{Prompt: turn.prompt, MaxTokens: 10})
		if got.Prefill.Tokens != turn.computed || got.Decode.Tokens != 9 || r.rows != turn.computed+9 {
			t.Errorf("ran %d rows and reported %+v, want %d and 9", r.rows, got.Timings, turn.computed)
		}
		wantTokens(t, got.Tokens, generate(t, tiny(t, nn.Limits{}).engine(Options{}), Request{Prompt: turn.prompt, MaxTokens: 10}).Tokens)
	}
}

func TestLosingTheStateAtAnyRunChangesNoToken(t *testing.T) {
	r, request := tiny(t, nn.Limits{Batch: 8}), Request{Prompt: prompt(20), MaxTokens: 8, Sampling: sample.Options{Temperature: 1, TopK: 40, Seed: 5}}
	want := generate(t, r.engine(Options{}), request)
	for lost := range r.runs {
		r.runs, r.before = 0, r.losingAt(lost+1, lost+3)
		wantTokens(t, generate(t, r.engine(Options{}), request).Tokens, want.Tokens)
	}
}

func TestGenerationSaysWhyItStopped(t *testing.T) {
	r := tiny(t, nn.Limits{Context: 20})
	e := r.engine(Options{})
	want := func(got answer, stop StopReason, tokens int) {
		t.Helper()
		if got.Stop != stop || len(got.Tokens) != tokens {
			t.Errorf("stopped for %q after %d tokens, want %q after %d", got.Stop, len(got.Tokens), stop, tokens)
		}
	}
	want(generate(t, e, Request{Prompt: prompt(5), MaxTokens: 3}), StopMaxTokens, 3)
	want(generate(t, e, Request{Prompt: prompt(5)}), StopContext, 16)
	want(generate(t, e, Request{Prompt: prompt(20)}), StopContext, 1)
	r.script = []int32{'a', 'b', r.tok.EOS()}
	want(generate(t, e, Request{Prompt: prompt(5)}), StopEnd, 2)
}

func TestLogitsAreTheSameBitsAtAnyBatchSize(t *testing.T) {
	want := logitsAfter(t, tiny(t, nn.Limits{}).engine(Options{}), prompt(150))
	for _, batch := range []int{1, 7, 64} {
		if got := logitsAfter(t, tiny(t, nn.Limits{Batch: batch}).engine(Options{}), prompt(150)); len(got) != 512 || !slices.Equal(got, want) {
			t.Errorf("batches of %d give other logits", batch)
		}
	}
}

func TestScoresAreTheSameBitsAcrossALoss(t *testing.T) {
	r, request := tiny(t, nn.Limits{Batch: 8, Score: true}), Request{Task: Score, Prompt: prompt(40), ScoreFrom: 11}
	want := generate(t, r.engine(Options{}), request).Values
	r.runs, r.before = 0, r.losingAt(4)
	if got := generate(t, r.engine(Options{}), request).Values; len(got) != 29 || !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAFullQueueRefusesUntilAClientLeavesAndCloseEndsTheRest(t *testing.T) {
	r, stalled := tiny(t, nn.Limits{}), make(chan struct{})
	r.before = func(int) error { <-stalled; return nil }
	e, request := r.engine(Options{Queue: 1}), Request{Prompt: prompt(3), IgnoreEnd: true}
	ctx, hangUp := context.WithCancel(t.Context())
	_, err := submit(ctx, e, request)
	check(t, err)
	second, err := submit(t.Context(), e, request)
	check(t, err)
	if _, err = submit(t.Context(), e, request); !errors.Is(err, ErrBusy) {
		t.Errorf("a third request got %v", err)
	}
	for hangUp(); errors.Is(err, ErrBusy); {
		_, err = submit(t.Context(), e, request)
	}
	check(t, err)
	e.stop(ErrClosed)
	close(stalled)
	_, more := second.Next()
	if _, err := second.Result(); more || !errors.Is(err, ErrClosed) {
		t.Errorf("the engine closed with %v", err)
	}
}

func TestAStoppedRequestHasLeftWhenStopReturns(t *testing.T) {
	r, stalled := tiny(t, nn.Limits{}), make(chan struct{})
	r.before = func(int) error { <-stalled; return nil }
	e, request := r.engine(Options{}), Request{Prompt: prompt(3), IgnoreEnd: true}
	defer close(stalled)
	var stream *Stream
	for range 100 {
		var err error
		stream, err = submit(t.Context(), e, request)
		check(t, err)
		stream.Stop()
		stream.Stop()
	}
	if _, err := stream.Wait(); !errors.Is(err, context.Canceled) || e.Stats().Running != 0 || e.Stats().Waiting != 0 {
		t.Errorf("got the error %v, and %+v", err, e.Stats())
	}
}

func TestBadRequestsAreRefusedBeforeAnyRun(t *testing.T) {
	r := tiny(t, nn.Limits{Context: 20, Steer: true})
	e := r.engine(Options{})
	for cause, request := range map[string]Request{
		"21 tokens and the context holds 20": {Prompt: prompt(21)},
		"no tokens":                          {},
		"token 512 is outside":               {Prompt: []int32{512}},
		"max-tokens":                         {MaxTokens: -1},
		"log-probabilities":                  {TopLogProbs: 65},
		"token 512 has the bias":             {Sampling: sample.Options{Biases: map[int32]float32{512: 1}}},
		"the bias NaN":                       {Sampling: sample.Options{Biases: map[int32]float32{1: float32(math.NaN())}}},
		"temperature":                        {Sampling: sample.Options{Temperature: math.NaN()}},
		"top-k":                              {Sampling: sample.Options{TopK: -1}},
		"top-p":                              {Sampling: sample.Options{TopP: 1.5}},
		"min-p":                              {Sampling: sample.Options{MinP: -1}},
		"repeat penalty":                     {Sampling: sample.Options{RepeatPenalty: -1}},
		"presence penalties":                 {Sampling: sample.Options{PresencePenalty: math.Inf(-1)}},
	} {
		if _, err := submit(t.Context(), e, request); err == nil || !strings.Contains(err.Error(), cause) || r.runs > 0 {
			t.Errorf("got the error %v after %d runs, want one that says %q", err, r.runs, cause)
		}
	}
}
