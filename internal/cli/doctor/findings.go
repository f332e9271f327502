package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/rpc"
)

// Severity says how much a finding matters.
type Severity string

// The severities, the worst first.
const (
	Broken  Severity = "broken"
	Warning Severity = "warning"
)

// Finding is one thing to fix.
type Finding struct {
	Severity Severity `json:"severity"`
	// Kind is a stable name for programs. docs/reference/cluster.md lists them.
	Kind    string `json:"kind"`
	Problem string `json:"problem"`
	Fix     string `json:"fix"`
}

const (
	smallBuffer = 2 << 20
	// A wired gigabit network is well inside both of these.
	slowRoundTrip = 0.010 // seconds
	slowBandwidth = 30e6  // bytes a second

	sameRelease  = "install the same release on every machine"
	loopbackFix  = "restart it with --advertise and its address on the network, and no loopback --listen"
	openThePort  = "let UDP through to %s in the firewalls on the way"
	wiredNetwork = "use a wired network, or test again while the machines are idle"
)

func isBroken(f Finding) bool { return f.Severity == Broken }

// SmallBuffers reports whether a port on a network is likely to drop packets in
// bulk transfers.
func SmallBuffers(port protocol.Port) bool {
	return !isLoopback(port.Bound) && min(port.ReceiveBuffer, port.SendBuffer) < smallBuffer
}

// BufferFix says how to allow larger buffers on a system.
func BufferFix(system string) string {
	switch system {
	case "linux":
		return "run `sudo sysctl -w net.core.rmem_max=7500000 net.core.wmem_max=7500000` on the host, and restart the worker"
	case "windows":
		return "look for security software that limits sockets, since Windows itself does not"
	default:
		return "run `sudo sysctl -w kern.ipc.maxsockbuf=8441037`, and restart the worker"
	}
}

func (e *examination) findings() []Finding {
	found := []Finding{}
	for _, a := range e.absentees {
		found = append(found, e.explainAbsence(a))
	}
	for _, w := range e.workers {
		found = append(found, e.checkWorker(w)...)
	}
	found = slices.Concat(found, e.checkLoopbackMembers(), e.checkLinks(), e.checkSpeed(), e.checkLikeness())
	slices.SortStableFunc(found, func(a, b Finding) int { return cmp.Compare(a.Severity, b.Severity) })
	return append([]Finding{}, found...) // a list in JSON even when empty
}

// explainAbsence splits the transport's errors, which end in advice of their
// own, into a problem and a fix.
func (e *examination) explainAbsence(a absentee) Finding {
	owner := slices.IndexFunc(e.workers, func(w Worker) bool { return w.Advertised == a.address })
	switch {
	case errors.Is(a.err, rpc.ErrWrongKey):
		return Finding{Broken, "key", a.address + " has a different cluster key", "pair the two machines with `coordinator invite`, or give every worker and coordinator the same --key-file (with neither, each user has a key of their own)"}
	case errors.Is(a.err, rpc.ErrNeedsKey):
		return Finding{Broken, "key", a.address + " is not on loopback, so it needs a cluster key", "pair this machine, or pass the workers' key with --key-file"}
	case errors.Is(a.err, protocol.ErrVersion):
		return Finding{Broken, "protocol", fmt.Sprintf("%s: %v", a.address, a.err), sameRelease}
	case !errors.Is(a.err, rpc.ErrNoAnswer):
		return Finding{Broken, "unreachable", fmt.Sprintf("%s: %v", a.address, a.err), "check the address, and the release of the worker there"}
	case owner >= 0:
		w := e.workers[owner]
		return Finding{Broken, "advertise", fmt.Sprintf("%s answers at %s, but not at %s, which it advertises", w.Name, w.Address, a.address), "restart it with --advertise and an address that every machine reaches"}
	case a.listed:
		return Finding{Broken, "silent-member", "gossip lists " + a.address + ", which does not answer this machine", fmt.Sprintf(openThePort, a.address) + "; a worker that has just died is dropped within a minute"}
	default:
		return Finding{Broken, "unreachable", "nothing answers at " + a.address, "start a worker there, and " + fmt.Sprintf(openThePort, a.address)}
	}
}

