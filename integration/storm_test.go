//go:build integration && linux

package integration

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

var servingFaults = flag.Int("serving-faults", 48, "the least number of faults in the chaos run on servers")

const (
	stormWorkers    = 4
	clientsPerModel = 3 // on each server
	// faultsPerRound come between two calms, in which every stream must end well.
	faultsPerRound = 25
	// The phases that only the clients see.
	inPrefill = "a prompt"
	inDecode  = "an answer"
)

// storm is a run of faults against two servers of both models, while clients stream from them.
// The first worker and the first server are never ended, so that whatever they leak adds up.
type storm struct {
	*lab
	flags       []string // the servers'
	aims        []string // the phases that faults wait for, in turn
	random      *rand.Rand
	tally       *tally
	completions map[string][]*completion
	servers     []*server
	starts      int
	deck        []faultKind // those to come next
	injuries    []injury
	blows       []blow // not yet counted
}

// server is a host for `serve`, and the programs that have run there.
type server struct {
	host  *host
	mu    sync.Mutex
	lives []*life
	// prompting and answering count the streams before and after their first token.
	prompting, answering atomic.Int64
	lastToken            atomic.Int64 // in Unix nanoseconds
}

type life struct {
	*process
	phases phaseLog
	ended  atomic.Bool // by the test
}

func (s *server) current() *life {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lives[len(s.lives)-1]
}

// TestServersSurviveChaos has no wrong token, hang or leak. The seed fixes the random
// choices, but which fault can land when also depends on timing.
func TestServersSurviveChaos(t *testing.T) {
	t.Parallel()
	counts := newTally(t)
	var skipped atomic.Bool // as on a driver that lacks what the storm needs
	t.Cleanup(func() {
		if !t.Failed() && !skipped.Load() {
			counts.require(t, "answers that were whole and right", "restores from a mirror", "moves that ended", "copies added")
		}
	})
	for i, way := range []struct {
		name        string
		flags, aims []string
	}{
		{"spread", []string{"--spread", "--slots", "4"}, []string{inMove, inMirror, inDecode, inLoad, inMove, inRecovery, inPrefill}},
		{"copies", []string{"--slots", "2"}, []string{inDecode, inLoad, inPrefill}}, // a copy that loses a worker is given up, so recoveries are rare
	} {
		t.Run(way.name, func(t *testing.T) {
			t.Parallel()
			t.Cleanup(func() { skipped.CompareAndSwap(false, t.Skipped()) })
			x := &storm{lab: newLab(t, stormWorkers+2), flags: way.flags, aims: way.aims, tally: counts, random: rand.New(rand.NewPCG(*chaosSeed, uint64(i)))}
			x.run((*servingFaults + 1) / 2)
		})
	}
}

func (x *storm) run(faults int) {
	x.setUp()
	x.round(0)
	before := x.rest(atRest{})
	landed := map[string]int{}
	for done := 0; done < faults; done += faultsPerRound {
		x.round(min(faultsPerRound, faults-done))
		x.count(landed)
	}
	// A short run may have missed a phase by chance, so it gets some more tries.
	for tries := 0; len(x.missed(landed)) > 0; tries++ {
		if x.aims = x.missed(landed); tries == 8 {
			x.t.Fatalf("no fault landed in %q", x.aims)
		}
		x.round(4)
		x.count(landed)
	}
	for _, kind := range faultKinds {
		if landed[kind.name] == 0 && faults >= 2*len(faultKinds) {
			x.t.Errorf("the fault %q never came", kind.name)
		}
	}
	after := x.rest(before)
	x.t.Logf("at rest before the faults: %v; after: %v", before, after)
	x.tearDown()
}

func (x *storm) missed(landed map[string]int) []string {
	return slices.DeleteFunc(slices.Clone(x.aims), func(phase string) bool { return landed[phase] > 0 })
}

func (x *storm) setUp() {
	x.namespaces()
	x.logDir = x.t.ArtifactDir()
	x.completions = x.undisturbedCompletions()
	for _, h := range x.workers[stormWorkers:] {
		x.servers = append(x.servers, &server{host: h})
	}
	x.workers = x.workers[:stormWorkers]
	// So that moves and copies of state last long enough to be struck.
	throttle("40mbit", x.workers...)
	for _, h := range x.workers {
		x.startWorker(h).await("msg=ready")
	}
	for _, s := range x.servers {
		x.startServer(s).await("msg=ready")
	}
}

// startWorker gives each a new name, since layers are slow to move to one that has often left.
func (x *storm) startWorker(h *host) *process {
	x.starts++
	return h.startWorker("--name", fmt.Sprintf("%s-%d", h.name, x.starts), "--http", workerHTTP, "--memory", "64MiB", "--drain-timeout", "1h")
}

func (x *storm) startServer(s *server) *process {
	args := slices.Concat(serveFlags(), x.flags, []string{
		"--key-file", keyFile, "--cache-dir", s.host.cacheDir, "--log-level", "debug",
		"--worker-timeout", "600ms", "--rebalance-after", "100ms", "--prefix-cache", "8MiB", "--prefix-cache-ram", "1MiB",
	})
	for _, h := range x.workers {
		args = append(args, "--join", h.name)
	}
	next := &life{process: s.host.start(nil, "coordinator", args...), phases: phaseLog{open: map[string]time.Time{}}}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lives = append(s.lives, next)
	return next.process
}

