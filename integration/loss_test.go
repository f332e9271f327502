//go:build integration && linux

package integration

import (
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

func kill(h *host)   { h.worker.kill() }
func freeze(h *host) { h.worker.signal(syscall.SIGSTOP) }
func thaw(h *host)   { h.worker.signal(syscall.SIGCONT) }
func drain(h *host)  { h.worker.signal(syscall.SIGTERM) }

// during starts an answer, and calls strike with the plan's workers once a phase
// is under way. Until then the network is slow, so that the phase lasts.
func (l *lab) during(phase string, strike func(p *process, chain []*host), flags ...string) *process {
	l.t.Helper()
	var lift func()
	if phase == "load" {
		lift = throttle(slowLoad, l.desk)
	} else {
		lift = throttle(slowAnswer, l.workers...)
	}
	p := l.ask(flags...)
	chain := p.chain()
	for range 4 {
		p.await(map[string]string{"load": weightLoaded, "prefill": prefillStep, "decode": decodeStep}[phase])
	}
	strike(p, chain)
	lift()
	return p
}

func TestTheAnswerSurvivesTheLossOfAnyWorkerInAnyPhase(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*host){"kill": kill, "freeze": freeze, "partition": (*host).partition} {
		for position, place := range []string{"first", "middle", "last"} {
			for _, phase := range []string{"load", "prefill", "decode"} {
				t.Run(name+"/"+place+"/"+phase, func(t *testing.T) {
					t.Parallel()
					var victim *host
					p := newLab(t, 3).startWorkers().during(phase, func(_ *process, chain []*host) {
						if len(chain) != 3 {
							t.Fatalf("the plan has %d workers of 3", len(chain))
						}
						victim = chain[position]
						fault(victim)
					})
					p.recoveredIn(phase)
					if a := p.answer(); slices.Contains(a.workers(), victim.name) {
						t.Errorf("the answer ended on %v, with %s gone", a.workers(), victim.name)
					}
				})
			}
		}
	}
}

func (p *process) recoveredIn(phase string) {
	t := p.host.lab.t
	t.Helper()
	if a, found := p.answer(), p.phaseOfFirstLoss(); a.Recoveries == 0 || found != phase {
		t.Errorf("%d recoveries, the first in %s: want one in %s", a.Recoveries, found, phase)
	}
}

func TestTheAnswerSurvivesAPulledCable(t *testing.T) {
	t.Parallel()
	newLab(t, 3).startWorkers().during("decode", func(_ *process, chain []*host) {
		chain[1].tool("ip link set eth0 down")
	}).recoveredIn("decode")
}

func TestOnlyTheLostLayersMove(t *testing.T) {
	t.Parallel()
	for _, phase := range []string{"load", "decode"} {
		t.Run(phase, func(t *testing.T) {
			t.Parallel()
			var victim *host
			p := newLab(t, 4).startWorkers("--cache-size", "0").during(phase, func(p *process, chain []*host) {
				victim = chain[1]
				for range 8 {
					p.await(weightLoaded + "|" + decodeStep)
				}
				kill(victim)
			})
			p.recoveredIn(phase)
			homes := map[string]string{}
			for _, event := range p.matching(weightLoaded) {
				name, worker := field(event, "name"), field(event, "worker")
				if old, again := homes[name]; again && old != victim.name && name != "rope_frequencies" { // which every worker has
					t.Errorf("%s went to %s, though %s had it", name, worker, old)
				}
				homes[name] = worker
			}
			if len(homes) == 0 {
				t.Error("no weight was seen to load")
			}
		})
	}
}

func TestAWorkerThatRestartsOnItsPortIsUsedAgain(t *testing.T) {
	t.Parallel()
	l := newLab(t, 2).startWorkers("--memory", halfModel)
	p := l.during("decode", func(*process, []*host) {
		kill(l.workers[1])
		l.workers[1].startWorker("--memory", halfModel)
	})
	p.recoveredIn("decode")
	if used := p.answer().workers(); len(used) != 2 {
		t.Errorf("the answer ended on %v", used)
	}
}

