package schedule

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/cache"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/user"
)

// scenario drives the scheduler with no model: every prediction is the token 7.
type scenario struct {
	*scheduler
	depth   int
	clock   time.Time
	names   map[*sequence]string
	groups  map[string]*group
	started []*run
	jobs    []draftJob
	ended   map[string]time.Duration
	// A run takes runTime, and rowTime more for each row.
	runTime, rowTime time.Duration
}

func newScenario(limits nn.Limits, depth int) *scenario {
	network := &nn.Network{Limits: limits, Vocab: 1 << 20, State: cache.Layout{Pages: limits.Pages()}}
	return &scenario{
		scheduler: newScheduler(network, func(int32) bool { return false }, limits.Drafts > 0), depth: depth,
		names: map[*sequence]string{}, groups: map[string]*group{}, ended: map[string]time.Duration{},
		runTime: 10 * time.Millisecond, rowTime: time.Millisecond,
	}
}

// arrive adds a request. Those whose names begin with the same letter are one group, with one prompt.
// A name may end in @ and a user.
func (sc *scenario) arrive(name string, promptTokens, maxTokens int) {
	name, owner, _ := strings.Cut(name, "@")
	if sc.groups[name[:1]+owner] == nil {
		sc.groups[name[:1]+owner] = &group{user: user.ID{Name: owner}}
	}
	s := newSequence(Request{Prompt: slices.Repeat([]int32{int32(name[0])}, promptTokens), MaxTokens: maxTokens}, sc.groups[name[:1]+owner])
	sc.names[s] = name
	sc.add(s)
}

// start plans every run that it can, and says how far each took its sequences.
func (sc *scenario) start() string {
	runs := slices.Repeat([]string{"abandon"}, len(sc.takeAbandoned()))
	for {
		before := map[*sequence]int{}
		for s := range sc.names {
			before[s] = s.state.Len()
		}
		r := sc.plan(sc.depth, sc.clock)
		if sc.jobs = append(sc.jobs, sc.takeDraftJobs()...); r == nil {
			return strings.Join(runs, "; ")
		}
		var parts []string
		for _, s := range sc.running {
			part := fmt.Sprintf("%s %d", sc.names[s], s.state.Len())
			if i := slices.IndexFunc(r.steps, func(st step) bool { return st.sequence == s }); i >= 0 {
				part += strings.Repeat("?", len(r.steps[i].drafts))
			}
			if s.state.Len() > before[s] {
				parts = append(parts, part)
			}
		}
		if r.ahead {
			parts = []string{fmt.Sprintf("%s +%d", sc.names[r.steps[0].sequence], r.batch.Rows())}
		}
		sc.started, runs = append(sc.started, r), append(runs, strings.Join(parts, ", "))
	}
}

// finish completes the oldest run.
func (sc *scenario) finish(err error) {
	r, picks := sc.started[0], int64(sc.started[0].batch.Picks())
	sc.started, sc.clock = sc.started[1:], sc.clock.Add(sc.runTime+time.Duration(r.batch.Rows())*sc.rowTime)
	zeros := graph.Floats(make([]float32, picks), 1, picks)
	sc.complete(r, []graph.Data{graph.Ints(slices.Repeat([]int32{7}, int(picks)), 1, picks), zeros, zeros}, err, sc.clock)
	for _, report := range sc.takeReports() {
		if report.last {
			sc.ended[sc.names[report.sequence]] = sc.clock.Sub(time.Time{})
		}
	}
}

func (sc *scenario) apply(event string) {
	var name string
	var promptTokens, maxTokens int
	switch verb, rest, _ := strings.Cut(event, " "); verb {
	case "arrive":
		_, _ = fmt.Sscan(rest, &name, &promptTokens, &maxTokens)
		sc.arrive(name, promptTokens, maxTokens)
	case "finish":
		sc.finish(nil)
	case "lose":
		sc.finish(graph.ErrStateLost)
	case "right", "wrong":
		job := sc.jobs[len(sc.jobs)-1]
		sc.drafted(job, slices.Repeat([]int32{map[string]int32{"right": 7, "wrong": 8}[verb]}, job.most), sc.clock)
	case "overdue":
		sc.draftOverdue(sc.jobs[len(sc.jobs)-1])
	}
}

