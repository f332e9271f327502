//go:build integration && linux

package integration

import (
	"slices"
	"strings"
	"syscall"
	"time"
)

// faultKind harms a worker's or a server's host.
type faultKind struct {
	name           string
	server, ending bool
	// do returns what undoes it, which is called until it reports that it has.
	do func(x *storm, h *host) (mend func() bool)
}

var faultKinds = []faultKind{
	{name: "kill a worker", ending: true, do: func(x *storm, h *host) func() bool { return x.replaceWorker(h, syscall.SIGKILL) }},
	{name: "drain a worker", ending: true, do: func(x *storm, h *host) func() bool { return x.replaceWorker(h, syscall.SIGTERM) }},
	{name: "freeze a worker", do: func(_ *storm, h *host) func() bool { return suspend(h.worker) }},
	{name: "partition a worker", do: (*storm).unplug},
	{name: "cut a worker from another host", do: (*storm).cutPair},
	{name: "kill a server", server: true, ending: true, do: func(x *storm, h *host) func() bool { return x.replaceServer(h, syscall.SIGKILL) }},
	{name: "stop a server", server: true, ending: true, do: func(x *storm, h *host) func() bool { return x.replaceServer(h, syscall.SIGTERM) }},
	{name: "freeze a server", server: true, do: func(x *storm, h *host) func() bool { return suspend(x.serverOn(h).current().process) }},
	{name: "partition a server", server: true, do: (*storm).unplug},
}

// injury is a fault that has not been mended.
type injury struct {
	host         *host
	since, until time.Time
	mend         func() bool
}

// blow is when a fault took effect, and what the servers that it concerns were doing.
type blow struct {
	kind                 string
	at                   time.Time
	affected             []*life
	prompting, answering bool
}

func (x *storm) serverOn(h *host) *server {
	return x.servers[slices.IndexFunc(x.servers, func(s *server) bool { return s.host == h })]
}

func suspend(p *process) func() bool {
	p.signal(syscall.SIGSTOP)
	return func() bool { p.signal(syscall.SIGCONT); return true }
}

func (x *storm) unplug(h *host) func() bool {
	x.namespaces().setPort(h, "nomaster")
	return func() bool { x.namespaces().setPort(h, "master", "br0"); return true }
}

// cutPair makes h deaf to one other host, which may be a server's.
func (x *storm) cutPair(h *host) func() bool {
	others := slices.DeleteFunc(append(slices.Clone(x.workers), x.servers[0].host, x.servers[1].host), func(other *host) bool { return other == h })
	h.drop("ip saddr " + others[x.random.IntN(len(others))].ip)
	return func() bool { h.tool("nft delete table ip faults"); return true }
}

// replace signals a program. Mending starts another once that has ended, and lasts until it is ready.
func replace(old *process, sig syscall.Signal, start func() *process) func() bool {
	old.signal(sig)
	var next *process
	return func() bool {
		if next == nil && !old.running() {
			if sig == syscall.SIGTERM {
				old.output()
			}
			next = start()
		}
		if next != nil && !next.running() {
			next.host.lab.t.Fatalf("a program on %s ended as it started: %s", next.host.name, next.stderr.String())
		}
		return next != nil && next.stderr.contains("msg=ready")
	}
}

func (x *storm) replaceWorker(h *host, sig syscall.Signal) func() bool {
	return replace(h.worker, sig, func() *process { return x.startWorker(h) })
}

func (x *storm) replaceServer(h *host, sig syscall.Signal) func() bool {
	s := x.serverOn(h)
	s.current().ended.Store(true)
	return replace(s.current().process, sig, func() *process { return x.startServer(s) })
}

// tick mends what is due, and lets a moment pass.
func (x *storm) tick() {
	x.injuries = slices.DeleteFunc(x.injuries, func(i injury) bool {
		if time.Since(i.since) > hangAfter {
			x.t.Errorf("the program on %s has not ended and started again in %s", i.host.name, hangAfter)
		}
		return time.Now().After(i.until) && i.mend()
	})
	x.stopIfFailed()
	time.Sleep(2 * time.Millisecond)
}