func TestAWorkerThatComesBackIsUsedAgain(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]struct{ do, undo func(*host) }{
		"freeze":    {freeze, thaw},
		"partition": {(*host).partition, func(h *host) { h.lab.heal() }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := newLab(t, 2).startWorkers("--memory", halfModel)
			p := l.during("decode", func(*process, []*host) { fault.do(l.workers[1]) })
			p.await(waiting)
			fault.undo(l.workers[1])
			p.recoveredIn("decode")
		})
	}
}

func TestTooFewSurvivorsWaitForAWorkerToJoin(t *testing.T) {
	t.Parallel()
	l := newLab(t, 3)
	for _, h := range l.workers[:2] {
		h.startWorker("--memory", halfModel).await("msg=ready")
	}
	p := l.during("decode", func(*process, []*host) { kill(l.workers[1]) })
	if event := p.await(waiting); !strings.Contains(event, "needs") || !strings.Contains(event, "free") {
		t.Errorf("it does not say what is missing: %s", event)
	}
	l.workers[2].startWorker("--memory", halfModel)
	p.recoveredIn("decode")
	if used := p.answer().workers(); !slices.Contains(used, "w3") {
		t.Errorf("the answer ended on %v, without the newcomer", used)
	}
}

func TestTooFewSurvivorsEndInAClearErrorAfterTheWait(t *testing.T) {
	t.Parallel()
	for name, lost := range map[string]int{"one is left": 1, "none is left": 2} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newLab(t, 2).startWorkers("--memory", halfModel).during("decode", func(_ *process, chain []*host) {
				for _, h := range chain[:lost] {
					kill(h)
				}
			}, "--wait", "2s")
			p.await(waiting)
			p.failure("was lost", "cannot take over", map[int]string{1: "add a worker", 2: "start one again"}[lost])
		})
	}
}

func TestACoordinatorThatSleepsThroughItsLeasesLoadsAgain(t *testing.T) {
	t.Parallel()
	newLab(t, 2).startWorkers().during("decode", func(p *process, chain []*host) {
		p.signal(syscall.SIGSTOP)
		for _, h := range chain {
			h.worker.await("a client fell silent")
		}
		p.signal(syscall.SIGCONT)
	}).recoveredIn("decode")
}

func TestARunWaitsForALostWorkerThatItIsPinnedTo(t *testing.T) {
	t.Parallel()
	l := newLab(t, 2).startWorkers()
	p := l.during("prefill", func(*process, []*host) { kill(l.workers[1]) }, "--place", "blk.7.*=w2")
	p.await(waiting + ".*w2")
	l.workers[1].startWorker()
	p.recoveredIn("prefill")
}

func TestAcrossTiersTheTokensAlreadySentStandAndTheAnswerGoesOn(t *testing.T) {
	t.Parallel()
	l := newLab(t, 2)
	l.workers[0].startWorker().await("msg=ready")
	best := field(l.workers[0].worker.matching("offering a device")[0], "tier")
	if best == "generic" {
		t.Skip("this processor has one tier")
	}
	throttle(slowAnswer, l.workers[0])
	want := expected(t)
	p := l.coordinator(question()...)
	p.await(live)
	plain := l.workers[1].startWorkerWith([]string{"WEFT_CPU=generic"})
	if tier := field(plain.await("offering a device"), "tier"); tier != "generic" {
		t.Fatalf("the second worker's tier is %s", tier)
	}
	p.await(`msg="found a worker" name=w2`)
	p.skip()
	for range 4 {
		p.await(decodeStep)
	}
	sent := p.stdout.String()
	kill(l.workers[0])
	if text := p.output(); sent == "" || !strings.HasPrefix(want.Text, sent) || !strings.HasPrefix(text, sent) || len(text) <= len(sent) {
		t.Errorf("%q was sent before the loss, and the answer is %q", sent, text)
	}
	if p.phaseOfFirstLoss() != "decode" || len(p.matching("answer: "+strconv.Itoa(len(want.Tokens))+" tokens")) == 0 {
		t.Error("the answer did not go on to its full length after a loss in decoding")
	}
}
