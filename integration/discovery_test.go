//go:build integration && linux

package integration

import (
	"strings"
	"testing"
	"time"
)

const (
	joined = `msg="a worker joined"`
	// A worker asks by mDNS at once, and twice more within this.
	threeQuestions = 3500 * time.Millisecond
)

// startAlone starts a worker with no --join but what flags give.
func (h *host) startAlone(flags ...string) *process {
	h.worker = h.start(nil, "worker", append([]string{"--threads", "1", "--cache-dir", h.cacheDir}, flags...)...)
	return h.worker
}

// onlyAccept makes a stateful firewall that admits these UDP ports.
func (h *host) onlyAccept(ports string) {
	h.tool("nft add table inet wall ; add chain inet wall in { type filter hook input priority 0 ; policy drop ; } ; "+
		"add rule inet wall in ct state established,related accept ; add rule inet wall in udp dport { %s } accept", ports)
}

func TestWorkersWithOneKeyFindEachOtherThroughTheDocumentedFirewall(t *testing.T) {
	t.Parallel()
	l := newLab(t, 3)
	otherKey, err := writeKey("neighbours-key")
	must(t, err)
	for _, h := range l.workers {
		h.onlyAccept("7420 , 5353")
	}
	neighbour := l.workers[2].startAlone("--key-file", otherKey)
	neighbour.await("by mDNS")
	first := l.workers[0].startAlone("--key-file", keyFile)
	first.await("by mDNS")
	l.workers[1].startAlone("--key-file", keyFile).await(joined + ".*" + l.workers[0].ip)
	first.await(joined + ".*" + l.workers[1].ip)
	time.Sleep(threeQuestions)
	if heard := append(neighbour.matching(joined+"|cannot join"), first.matching(l.workers[2].ip)...); len(heard) > 0 {
		t.Errorf("two clusters took notice of each other: %q", heard)
	}
}

func TestAWorkerFindsAClusterThatStartsLaterAndDoesNotAsk(t *testing.T) {
	t.Parallel()
	l := newLab(t, 3)
	early := l.workers[0].startAlone("--key-file", keyFile)
	early.await("by mDNS")
	l.workers[1].startAlone("--key-file", keyFile, "--join", "w3")
	l.workers[2].startAlone("--key-file", keyFile, "--join", "w2")
	early.await(joined)
	early.await(joined)
}

func TestAWorkerThatIsHeardButBlockedIsReported(t *testing.T) {
	t.Parallel()
	l := newLab(t, 2)
	l.workers[1].onlyAccept("9")
	l.workers[1].startAlone("--key-file", keyFile)
	l.workers[0].startAlone("--key-file", keyFile).await("heard a worker by mDNS but cannot join it.*firewall")
}

func TestOnlyAWorkerWithAKeyOnANetworkAndNoSeedsSendsMDNS(t *testing.T) {
	t.Parallel()
	cases := []struct {
		sends bool
		flags []string
	}{
		{false, nil},
		{false, []string{"--key-file", keyFile, "--listen", "127.0.0.1:7420"}},
		{false, []string{"--key-file", keyFile, "--mdns=false"}},
		{false, []string{"--key-file", keyFile, "--join", "w3"}},
		{true, []string{"--key-file", keyFile}},
	}
	l := newLab(t, len(cases))
	for i, h := range l.workers {
		h.tool("nft add table inet count ; add chain inet count out { type filter hook output priority 0 ; } ; add rule inet count out udp dport 5353 counter")
		h.startAlone(cases[i].flags...).await("msg=ready")
	}
	time.Sleep(threeQuestions)
	for i, h := range l.workers {
		counter, err := l.driver.command(h, "tool", nil, strings.Fields("nft list table inet count")).Output()
		must(t, err)
		if sent := !strings.Contains(string(counter), "packets 0 "); sent != cases[i].sends {
			t.Errorf("worker %q: %s", cases[i].flags, counter)
		}
	}
}