// tearDown ends the servers, after which the workers must hold no lease.
func (x *storm) tearDown() {
	for _, s := range x.servers {
		s.current().signal(syscall.SIGTERM)
		s.current().output()
		for _, l := range s.lives {
			for what, event := range map[string]string{
				"recoveries": replanning, "moves that ended": moved, "restores from a mirror": `msg="restored the state`, "copies added": `msg="added a copy"`,
			} {
				x.tally.add(what, len(l.matching(event)))
			}
		}
	}
	for _, h := range x.workers {
		h.worker.settle("http://"+workerHTTP, metrics{leases: 0})
	}
}

// round strikes while clients stream, and then mends everything. Each client must then finish its
// stream, and get one more answer without any error.
func (x *storm) round(faults int) {
	ctx, abandon := context.WithCancel(x.t.Context())
	var clients sync.WaitGroup
	defer clients.Wait()
	defer abandon()
	var calm atomic.Bool
	for _, s := range x.servers {
		for i := range clientsPerModel * len(servedModels) {
			random := rand.New(rand.NewPCG(x.random.Uint64(), 0))
			clients.Go(func() { x.keepAsking(ctx, s, x.completions[servedModels[i%len(servedModels)]], random, &calm) })
		}
	}
	for i := range faults {
		x.strike(x.aims[i%len(x.aims)])
	}
	for len(x.injuries) > 0 {
		x.tick()
	}
	for _, s := range x.servers {
		x.awaitToken(s)
	}
	calm.Store(true)
	clients.Wait()
	x.stopIfFailed()
}

// stopIfFailed leaves every program's goroutines in its log.
func (x *storm) stopIfFailed() {
	if !x.t.Failed() {
		return
	}
	programs := []*process{x.servers[0].current().process, x.servers[1].current().process}
	for _, h := range x.workers {
		programs = append(programs, h.worker)
	}
	for _, p := range programs {
		_ = x.driver.signal(p, syscall.SIGQUIT) // it may have ended
	}
	time.Sleep(time.Second)
	x.t.FailNow()
}

// tooManyLosses matches the errors that docs/reference/recovery.md allows: too few workers, or over eight losses in a row.
var tooManyLosses = regexp.MustCompile(`cannot take over|no worker is left|worker \S+ was lost|the link to the next worker broke`)

func (x *storm) keepAsking(ctx context.Context, s *server, choices []*completion, random *rand.Rand, calm *atomic.Bool) {
	for last := false; !last && ctx.Err() == nil && !x.t.Failed(); {
		last = calm.Load()
		c, asked := choices[random.IntN(len(choices))], s.current()
		ready := asked.stderr.contains("msg=ready")
		got, err := s.ask(ctx, c)
		switch {
		case !strings.HasPrefix(c.undisturbed, got) || err == nil && got != c.undisturbed:
			x.t.Errorf("%s: a wrong token from %s of %s, with seed %d (%v):\n%s", time.Now().Format(time.StampMilli), c.Model, s.host.name, c.Seed, err, firstDifference(got, c.undisturbed))
		case err == nil:
			x.tally.add("answers that were whole and right", 1)
		case ctx.Err() != nil:
		case !errors.Is(err, errHang) && !last && (asked.ended.Load() || !ready):
			if got != "" {
				x.tally.add("answers that were right until their server was ended", 1)
			}
			time.Sleep(50 * time.Millisecond)
		case !errors.Is(err, errHang) && !last && tooManyLosses.MatchString(err.Error()):
			x.tally.add("answers that were right until an error after too many losses", 1)
			x.t.Logf("%s of %s: %v", c.Model, s.host.name, err)
		default:
			x.t.Errorf("%s: %s of %s: %v", time.Now().Format(time.StampMilli), c.Model, s.host.name, err)
		}
	}
}

func (s *server) ask(ctx context.Context, c *completion) (string, error) {
	phase := &s.prompting
	phase.Add(1)
	defer func() { phase.Add(-1) }()
	return s.host.stream(ctx, c, func() {
		phase.Add(-1)
		phase = &s.answering
		phase.Add(1)
		s.lastToken.Store(time.Now().UnixNano())
	})
}

func firstDifference(got, want string) string {
	at := 0
	for at < min(len(got), len(want)) && got[at] == want[at] {
		at++
	}
	const around = 60
	from := max(at-around, 0)
	return fmt.Sprintf("at byte %d, in line %d\n got %.120q\nwant %.120q", at, strings.Count(got[:at], "\n"), got[from:], want[from:])
}

// count adds the faults so far to the tally and to landed, by kind and by phase.
func (x *storm) count(landed map[string]int) {
	for _, b := range x.blows {
		phases := map[string]bool{inPrefill: b.prompting, inDecode: b.answering}
		for _, l := range b.affected {
			l.phases.catchUp(l.process)
			for _, phase := range l.phases.phasesAt(b.at) {
				phases[phase] = true
			}
		}
		maps.DeleteFunc(phases, func(_ string, hit bool) bool { return !hit })
		for phase := range phases {
			x.tally.add("faults during "+phase, 1)
			landed[phase]++
		}
		x.tally.add("faults", 1)
		x.tally.add("faults: "+b.kind, 1)
		landed[b.kind]++
	}
	x.blows = nil
}
