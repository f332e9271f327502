//go:build integration && linux

package integration

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
)

var (
	faultCount = flag.Int("faults", 20, "the number of faults in the chaos run")
	chaosSeed  = flag.Uint64("seed", 1, "the seed of the chaos run")
)

const (
	faultsPerAnswer = 5
	// chaosWait outlasts the lease that a worker which was cut off still holds.
	chaosWait = "15s"
)

// condition is what has been done to a worker.
type condition struct{ dead, frozen, partitioned, draining bool }

func (c condition) sound() bool { return c == condition{} }

// chaos is a run of faults against one answer, on five workers of which it needs two.
type chaos struct {
	*lab
	random     *rand.Rand
	answering  *process
	conditions map[*host]*condition
	tally      *tally
}

// faults are what can happen to a worker. Each reports whether it applied.
var faults = map[string]func(*chaos, *host, *condition) bool{
	"kill": func(_ *chaos, h *host, c *condition) bool {
		if c.dead {
			return false
		}
		h.worker.end()
		*c = condition{dead: true, partitioned: c.partitioned}
		return true
	},
	"restart": func(_ *chaos, h *host, c *condition) bool {
		h.worker.end()
		h.startWorker("--memory", halfModel).await("msg=ready")
		*c = condition{partitioned: c.partitioned}
		return true
	},
	"freeze": func(_ *chaos, h *host, c *condition) bool {
		applies := !c.dead && !c.frozen && !c.draining
		if applies {
			freeze(h)
			c.frozen = true
		}
		return applies
	},
	"thaw": func(_ *chaos, h *host, c *condition) bool {
		applies := c.frozen
		if applies {
			thaw(h)
			c.frozen = false
		}
		return applies
	},
	"drain": func(_ *chaos, h *host, c *condition) bool {
		applies := !c.dead && !c.draining
		if applies {
			drain(h)
			c.draining = true
		}
		return applies
	},
	"partition": func(_ *chaos, h *host, c *condition) bool {
		applies := !c.partitioned
		if applies {
			h.partition()
			c.partitioned = true
		}
		return applies
	},
	"cut a pair": func(x *chaos, h *host, c *condition) bool {
		other := x.anyWorker()
		applies := other != h && c.sound() && x.conditions[other].sound()
		if applies {
			h.cut(other)
		}
		return applies
	},
	"heal": func(x *chaos, _ *host, c *condition) bool {
		if !c.partitioned {
			return false
		}
		x.heal()
		for _, c := range x.conditions {
			c.partitioned = false
		}
		return true
	},
}

// tally counts what happened, over all answers.
type tally struct {
	mu     sync.Mutex
	counts map[string]int
}

// newTally logs its counts when the test ends.
func newTally(t *testing.T) *tally {
	counts := &tally{counts: map[string]int{}}
	t.Cleanup(func() {
		t.Logf("seed %d", *chaosSeed)
		for _, what := range slices.Sorted(maps.Keys(counts.counts)) {
			t.Logf("%5d %s", counts.counts[what], what)
		}
	})
	return counts
}

// require fails the test if one of these never happened.
func (t *tally) require(test *testing.T, things ...string) {
	for _, what := range things {
		if t.counts[what] == 0 {
			test.Errorf("there were no %s", what)
		}
	}
}

func (t *tally) add(what string, n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.counts[what] += n
}

// TestChaos has the same faults for the same seed. Where in the answer each
// lands also depends on the machine's timing.
func TestChaos(t *testing.T) {
	t.Parallel()
	counts := newTally(t)
	for done := 0; done < *faultCount; done += faultsPerAnswer {
		t.Run(fmt.Sprint(done/faultsPerAnswer), func(t *testing.T) {
			t.Parallel()
			x := &chaos{
				lab: newLab(t, 5).startWorkers("--memory", halfModel), random: rand.New(rand.NewPCG(*chaosSeed, uint64(done))),
				conditions: map[*host]*condition{}, tally: counts,
			}
			x.run(min(faultsPerAnswer, *faultCount-done))
		})
	}
}

func (x *chaos) run(count int) {
	for _, h := range x.workers {
		x.conditions[h] = new(condition)
	}
	liftLoad, liftAnswer := throttle("8mbit", x.desk), throttle(slowAnswer, x.workers...)
	x.answering = x.ask("--wait", chaosWait)
	x.answering.await(loading)
	for i := range count {
		moment := x.awaitMoment(i == 0)
		fault, h := x.strike()
		x.t.Logf("%s: %s, %s", moment, fault, h.name)
		if x.answering.running() {
			x.tally.add("faults: "+fault, 1)
			x.tally.add("faults "+moment, 1)
		} else {
			x.tally.add("faults that came after the answer's end", 1)
		}
	}
	liftLoad()
	liftAnswer()
	x.judge()
}

// awaitMoment lets the answer get to where the next fault should land. If it is
// waiting for a worker instead, that will do.
func (x *chaos) awaitMoment(first bool) string {
	p := x.answering
	p.skip()
	moment, event, repeats := "some runs later", runStarted, 1+x.random.IntN(40)
	switch choice := x.random.IntN(6); {
	case choice < 2 && first:
		return "in the first load"
	case choice == 0:
		return "together with the last"
	case choice < 3 && !first:
		// The last fault may need no recovery, so runs end this wait too.
		event, repeats = runStarted+"|"+[]string{replanning, loading}[choice-1], 40
	}
	if x.soundWorkers() < 2 {
		return "while too few workers are left"
	}
	for range repeats {
		if line, _ := p.next(event); !strings.Contains(line, runStarted) {
			return "during a recovery"
		}
	}
	return moment
}

func (x *chaos) anyWorker() *host { return x.workers[x.random.IntN(len(x.workers))] }

func (x *chaos) strike() (string, *host) {
	names := slices.Sorted(maps.Keys(faults))
	for {
		// Few faults can be undone at a time, so each kind gets several tries.
		name := names[x.random.IntN(len(names))]
		for range 8 {
			if h := x.anyWorker(); faults[name](x, h, x.conditions[h]) {
				return name, h
			}
		}
	}
}

func (x *chaos) soundWorkers() (count int) {
	for _, c := range x.conditions {
		if c.sound() {
			count++
		}
	}
	return count
}

// judge accepts the undisturbed tokens, or a clear error if too few workers are left.
func (x *chaos) judge() {
	p := x.answering
	if p.wait() != nil && x.soundWorkers() < 2 {
		p.failure("cannot take over", "worker")
		x.tally.add("answers that ended in a clear error, with too few workers left", 1)
		return
	}
	x.tally.add("recoveries in those answers that finished", p.answer().Recoveries)
	x.tally.add("answers with the undisturbed tokens", 1)
}
