//go:build integration && linux

package integration

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const linked = `msg="linked to a worker"`

// plug joins hosts by a second network, on which each has prefix and its own number
// as its address.
func (l *lab) plug(prefix string, hosts ...*host) {
	l.t.Helper()
	l.namespaces()
	bridge := hold(l.t, l.t.TempDir(), "ip link add br0 up type bridge mcast_snooping 0")
	for _, h := range hosts {
		h.tool("ip link add eth1 up type veth peer name to-%s netns %s", h.name, bridge)
		h.tool("ip address add %s/24 dev eth1", h.on(prefix))
		must(l.t, execute(exec.Command("nsenter", "--target", bridge, "--net", "ip", "link", "set", "to-"+h.name, "up", "master", "br0")))
	}
}

func (h *host) on(prefix string) string { return prefix + h.ip[strings.LastIndex(h.ip, "."):] }

// addDockerBridge gives the host an address that every other such host has too, and
// one that the others route to nowhere.
func (h *host) addDockerBridge() {
	h.tool("ip link add docker0 up type veth peer name container")
	h.tool("ip link set container up")
	h.tool("ip address add 172.17.0.1/16 dev docker0")
	h.tool("ip address add %s/32 dev docker0", h.on("172.18.0"))
	h.tool("ip route add 172.18.0.0/16 via 10.77.0.254")
}

// sent is how many bytes the host has sent on an interface.
func (h *host) sent(device string) int64 {
	h.lab.t.Helper()
	output, err := h.lab.driver.command(h, "tool", nil, []string{"ip", "-json", "-statistics", "link", "show", device}).Output()
	must(h.lab.t, err)
	var links []struct {
		Stats64 struct{ Tx struct{ Bytes int64 } }
	}
	must(h.lab.t, json.Unmarshal(output, &links))
	return links[0].Stats64.Tx.Bytes
}

// wantNetwork checks the address in a key of each matching event.
func (p *process) wantNetwork(event, key, prefix string) {
	p.host.lab.t.Helper()
	lines := p.matching(event)
	if len(lines) == 0 || slices.ContainsFunc(lines, func(line string) bool { return !strings.HasPrefix(field(line, key), prefix+".") }) {
		p.host.lab.t.Errorf("%s should use %s: %q", p.host.name, prefix, lines)
	}
}

const (
	wiFi, cable = "10.77.0", "10.88.0"
	foundWorker = `msg="found a worker"`
)

func TestEachPairUsesItsFastestNetwork(t *testing.T) {
	t.Parallel()
	l := newLab(t, 3)
	l.plug(cable, l.desk, l.workers[0], l.workers[1])
	for _, h := range l.hosts() {
		h.addDockerBridge()
	}
	throttle("4mbit", l.hosts()...)
	p := l.startWorkers("--log-level", "debug").ask()
	a := p.unharmed(3)
	p.wantNetwork(foundWorker+" name=w[12]", "address", cable)
	p.wantNetwork(foundWorker+" name=w3", "address", wiFi)
	for i, name := range a.workers()[1:] {
		from, network := l.host(a.workers()[i]), cable
		if from.name == "w3" || name == "w3" {
			network = wiFi
		}
		from.worker.wantNetwork(linked+".*worker="+l.host(name).ip, "at", network)
	}
	if byCable := l.desk.sent("eth1"); byCable < a.SentBytes/2 || len(p.matching(relaying)) > 0 {
		t.Errorf("%d of %d bytes went by cable, or tensors were relayed", byCable, a.SentBytes)
	}
}

func TestTheFirstNetworkIsKeptWhereItIsTheFaster(t *testing.T) {
	t.Parallel()
	l := newLab(t, 2)
	l.plug(cable, l.hosts()...)
	for _, h := range l.hosts() {
		h.tool("tc qdisc replace dev eth1 root tbf rate 2mbit burst 4kb limit 12kb")
	}
	p := l.startWorkers("--log-level", "debug").ask()
	l.host(p.unharmed(2).workers()[0]).worker.wantNetwork(linked, "at", wiFi)
	p.wantNetwork(foundWorker, "address", wiFi)
}

func TestAWorkerThatIsToldItsAddressAdvertisesNoOther(t *testing.T) {
	t.Parallel()
	l := newLab(t, 2)
	l.plug(cable, l.hosts()...)
	throttle("8mbit", l.hosts()...)
	l.workers[0].startWorker("--log-level", "debug", "--advertise", l.workers[0].ip).await("msg=ready")
	l.workers[1].startWorker("--log-level", "debug", "--listen", l.workers[1].ip).await("msg=ready")
	p := l.ask()
	l.host(p.unharmed(2).workers()[0]).worker.wantNetwork(linked, "at", wiFi)
	p.wantNetwork(foundWorker, "address", wiFi)
}

func TestACoordinatorReachesWorkersThatGoByANetworkOfTheirOwn(t *testing.T) {
	t.Parallel()
	l := newLab(t, 2)
	l.plug(cable, l.workers...)
	l.workers[0].startWorker().await("msg=ready")
	ready := l.workers[1].startAlone("--key-file", keyFile, "--join", l.workers[0].on(cable)).await("msg=ready")
	if address := field(ready, "address"); !strings.HasPrefix(address, cable) {
		t.Fatalf("w2 goes by %s", address)
	}
	l.workers[0].worker.await(joined)
	l.ask().unharmed(2)
	l.diagnosed(nil)
}

func TestWorkersFindEachOtherOnTheirSecondNetwork(t *testing.T) {
	t.Parallel()
	l := newLab(t, 2)
	l.plug("169.254.7", l.workers...)
	l.workers[0].cut(l.workers[1])
	for _, h := range l.workers {
		h.startAlone("--key-file", keyFile)
	}
	for _, h := range l.workers {
		h.worker.await(joined)
	}
	p := l.ask()
	if p.unharmed(2); len(p.matching(relaying)) > 0 {
		t.Error("tensors were relayed")
	}
}

func TestAnAnswerGoesOnByTheOtherNetworkWhenOneFails(t *testing.T) {
	t.Parallel()
	for fast := range 2 {
		t.Run("eth"+strconv.Itoa(fast), func(t *testing.T) {
			t.Parallel()
			l := newLab(t, 2)
			l.plug(cable, l.hosts()...)
			shape := func(device int, rate string, hosts ...*host) {
				for _, h := range hosts {
					h.tool("tc qdisc replace dev eth%d root tbf rate %s burst 4kb limit 12kb", device, rate)
				}
			}
			shape(1-fast, "4mbit", l.hosts()...)
			p := l.startWorkers().ask("--place", "blk.0.*=w1", "--place", "blk.7.*=w2")
			p.await(loading)
			shape(fast, slowAnswer, l.workers...)
			p.await(runStarted)
			l.workers[1].tool("ip link set eth%d down", fast)
			shape(fast, "1gbit", l.workers[0])
			if a := p.answer(); a.Recoveries == 0 || len(a.workers()) != 2 {
				t.Errorf("%d recoveries, and workers %v", a.Recoveries, a.workers())
			}
			if last := p.matching(foundWorker + " name=w2"); !strings.Contains(last[len(last)-1], fmt.Sprintf("address=%s.", []string{cable, wiFi}[fast])) {
				t.Errorf("w2 was found at %q", last)
			}
		})
	}
}