// victims lists the hosts that a kind of fault may strike now. Two workers and a server stay sound.
func (x *storm) victims(kind faultKind) []*host {
	hosts, spared := x.workers, 2
	if kind.server {
		hosts, spared = []*host{x.servers[0].host, x.servers[1].host}, 1
	}
	sound := slices.DeleteFunc(slices.Clone(hosts), func(h *host) bool {
		return slices.ContainsFunc(x.injuries, func(i injury) bool { return i.host == h })
	})
	if len(sound) <= spared {
		return nil
	}
	return slices.DeleteFunc(sound, func(h *host) bool { return kind.ending && h == hosts[0] })
}

// strike makes one fault, in the phase that it aims at if that comes soon.
func (x *storm) strike(aim string) {
	if len(x.deck) == 0 { // so that every kind comes, and those for workers twice as often
		x.deck = slices.Concat(faultKinds, slices.DeleteFunc(slices.Clone(faultKinds), func(k faultKind) bool { return k.server }))
		x.random.Shuffle(len(x.deck), func(i, j int) { x.deck[i], x.deck[j] = x.deck[j], x.deck[i] })
	}
	next := -1
	for ; next < 0; x.tick() {
		next = slices.IndexFunc(x.deck, func(k faultKind) bool { return len(x.victims(k)) > 0 })
	}
	kind := x.deck[next]
	x.deck = slices.Delete(x.deck, next, next+1)
	victims := x.victims(kind)
	h, concerned := victims[x.random.IntN(len(victims))], x.servers
	if kind.server {
		concerned = []*server{x.serverOn(h)}
		if kind.ending { // which would else hide a hang
			x.awaitToken(concerned[0])
		}
	}
	x.awaitPhase(aim, concerned)
	b := blow{kind: kind.name}
	for _, s := range concerned {
		if l := s.current(); !l.ended.Load() {
			b.affected = append(b.affected, l)
			b.prompting, b.answering = b.prompting || s.prompting.Load() > 0, b.answering || s.answering.Load() > 0
		}
	}
	mend := kind.do(x, h)
	b.at = time.Now()
	x.t.Logf("%s: %s, %s", b.at.Format(time.StampMilli), kind.name, h.name)
	// Some end before they are noticed, and most after.
	lasts := time.Duration(x.random.Int64N(int64(1200 * time.Millisecond)))
	x.blows, x.injuries = append(x.blows, b), append(x.injuries, injury{h, b.at, b.at.Add(lasts), mend})
}

func (x *storm) awaitToken(s *server) {
	for since := time.Now().UnixNano(); s.lastToken.Load() < since; {
		x.tick() // a client fails the test if it waits too long
	}
}

// awaitPhase returns when one of the servers enters a phase, or after a while.
func (x *storm) awaitPhase(phase string, servers []*server) {
	start, patience := time.Now(), 500*time.Millisecond
	if phase == inMove {
		patience *= 3
	}
	event := map[string]string{inLoad: loading, inRecovery: replanning, inMove: moving, inMirror: mirrored}[phase]
	seen := map[*life]int{}
	for _, s := range servers {
		seen[s.current()] = len(s.current().stderr.snapshot())
	}
	for ; time.Since(start) < patience; x.tick() {
		for _, s := range servers {
			l := s.current()
			lines := l.stderr.snapshot()
			logged := event != "" && slices.ContainsFunc(lines[seen[l]:], func(line string) bool { return strings.Contains(line, event) })
			flowing := s.lastToken.Load() > start.UnixNano()
			if seen[l] = len(lines); logged || flowing && (phase == inDecode || phase == inPrefill && s.prompting.Load() > 0) {
				time.Sleep(time.Duration(2+x.random.IntN(8)) * time.Millisecond)
				return
			}
		}
	}
}
