//go:build integration && linux

package integration

import (
	"fmt"
	"slices"
	"testing"
)

func TestADrainedWorkerHandsItsStateOverWithNoReplay(t *testing.T) {
	t.Parallel()
	for position, phase := range []string{"decode", "prefill", "decode"} {
		t.Run(fmt.Sprint(phase, "/", position), func(t *testing.T) {
			t.Parallel()
			var leaver *host
			p := newLab(t, 3).startWorkers().during(phase, func(p *process, chain []*host) {
				leaver = chain[position]
				drain(leaver)
				p.await(replanning)
			}, "--draft", "0") // a draft that is accepted saves a run
			leaver.worker.output()
			p.recoveredIn(phase)
			if runs, want := len(p.matching(runStarted)), expected(t).runs(); runs != want {
				t.Errorf("the answer took %d runs, and takes %d undisturbed", runs, want)
			}
		})
	}
}

func TestAWorkerThatFailsWhileItDrainsCostsAReplayAndNoWrongToken(t *testing.T) {
	t.Parallel()
	p := newLab(t, 3).startWorkers().during("decode", func(p *process, chain []*host) {
		drain(chain[1])
		p.await(replanning)
		freeze(chain[1])
	})
	p.recoveredIn("decode")
	if runs := len(p.matching(runStarted)); runs <= expected(t).runs() {
		t.Errorf("the answer took %d runs, so nothing was replayed", runs)
	}
}

func TestADrainingWorkerStaysUntilAnotherCanTakeOver(t *testing.T) {
	t.Parallel()
	l := newLab(t, 3)
	for _, h := range l.workers[:2] {
		h.startWorker("--memory", halfModel).await("msg=ready")
	}
	p := l.during("prefill", func(p *process, _ []*host) {
		drain(l.workers[1])
		p.await("the rest cannot take over yet")
		l.workers[2].startWorker("--memory", halfModel)
		p.await(replanning)
	})
	l.workers[1].worker.output()
	if used := p.answer().workers(); !slices.Contains(used, "w3") {
		t.Errorf("the answer ended on %v, without the newcomer", used)
	}
}

func TestAnIdleChatWhosePlanHasFailedLetsAWorkerLeave(t *testing.T) {
	t.Parallel()
	l := newLab(t, 3).startWorkers("--drain-timeout", "1h")
	expected(t)
	p := l.chat(append(runFlags(), "--json", "--spread")...)
	p.await(live)
	kill(l.workers[1])
	drain(l.workers[2])
	l.workers[2].worker.output()
	fmt.Fprintln(p.stdin, prompt())
	must(t, p.stdin.Close())
	if a := p.answer(); a.Recoveries == 0 || !slices.Equal(a.workers(), []string{"w1"}) {
		t.Errorf("%d recoveries, and the answer ended on %v", a.Recoveries, a.workers())
	}
}
