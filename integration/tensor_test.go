//go:build integration && linux

package integration

import (
	"slices"
	"testing"
)

var byTensors = []string{"--parallel", "tensor"}

// sharedAnswer waits for an answer whose sums were added in another order. The
// tiny model is F32, where that changes no draw of the sampler.
func (p *process) sharedAnswer(workers int) answer {
	t := p.host.lab.t
	t.Helper()
	a := p.answer()
	if plans := p.matching(loading); field(plans[len(plans)-1], "parallel") != "tensor" || len(a.workers()) != workers {
		t.Errorf("the answer ended on %v, after %s", a.workers(), plans[len(plans)-1])
	}
	return a
}

func TestSharedTensorsLoadFromTheCachesTheSecondTime(t *testing.T) {
	t.Parallel()
	l := newLab(t, 3).startWorkers()
	if cold, warm := l.ask(byTensors...).sharedAnswer(3), l.ask(byTensors...).sharedAnswer(3); cold.SentBytes == 0 || warm.SentBytes != 0 {
		t.Errorf("%d bytes were sent the first time, and %d the second", cold.SentBytes, warm.SentBytes)
	}
}

func TestAnAnswerOnSharedTensorsSurvivesAFault(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*host){"kill": kill, "freeze": freeze, "drain": drain} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var victim *host
			p := newLab(t, 3).startWorkers().during("prefill", func(_ *process, team []*host) {
				victim = team[0]
				fault(victim)
			}, byTensors...)
			if a := p.sharedAnswer(2); a.Recoveries == 0 || slices.Contains(a.workers(), victim.name) {
				t.Errorf("%d recoveries, and the answer ended on %v", a.Recoveries, a.workers())
			}
		})
	}
}

func TestPartialSumsAreRelayedBetweenWorkersThatCannotReachEachOther(t *testing.T) {
	t.Parallel()
	l := newLab(t, 3).startWorkers()
	l.workers[1].cut(l.workers[2])
	p := l.ask(byTensors...)
	if a := p.sharedAnswer(3); a.Recoveries != 0 || len(p.matching(relaying)) == 0 {
		t.Errorf("%d recoveries: want none, and word of the relay", a.Recoveries)
	}
}