// Each line has events, and then the runs that start: the length to which each takes a
// sequence, with a ? for each draft token, or with a + the draft tokens of a run that is ahead.
func TestScenarios(t *testing.T) {
	for name, c := range map[string]struct {
		sequences, drafts, depth int
		script                   string
	}{
		"a prompt is cut into batches, and then decoded": {1, 0, 1, `
			arrive a 250 2 => a 100
			finish         => a 200
			finish         => a 250
			finish         => a 251
			finish         =>`},
		"a loss replays the text, once the stale runs are over": {1, 0, 2, `
			arrive a 150 9 => a 64; a 128; a 150
			lose           =>
			finish         =>
			finish         => a 64; a 128; a 150`},
		"a newcomer takes a slot from a group that has them all": {2, 0, 1, `
			arrive a1 5 9, arrive a2 5 9, arrive a3 5 9 => a1 5, a2 5
			arrive b 5 1, finish                        => a1 6, b 5
			finish                                      => a1 7, a2 6`},
		"a short prompt goes before a long one that waits": {1, 0, 1, `
			arrive a 5 1                         => a 5
			arrive b 90 1, arrive c 5 1, finish  => c 5
			finish                               => b 90`},
		"a short prompt takes the slot of a long one that waits its turn": {2, 0, 1, `
			arrive a 300 1, arrive b 300 1 => a 50, b 50
			arrive c 5 1, finish           => a 58, c 5
			finish                         => a 108, b 100`},
		"a user's separate requests make way for another user's": {2, 0, 1, `
			arrive a@A 5 9, arrive b@A 5 9, arrive c@A 5 9 => a 5, b 5
			arrive x@B 5 2, arrive y@B 5 1, finish         => a 6, x 5
			finish                                         => a 7, x 6
			finish                                         => a 8, y 5
			finish                                         => a 9, b 6`},
		"a user with nothing gets a slot, even for most of the cache": {2, 0, 1, `
			arrive a@A 5 9, arrive b@A 5 9 => a 5, b 5
			arrive x@B 3000 1, finish      => a 6, x 10`},
		"users take turns at one slot": {1, 0, 1, `
			arrive a@A 5 1, arrive b@A 5 1, arrive c@A 5 1         => a 5
			arrive x@B 5 1, arrive y@B 5 1, arrive z@C 5 1, finish => x 5
			finish                                                 => z 5
			finish                                                 => b 5
			finish                                                 => y 5`},
		"one user's three prompts get as many tokens as another's one": {4, 0, 1, `
			arrive a@A 300 1, arrive b@A 300 1, arrive c@A 300 1 => a 50, b 50
			arrive x@B 300 1, finish                             => x 100
			finish                                               => a 100, b 100
			finish                                               => x 200`},
		"one user's requests share a prompt, and another's does not": {3, 0, 1, `
			arrive a1@A 130 1, arrive a2@A 130 1, arrive a3@B 130 1 => a1 100
			finish                                                  => a3 100
			finish                                                  => a1 130, a3 130
			finish                                                  => a2 130`},
		"only the sequence that wants drafts waits for the drafter": {2, 2, 2, `
			arrive a 5 20, arrive x 5 3 => a 5, x 5
			finish                      => a 6; x 6
			finish                      =>
			right                       => a 7??
			finish, finish              => x 7
			overdue                     => a 10`},
		"drafts follow each other into a pipeline, and those after a wrong one are abandoned": {1, 7, 3, `
			arrive a 5 30 => a 5
			finish        => a 6
			right         => a +1
			right         => a +1
			finish        =>
			wrong         => a +4
			finish        =>
			wrong         => a +5
			finish        => abandon; abandon
			right         => a 9??`},
		"an answer runs ahead only while nobody waits": {1, 2, 3, `
			arrive a 5 20       => a 5
			finish              => a 6
			arrive b 5 1, right =>
			finish              =>
			right               => a 7??`},
	} {
		t.Run(name, func(t *testing.T) {
			sc := newScenario(nn.Limits{Context: 4096, Batch: 100, Sequences: c.sequences, Drafts: c.drafts, CacheTokens: 4096}, c.depth)
			for line := range strings.Lines(strings.TrimSpace(c.script)) {
				events, want, _ := strings.Cut(line, "=>")
				for event := range strings.SplitSeq(events, ",") {
					sc.apply(strings.TrimSpace(event))
				}
				if got := sc.start(); got != strings.TrimSpace(want) {
					t.Fatalf("%s: got %q", strings.TrimSpace(line), got)
				}
			}
		})
	}
}

// The clock is the scenario's own, so these are no timed tests.
func TestAShortRequestWaitsAFifthOfTheOthersTimeAndCostsThemLittle(t *testing.T) {
	loads := map[string]func(sc *scenario){
		"8 prompts of 900 tokens": func(sc *scenario) {
			for i := range 8 {
				sc.arrive(string(rune('a'+i)), 900, 16)
			}
		},
		"24 prompts of 900 tokens": func(sc *scenario) {
			for i := range 24 {
				sc.arrive(string(rune('a'+i)), 900, 16)
			}
		},
		"64 choices": func(sc *scenario) {
			for i := range 64 {
				sc.arrive(fmt.Sprint("a", i), 30, 64)
			}
		},
	}
	const arrival = 500 * time.Millisecond
	for name, load := range loads {
		for depth := 1; depth <= 2; depth++ {
			play := func(withHi bool) (hi, all time.Duration) {
				sc := newScenario(nn.Limits{Context: 4096, Batch: 256, Sequences: 16, CacheTokens: 16384}, depth)
				load(sc)
				for sc.start(); len(sc.started) > 0; sc.start() {
					if sc.finish(nil); withHi && sc.clock.Sub(time.Time{}) >= arrival {
						sc.arrive("Hi", 30, 20)
						withHi = false
					}
				}
				return sc.ended["Hi"] - arrival, sc.clock.Sub(time.Time{})
			}
			_, alone := play(false)
			if hi, all := play(true); hi <= 0 || hi > alone/5 || all > alone*21/20 {
				t.Errorf("%s on %d stages take %v alone and %v with a short request, which takes %v", name, depth, alone, all, hi)
			}
		}
	}
}
