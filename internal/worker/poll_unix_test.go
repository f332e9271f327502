//go:build unix

package worker

import (
	"net"
	"runtime"
	"sync/atomic"
	"testing"
)

func TestPollingEndsByItself(t *testing.T) {
	p, turns := &ports{poller: newPoller()}, 0
	defer p.poller.close()
	if p.pollUntil(func() bool { turns++; return false }); turns == 0 {
		t.Error("it never looked")
	}
}

// With one processor, a loop that only yielded would leave the reader parked for many turns.
func TestAPollerLetsTheNetworkBeRead(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	socket := must(net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	defer socket.Close()
	var arrived atomic.Bool
	go func() {
		_, _ = socket.Read(make([]byte, 1))
		arrived.Store(true)
	}()
	runtime.Gosched()
	p := newPoller()
	defer p.close()
	must(socket.WriteTo([]byte{1}, socket.LocalAddr()))
	for turns := 0; !arrived.Load(); turns++ {
		if !p.turn() || turns > 1000 {
			t.Fatalf("the packet was not read after %d turns", turns)
		}
	}
}
