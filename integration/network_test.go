//go:build integration && linux

package integration

import (
	"encoding/json"
	"slices"
	"strconv"
	"testing"
	"time"
)

// unharmed waits for an answer that must have needed no recovery.
func (p *process) unharmed(workers int) answer {
	p.host.lab.t.Helper()
	a := p.answer()
	if a.Recoveries != 0 || len(a.workers()) != workers {
		p.host.lab.t.Errorf("%d recoveries and workers %v: want none, and %d workers", a.Recoveries, a.workers(), workers)
	}
	return a
}

// nodes returns the names of the workers that a coordinator finds through w1.
func (l *lab) nodes() (names []string) {
	l.t.Helper()
	var list struct{ Workers []struct{ Name string } }
	must(l.t, json.Unmarshal([]byte(l.coordinator("nodes", "--json").output()), &list))
	for _, w := range list.Workers {
		names = append(names, w.Name)
	}
	return names
}

func TestWorkersJoinedByNameShareAnAnswer(t *testing.T) {
	t.Parallel()
	for _, count := range []int{3, 8} {
		t.Run(strconv.Itoa(count), func(t *testing.T) {
			t.Parallel()
			p := newLab(t, count).startWorkers().ask()
			p.unharmed(count)
			if len(p.matching(relaying)) > 0 {
				t.Error("tensors were relayed on a whole network")
			}
		})
	}
}

func TestWorkersMayStartBeforeTheOneThatTheyJoin(t *testing.T) {
	t.Parallel()
	l := newLab(t, 2)
	l.workers[1].startWorker().await("msg=ready")
	l.workers[0].startWorker().await("a worker joined")
	if found := l.nodes(); !slices.Equal(found, []string{"w1", "w2"}) {
		t.Errorf("found %v", found)
	}
}

func TestTheFirstWorkerLearnsOfTheOthersAgainAfterAQuickRestart(t *testing.T) {
	t.Parallel()
	l := newLab(t, 3).startWorkers()
	first := l.workers[0]
	for _, h := range l.workers {
		h.drop("ip daddr 224.0.0.0/4") // as between subnets, where mDNS cannot help
	}
	// The news of their joining is repeated for a while, and would reach it too.
	time.Sleep(3 * time.Second)
	kill(first)
	restarted := time.Now()
	first.startWorker().await("a worker joined")
	first.worker.await("a worker joined")
	// Gossip's own exchange of whole lists would bring them, but only this often.
	const fullExchange = 30 * time.Second
	if took := time.Since(restarted); took > fullExchange*2/3 {
		t.Errorf("it was alone for %s", took)
	}
	if found := l.nodes(); len(found) != 3 {
		t.Errorf("found %v", found)
	}
}

func TestWorkersThatCannotReachEachOtherAreRelayed(t *testing.T) {
	t.Parallel()
	l := newLab(t, 3).startWorkers()
	l.workers[0].cut(l.workers[1:]...)
	l.workers[1].cut(l.workers[2])
	p := l.ask()
	p.unharmed(3)
	if len(p.matching(relaying)) == 0 {
		t.Error("it does not say that it relays")
	}
}

func TestALinkThatIsCutInMidAnswerIsRelayed(t *testing.T) {
	t.Parallel()
	for name, cut := range map[string]func(from, to *host){
		"both ways": func(from, to *host) { from.cut(to) },
		"forwards":  func(from, to *host) { to.drop("ip saddr " + from.ip) },
		"backwards": func(from, to *host) { from.drop("ip saddr " + to.ip) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newLab(t, 2).startWorkers().during("decode", func(_ *process, chain []*host) { cut(chain[0], chain[1]) })
			p.recoveredIn("decode")
			if used := p.answer().workers(); len(used) != 2 || len(p.matching(relaying)) == 0 {
				t.Errorf("the answer ended on %v: want both workers, and word of the relay", used)
			}
		})
	}
}

func TestALinkThatOpensButKeepsStallingIsRelayed(t *testing.T) {
	t.Parallel()
	l := newLab(t, 2).startWorkers()
	for i, h := range l.workers {
		h.drop("ip saddr " + l.workers[1-i].ip + " udp dport 7420 meter flows { udp sport limit rate over 1/hour burst 40 packets }")
	}
	p := l.ask()
	if a := p.answer(); a.Recoveries == 0 || len(p.matching(relaying)) == 0 {
		t.Errorf("%d recoveries: want some, and then word of the relay", a.Recoveries)
	}
}

func TestAnAnswerCrossesANetworkThatLosesOnePacketInTwenty(t *testing.T) {
	t.Parallel()
	l := newLab(t, 3).startWorkers()
	for _, h := range l.hosts() {
		h.tool("ip link set eth0 gso_max_segs 1") // or whole trains of packets would count as one
		h.drop("iifname eth0 numgen random mod 100 < 5")
	}
	l.ask().unharmed(3)
}

func TestAnAnswerCrossesANetworkWithTheSmallPacketsOfAVPN(t *testing.T) {
	t.Parallel()
	l := newLab(t, 3)
	for _, h := range l.hosts() {
		h.tool("ip link set eth0 mtu 1280")
	}
	p := l.startWorkers().ask()
	p.unharmed(3)
	if len(p.matching(relaying)) > 0 {
		t.Error("the workers could not link")
	}
}

func TestTwoCoordinatorsShareWorkersAndBothSurviveALoss(t *testing.T) {
	t.Parallel()
	l := newLab(t, 3).startWorkers()
	lift := throttle(slowAnswer, l.workers...)
	both := []*process{l.ask(), l.ask()}
	for _, p := range both {
		p.await(runStarted)
	}
	kill(l.workers[1])
	lift()
	for _, p := range both {
		if p.answer().Recoveries == 0 {
			t.Error("the answers were not in progress together")
		}
	}
}

func TestTwoCoordinatorsThatPlanOnTheSameFreeMemoryBothFindRoom(t *testing.T) {
	t.Parallel()
	l := newLab(t, 4).startWorkers("--memory", halfModel)
	lift := throttle(slowLoad, l.desk)
	both := []*process{l.ask("--spread=false"), l.ask("--spread=false")}
	for _, p := range both {
		p.await(loading)
	}
	lift()
	for _, p := range both {
		p.answer()
	}
}

func TestAWrongKeyGetsNeitherGossipNorCompute(t *testing.T) {
	t.Parallel()
	l := newLab(t, 2)
	wrong, err := writeKey("wrong-key")
	must(t, err)
	l.workers[0].startWorker().await("msg=ready")
	l.workers[1].startWorker("--key-file", wrong).failure("cannot join w1", "key")
	l.desk.start(nil, "coordinator", "nodes", "--join", "w1", "--key-file", wrong).failure("w1", "key")
	l.desk.start(nil, "coordinator", "nodes", "--join", "w1").failure("--key-file")
	if found := l.nodes(); !slices.Equal(found, []string{"w1"}) || len(l.workers[0].worker.matching("a worker joined")) > 0 {
		t.Errorf("found %v, or w1 let another worker in", found)
	}
}
