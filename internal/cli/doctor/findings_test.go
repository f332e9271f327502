package doctor

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/rpc"
)

func healthy() *examination {
	addresses := []string{"192.0.2.1:7420", "192.0.2.2:7420"}
	e := &examination{links: []Link{{From: "attic", To: "desk", RoundTrip: 3e-4, Bandwidth: 110e6}}}
	for i, name := range []string{"attic", "desk"} {
		e.workers = append(e.workers, Worker{
			Name: name, Address: addresses[i], Advertised: addresses[i], Release: protocol.Release(), CPUTier: "avx2", members: addresses, devices: 1,
			port: protocol.Port{Bound: "[::]:7420", System: "linux", ReceiveBuffer: 7 << 20, SendBuffer: 7 << 20},
		})
	}
	return e
}

func TestAHealthyClusterHasAnEmptyListOfFindings(t *testing.T) {
	if found := healthy().findings(); found == nil || len(found) > 0 {
		t.Errorf("found %#v", found)
	}
}

func TestEachFaultGivesOneFindingThatSaysWhatToDo(t *testing.T) {
	absent := func(address string, listed bool, err error) func(*examination) {
		return func(e *examination) { e.absentees = []absentee{{address, listed, err}} }
	}
	for _, c := range []struct {
		want, says string
		fault      func(*examination)
	}{
		{"broken unreachable", "let UDP through to shed", absent("shed", false, rpc.ErrNoAnswer)},
		{"broken silent-member", "gossip lists 192.0.2.3:7420", absent("192.0.2.3:7420", true, rpc.ErrNoAnswer)},
		{"broken advertise", "--advertise", absent("192.0.2.2:7420", true, rpc.ErrNoAnswer)},
		{"broken key", "same --key-file", absent("shed", false, rpc.ErrWrongKey)},
		{"broken key", "needs a cluster key", absent("shed", false, rpc.ErrNeedsKey)},
		{"broken protocol", "speaks version 9", absent("shed", true, fmt.Errorf("%w: it speaks version 9", protocol.ErrVersion))},
		{"broken loopback", "desk advertises 127.0.0.1:7420", func(e *examination) { e.workers[1].Advertised, e.links[0].Error = "127.0.0.1:7420", "not tested" }},
		{"broken loopback", "attic's cluster", func(e *examination) { e.workers[0].members = append(e.workers[0].members, "127.0.0.1:7420") }},
		{"broken relayed", "attic cannot reach desk", func(e *examination) { e.links[0] = newLink("attic", "desk", protocol.Probed{Failure: "no answer"}) }},
		{"broken link", "stalled", func(e *examination) { e.links[0] = newLink(Coordinator, "desk", protocol.Probed{Failure: "stalled"}) }},
		{"broken not-joined", "--join 192.0.2.2:7420", func(e *examination) { e.workers[0].members, e.links[0].Error = e.workers[0].members[:1], "not tested" }},
		{"broken no-device", "desk", func(e *examination) { e.workers[1].devices = 0 }},
		{"warning draining", "desk", func(e *examination) { e.workers[1].Draining = true }},
		{"warning buffers", "net.core.rmem_max", func(e *examination) { e.workers[1].port.ReceiveBuffer = 212992 }},
		{"warning buffers", "kern.ipc.maxsockbuf", func(e *examination) { e.workers[1].port.SendBuffer, e.workers[1].port.System = 9216, "darwin" }},
		{"warning round-trip", "40 ms", func(e *examination) { e.links[0].RoundTrip = 0.04 }},
		{"warning bandwidth", "11.0 MB/s", func(e *examination) { e.links[0].Bandwidth = 11e6 }},
		{"warning releases", "v0.0.1 on desk", func(e *examination) { e.workers[1].Release = "v0.0.1" }},
		{"warning tiers", "avx2 on attic; avx512 on desk", func(e *examination) { e.workers[1].CPUTier = "avx512" }},
	} {
		e := healthy()
		c.fault(e)
		found := e.findings()
		if len(found) != 1 || string(found[0].Severity)+" "+found[0].Kind != c.want || !strings.Contains(found[0].Problem+found[0].Fix, c.says) {
			t.Errorf("want %s, saying %q; found %+v", c.want, c.says, found)
		}
	}
}

func TestWhatIsBrokenComesFirst(t *testing.T) {
	e := healthy()
	e.workers[0].Draining, e.workers[1].devices = true, 0
	if found := e.findings(); slices.IndexFunc(found, isBroken) != 0 {
		t.Errorf("found %+v", found)
	}
}

func TestSmallBuffersDoNotMatterOnLoopback(t *testing.T) {
	if SmallBuffers(protocol.Port{Bound: "127.0.0.1:7420", ReceiveBuffer: 212992, SendBuffer: 212992}) {
		t.Error("they were reported")
	}
}
