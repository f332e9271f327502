package worker

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/rpc"
)

var cycles = flag.Int("cycles", 50, "how many clients connect, load, run and vanish")

// relay passes one client's packets to a worker and back, until it is cut.
type relay struct {
	socket *net.UDPConn
	cut    atomic.Bool
	passer sync.WaitGroup
}

func newRelay(worker netip.AddrPort) *relay {
	r := &relay{socket: must(net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}))}
	r.passer.Go(func() {
		var client netip.AddrPort
		for packet := make([]byte, 1500); ; {
			n, from, err := r.socket.ReadFromUDPAddrPort(packet)
			if errors.Is(err, net.ErrClosed) {
				return
			}
			to := client
			if err == nil && from != worker {
				client, to = from, worker
			}
			if err == nil && !r.cut.Load() {
				_, _ = r.socket.WriteToUDPAddrPort(packet[:n], to) // QUIC sends it again
			}
		}
	})
	return r
}

func (r *relay) close() {
	_ = r.socket.Close()
	r.passer.Wait()
}

// visit loads and runs, and falls silent with a run and a transfer unfinished.
func (r *relay) visit(key rpc.Key) error {
	c, err := connect(r.socket.LocalAddr().String(), key)
	if err != nil {
		return err
	}
	defer c.close()
	defer r.cut.Store(true)
	weight := bytes.Repeat(c.lease[:], 4<<10)
	must(c.load(1, weightOf(weight), weight))
	check(c.alloc(2, 1<<20))
	for offset := int64(0); offset < 1<<20; offset += 256 << 10 {
		check(c.write(2, offset, 1, 1))
	}
	check(await(c.open(protocol.Request{Alloc: &protocol.Alloc{Handle: 3, Device: "cpu", Size: 1 << 10, Weight: &protocol.Weight{}}})))
	s := c.prepareLookup(4)
	s.send(s.start(1), make([]byte, 4))
	s.start(1)
	return s.failure()
}

// vanish has clients visit at once, and waits until the worker has dropped them.
func (w testWorker) vanish(t *testing.T, clients int) {
	var visits sync.WaitGroup
	for range clients {
		r := newRelay(w.Address())
		defer r.close()
		visits.Go(func() {
			if err := r.visit(w.cfg.Key); err != nil {
				t.Error(err)
			}
		})
	}
	visits.Wait()
	if w.holdsNothing() == nil {
		t.Error("the worker was told that its clients left")
	}
	eventually(t, w.holdsNothing)
}

func TestALeaseLastsAsLongAsItsHeartbeats(t *testing.T) {
	const timeout = time.Second
	w := startWorker(t, Config{LeaseTimeout: timeout})
	beating, silent := w.client(t), w.client(t)
	s := beating.prepareLookup(1)
	// The lease is used over a second connection, which stays open.
	second := w.client(t)
	borrower := &client{conn: second.conn, lease: silent.lease}
	dropped := borrower.prepareLookup(1)
	silent.stop()
	if err := dropped.failure(); err == nil || os.IsTimeout(err) {
		t.Errorf("the plan of a silent client: got %v", err)
	}
	if err := borrower.alloc(2, 1); !errors.Is(err, protocol.ErrNoLease) {
		t.Errorf("got %v", err)
	}
	check(s.works())
	eventually(t, func() error {
		if s := w.Stats(); s.Clients != 2 || s.Connections != 2 || s.Plans != 1 || s.Buffers != 1 {
			return fmt.Errorf("the worker holds %+v", s)
		}
		return nil
	})
}

// footprint is what the process holds. Only Linux tells the last two.
type footprint struct{ Heap, Goroutines, Resident, Descriptors int }

func measureFootprint() footprint {
	runtime.GC() // a sync.Pool takes two collections to empty
	debug.FreeOSMemory()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	f := footprint{Heap: int(memory.HeapAlloc), Goroutines: runtime.NumGoroutine()}
	if runtime.GOOS == "linux" {
		var size, pages int
		must(fmt.Sscan(string(must(os.ReadFile("/proc/self/statm"))), &size, &pages))
		f.Resident, f.Descriptors = pages*os.Getpagesize(), len(must(os.ReadDir("/proc/self/fd")))
	}
	return f
}

func TestClientsThatVanishLeaveNothingBehind(t *testing.T) {
	const together = 25
	w := startWorker(t, Config{Key: rpc.NewKey(), LeaseTimeout: time.Second, Memory: 64 << 20})
	fresh := measureFootprint()
	w.vanish(t, together) // the runtime grows its own tables, and pages the code in
	before := measureFootprint()
	for left := *cycles; left > 0 && !t.Failed(); left -= together {
		w.vanish(t, min(left, together))
	}
	const heapSlack, residentSlack = 256 << 10, 8 << 20
	var after footprint
	eventually(t, func() error {
		after = measureFootprint()
		if after.Goroutines > fresh.Goroutines || after.Descriptors > fresh.Descriptors ||
			after.Heap > before.Heap+heapSlack || after.Resident > before.Resident+residentSlack && !raceDetector() {
			return fmt.Errorf("it began with %+v, had %+v once warm, and ends with %+v", fresh, before, after)
		}
		return nil
	})
	t.Logf("fresh %+v\nwarm %+v\nafter %d cycles %+v", fresh, before, *cycles, after)
}

// raceDetector reports whether one is on, which keeps memory of its own.
func raceDetector() bool {
	info, _ := debug.ReadBuildInfo()
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}
