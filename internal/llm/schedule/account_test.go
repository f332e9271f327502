package schedule

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/synth"
	"github.com/weft/weft/internal/llm/user"
)

var alice, bob = user.ID{Name: "alice"}, user.ID{Name: "bob"}

// Whether Bob guesses Alice's text or not, every run has the same size and he is told the same.
func TestInEveryFamilyAUserCannotTellWhatAnotherSent(t *testing.T) {
	for _, name := range synth.Decoders() {
		r := newRig(t, synth.Tiny(name), nn.Limits{Context: 512, Batch: 100, Sequences: 2, CacheTokens: 4096})
		for _, together := range []bool{false, true} {
			observe := func(secret []int32) (rows, cached []int) {
				d := r.harness(1)
				if d.submitIn(&group{user: alice}, Request{Prompt: secret, MaxTokens: 1}); !together {
					d.finish()
				}
				for range 2 {
					s := d.submitIn(&group{user: bob}, Request{Prompt: prompt(140), MaxTokens: 1})
					d.finish()
					cached = append(cached, s.result.Cached)
				}
				for _, run := range d.history {
					rows = append(rows, run.batch.Rows())
				}
				return rows, cached
			}
			rows, cached := observe(prompt(140))
			otherRows, otherCached := observe(otherPrompt(1, 140))
			if !slices.Equal(rows, otherRows) || !slices.Equal(cached, otherCached) || cached[0] != 0 || cached[1] < 128 {
				t.Errorf("%s: a right guess has runs of %v and finds %v tokens, and a wrong one %v and %v", name, rows, cached, otherRows, otherCached)
			}
		}
	}
}

func TestTheDraftModelKeepsUsersApartToo(t *testing.T) {
	small := tiny(t, nn.Limits{}).engine(Options{})
	drafter := &watchedDrafter{Drafter: small, users: make(chan user.ID, 64)}
	e := tiny(t, nn.Limits{Drafts: 4}).engine(Options{Drafter: drafter})
	_, err := e.Compute(user.With(t.Context(), alice), Request{Prompt: prompt(100), MaxTokens: 12, IgnoreEnd: true})
	check(t, err)
	if e.Close(); len(drafter.users) == 0 || <-drafter.users != alice {
		t.Fatal("the drafter was not told whose text it has")
	}
	small = tiny(t, nn.Limits{}).engine(Options{})
	var cached []int64
	for _, id := range []user.ID{alice, bob, bob} {
		small.Draft(user.With(t.Context(), id), prompt(100), 1)
		cached = append(cached, small.Stats().CachedTokens)
	}
	if want := []int64{0, 0, 99}; !reflect.DeepEqual(cached, want) {
		t.Errorf("it had found %v tokens in its cache, want %v", cached, want)
	}
}

type watchedDrafter struct {
	Drafter
	users chan user.ID
}

func (d *watchedDrafter) Draft(ctx context.Context, tokens []int32, most int) []int32 {
	d.users <- user.From(ctx)
	return d.Drafter.Draft(ctx, tokens, most)
}

func TestAQueueThatOneUserFilledTakesAnothersShare(t *testing.T) {
	r, stalled := tiny(t, nn.Limits{}), make(chan struct{})
	r.before = func(int) error { <-stalled; return nil }
	e := r.engine(Options{Queue: 5})
	defer close(stalled)
	for _, c := range []struct {
		id   user.ID
		want int
	}{{alice, 6}, {bob, 3}, {alice, 0}} {
		for accepted := 0; ; accepted++ {
			if _, err := submit(user.With(t.Context(), c.id), e, Request{Prompt: prompt(3)}); err != nil {
				if !errors.Is(err, ErrBusy) || accepted != c.want {
					t.Errorf("%v got %v after %d requests, want %d", c.id, err, accepted, c.want)
				}
				break
			}
		}
	}
}