func (e *examination) checkWorker(w Worker) (found []Finding) {
	if e.hidesOnLoopback(w) {
		found = append(found, Finding{Broken, "loopback", fmt.Sprintf("%s advertises %s, which no other machine reaches", w.Name, w.Advertised), loopbackFix})
	}
	if w.devices == 0 {
		found = append(found, Finding{Broken, "no-device", w.Name + " has lost all its devices", "read its log, and restart it"})
	}
	if w.Draining {
		found = append(found, Finding{Warning, "draining", w.Name + " is shutting down, and takes no new work", "start it again once it has stopped"})
	}
	if SmallBuffers(w.port) {
		problem := fmt.Sprintf("%s has small UDP buffers (receive %s, send %s), which slow loading",
			w.Name, humanize.IBytes(uint64(w.ReceiveBuffer)), humanize.IBytes(uint64(w.SendBuffer)))
		found = append(found, Finding{Warning, "buffers", problem, BufferFix(w.port.System)})
	}
	return found
}

// checkLoopbackMembers finds those that gather could not even try.
func (e *examination) checkLoopbackMembers() (found []Finding) {
	explained := map[string]bool{}
	for _, w := range e.workers {
		explained[w.Advertised] = true
	}
	for _, w := range e.workers {
		for _, member := range w.members {
			if isLoopback(member) && !isLoopback(w.Address) && !explained[member] {
				explained[member] = true
				found = append(found, Finding{Broken, "loopback", fmt.Sprintf("a worker in %s's cluster advertises %s, which no other machine reaches", w.Name, member), loopbackFix})
			}
		}
	}
	return found
}

func (e *examination) checkLinks() (found []Finding) {
	named := map[string]Worker{}
	for _, w := range e.workers {
		named[w.Name] = w
	}
	for _, l := range e.links {
		switch from, to := named[l.From], named[l.To]; {
		case l.Error == "", l.From != Coordinator && e.hidesOnLoopback(to):
		case l.Relayed:
			found = append(found, Finding{
				Broken, "relayed", fmt.Sprintf("%s cannot reach %s, so the coordinator must relay their tensors", l.From, l.To),
				fmt.Sprintf(openThePort, to.Advertised) + ", or give " + l.To + " an --advertise address that " + l.From + " reaches",
			})
		case !from.knows(to):
			found = append(found, Finding{
				Broken, "not-joined", fmt.Sprintf("%s does not count %s as a member", l.From, l.To),
				fmt.Sprintf("restart %s with --join %s, and "+openThePort, l.From, to.Advertised, to.Advertised),
			})
		default:
			found = append(found, Finding{Broken, "link", fmt.Sprintf("from %s to %s: %s", l.From, l.To, l.Error), "read both logs, and test again"})
		}
	}
	return found
}

// checkSpeed names only the worst link, since one slow machine spoils many.
func (e *examination) checkSpeed() (found []Finding) {
	working := slices.DeleteFunc(slices.Clone(e.links), func(l Link) bool { return l.Error != "" })
	if len(working) == 0 {
		return nil
	}
	if l := slices.MaxFunc(working, func(a, b Link) int { return cmp.Compare(a.RoundTrip, b.RoundTrip) }); l.RoundTrip > slowRoundTrip {
		found = append(found, Finding{Warning, "round-trip", fmt.Sprintf("a round trip from %s to %s takes %.0f ms, and a token that crosses pays half", l.From, l.To, l.RoundTrip*1e3), wiredNetwork})
	}
	if l := slices.MinFunc(working, func(a, b Link) int { return cmp.Compare(a.Bandwidth, b.Bandwidth) }); l.Bandwidth < slowBandwidth {
		found = append(found, Finding{Warning, "bandwidth", fmt.Sprintf("%s sends to %s at %.1f MB/s, which slows loading and long prompts", l.From, l.To, l.Bandwidth/1e6), wiredNetwork + "; worker --models-dir spares the loading"})
	}
	return found
}

func (e *examination) checkLikeness() (found []Finding) {
	releases, tiers := groups{protocol.Release(): {Coordinator}}, groups{}
	for _, w := range e.workers {
		releases[w.Release] = append(releases[w.Release], w.Name)
		if w.CPUTier != "" {
			tiers[w.CPUTier] = append(tiers[w.CPUTier], w.Name)
		}
	}
	if len(releases) > 1 {
		found = append(found, Finding{Warning, "releases", "the releases differ: " + releases.String(), sameRelease})
	}
	if len(tiers) > 1 {
		found = append(found, Finding{
			Warning, "tiers", "the CPU kernels differ, so an answer may change when layers move: " + tiers.String(),
			"if answers must repeat exactly, set WEFT_CPU on every worker to a tier that they all have",
		})
	}
	return found
}

// groups holds machines' names by something that they have in common.
type groups map[string][]string

func (g groups) String() string {
	var parts []string
	for _, common := range slices.Sorted(maps.Keys(g)) {
		parts = append(parts, common+" on "+strings.Join(g[common], ", "))
	}
	return strings.Join(parts, "; ")
}