// flood adds requests of one user, each a call of its own with a prompt of its own.
func (sc *scenario) flood(id user.ID, requests, promptTokens, maxTokens int) {
	for range requests {
		s := newSequence(Request{Prompt: slices.Repeat([]int32{int32(1000 + len(sc.names))}, promptTokens), MaxTokens: maxTokens}, &group{user: id})
		sc.names[s] = fmt.Sprint(id, len(sc.names))
		sc.add(s)
	}
}

// An equal share would double Bob's time, and smaller runs add their fixed costs. A step of his
// also carries a part of Alice's prompts, so each token of his answer is allowed about maxStall.
func TestAFloodFromOneUserLeavesAnotherAThirdOfTheTime(t *testing.T) {
	type load struct{ prompt, answer int }
	for _, hers := range []load{{30, 500}, {200, 1}, {900, 16}, {4000, 64}} {
		for _, his := range []load{{30, 1}, {900, 1}, {4000, 1}, {900, 16}} {
			for depth := 1; depth <= 2; depth++ {
				play := func(requests int) time.Duration {
					sc := newScenario(nn.Limits{Context: 4096, Batch: 256, Sequences: 16, CacheTokens: 16384}, depth)
					sc.flood(alice, requests, hers.prompt, hers.answer)
					for i := 0; i < 5 && requests > 0; i++ {
						sc.start()
						sc.finish(nil)
					}
					arrival := sc.clock.Sub(time.Time{})
					sc.arrive("x@bob", his.prompt, his.answer)
					for sc.ended["x"] == 0 {
						sc.start()
						sc.finish(nil)
					}
					return sc.ended["x"] - arrival
				}
				alone, beside := play(0), play(144)
				if limit := alone*3 + time.Duration(depth*(his.answer+1))*maxStall*6/5; beside > limit {
					t.Errorf("on %d stages, %v takes %v alone and %v beside 144 of %v, over %v", depth, his, alone, beside, hers, limit)
				}
			}
		}
	}
}

func TestAnswersThatOutgrowTheCacheCostTheUserWithTheMostPages(t *testing.T) {
	sc := newScenario(nn.Limits{Context: 512, Batch: 256, Sequences: 4, CacheTokens: 512}, 1)
	sc.flood(alice, 2, 100, 200)
	sc.start()
	sc.finish(nil)
	sc.arrive("x@bob", 10, 200)
	for sc.start(); sc.stats.Preemptions == 0; sc.start() {
		sc.finish(nil)
	}
	if sc.stats.Preemptions != 1 || sc.names[sc.waiting[0]] != "alice 1" {
		t.Errorf("after %d preemptions, the first that waits is %s", sc.stats.Preemptions, sc.names[sc.waiting[0]])
	}
}

func TestEveryRequestOfManyUsersEndsWithFewPreemptions(t *testing.T) {
	for seed := range uint64(60) {
		rng := rand.New(rand.NewPCG(seed, 1))
		sc := newScenario(nn.Limits{Context: 512, Batch: 16 + rng.IntN(200), Sequences: 1 + rng.IntN(8), CacheTokens: 512 * (1 + rng.IntN(3))}, 1+rng.IntN(3))
		step := func() bool {
			if sc.start(); len(sc.started) == 0 {
				return false
			}
			sc.finish(nil)
			return true
		}
		for range 12 {
			sc.flood(user.ID{Name: fmt.Sprint(rng.IntN(4))}, 1+rng.IntN(4), 1+rng.IntN(1+rng.IntN(450)), 1+rng.IntN(60))
			for range rng.IntN(20) {
				step()
			}
		}
		for runs := 0; runs < 20000 && step(); runs++ {
		}
		if len(sc.ended) != len(sc.names) || sc.stats.Preemptions > 2*int64(len(sc.names)) {
			t.Errorf("seed %d: %d of %d ended, after %d preemptions", seed, len(sc.ended), len(sc.names), sc.stats.Preemptions)
		}
	}
}
