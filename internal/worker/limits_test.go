package worker

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/rpc"
)

const exhausted = "worker capacity is exhausted: "

func TestAFrameOverTheLimitIsRefusedFromItsLengthAlone(t *testing.T) {
	s := startWorker(t, Config{}).client(t).stream()
	must(s.Write([]byte{1, 0, 0, rpc.MaxFrame >> 24}))
	wantError(t, await(s), "over the limit of 32 MiB: it has 33554433 bytes")
}

func TestABufferOfAnImpossibleSizeIsRefused(t *testing.T) {
	w := startWorker(t, Config{})
	c := w.client(t)
	for _, size := range []int64{0, -1, graph.MaxTensorBytes + 1, math.MaxInt64} {
		w.refusesAtOnce(t, "it must have from 1 to 274877906944", func() error { return c.alloc(1, size) })
	}
}

func TestTheMemoryLimitCoversAllClientsBuffersAndPlans(t *testing.T) {
	const limit = 1 << 20
	w := startWorker(t, Config{Memory: limit})
	first, second := w.client(t), w.client(t)
	half := planOf(rawGraph(rawInput(limit/2/4)), nil)
	check(first.alloc(1, limit/2))
	s := must(second.prepare(half))
	w.refusesAtOnce(t, "cpu needs 1 B more, and 0 B of its 1.0 MiB is free: raise the worker's --memory", func() error { return first.alloc(2, 1) })
	w.refusesAtOnce(t, "cpu needs 256 GiB more", func() error { return first.tryPrepare(planOf(rawGraph(rawInput(1<<18, 1<<18)), nil)) })
	if err := second.alloc(1, 1); !errors.Is(err, devices.ErrOutOfMemory) {
		t.Errorf("got %v", err)
	}
	if info := w.Devices()[0].Info; info.Memory != limit || info.FreeMemory != 0 {
		t.Errorf("it advertises %d free of %d", info.FreeMemory, info.Memory)
	}
	s.close()
	check(first.alloc(2, limit/2))
}

func TestAPlanWhoseWorkBufferDoesNotFitIsFreedAgain(t *testing.T) {
	const limit = 1 << 20
	w := startWorker(t, Config{Memory: limit})
	// An output with gaps is packed in the work buffer.
	g := encode(func(b *graph.Builder) *graph.Tensor { return b.Input("x", graph.F32, b.Param("n", limit/16), 3) })
	wantError(t, w.client(t).tryPrepare(planOf(g, nil)), "raise the worker's --memory")
	if used, held := w.Stats().UsedBytes, w.cpu.held.Load(); used != 0 || held != 0 {
		t.Errorf("%d bytes are counted, and %d programs held", used, held)
	}
}

func TestInputsThatTakeTurnsInTheArenaStillCountAgainstTheLimit(t *testing.T) {
	const each = 1 << 20
	w := startWorker(t, Config{Memory: 4 * each})
	c := w.client(t)
	g := encode(func(b *graph.Builder) (last *graph.Tensor) {
		for i := range 2 * protocol.MaxQueuedBytes / each {
			last = b.Input(fmt.Sprint("x", i), graph.F32, each/4)
		}
		return last
	})
	w.refusesAtOnce(t, "cpu needs 1.0 GiB more", func() error { return c.tryPrepare(planOf(g, nil)) })
}

func TestClientsPastTheLimitAreRefusedUntilOneLeaves(t *testing.T) {
	if testing.Short() {
		t.Skip("under the race detector, the heartbeats of so many clients can fill a small machine")
	}
	w := startWorker(t, Config{})
	var last *client
	for range maxClients {
		last = w.client(t)
	}
	_, err := connect(w.Address().String(), rpc.Key{})
	wantError(t, err, exhausted+"it has 64 clients")
	last.close()
	eventually(t, func() error {
		c, err := connect(w.Address().String(), rpc.Key{})
		if err == nil {
			c.close()
		}
		return err
	})
}

func TestConnectionsPastTheLimitAreClosedWithTheReason(t *testing.T) {
	w := startWorker(t, Config{})
	w.counters.connections.Add(maxConnections - 1) // a thousand sockets may be past the system's limit
	defer w.counters.connections.Add(1 - maxConnections)
	last := w.client(t)
	conn, err := rpc.Dial(t.Context(), w.Address().String(), rpc.Key{})
	if err == nil {
		defer conn.Close()
		_, err = protocol.Call(t.Context(), conn, protocol.Request{Hello: &protocol.Hello{}})
	}
	if !strings.Contains(fmt.Sprint(err), exhausted+"it has 1024 connections") {
		t.Errorf("got %v", err)
	}
	check(last.loadAndRun())
}

func TestRunsPastTheQueuesLimitAreRefused(t *testing.T) {
	s := startWorker(t, Config{}).client(t).prepareLookup(1)
	for range protocol.MaxQueuedRuns {
		s.start(1)
	}
	s.send(0, make([]byte, 4))
	must(s.result())
	s.start(1) // in the place of the one that ended
	s.send(1, make([]byte, 4))
	must(s.result())
	s.start(1)
	s.start(1)
	err := s.failure()
	if wantError(t, err, exhausted+"a program may have 64 runs waiting"); !errors.Is(err, protocol.ErrCapacity) {
		t.Errorf("got %v", err)
	}
}

func TestWaitingInputsPastTheLimitAreRefusedBeforeTheyAreRead(t *testing.T) {
	const each = protocol.MaxQueuedBytes / 2
	q := newQueue(t.Context(), []*part{{graph: must(graph.Decode(rawGraph(rawInput(each / 4))))}})
	for run := range uint64(3) {
		must(q.claim(run, "x", each))
	}
	// The inbox has nothing to read from.
	if err := q.receive(protocol.Inbox{}, protocol.Parcel{Run: 3, Name: "x", Size: 1}); !errors.Is(err, protocol.ErrCapacity) {
		t.Errorf("got %v", err)
	}
	q.finish(must(q.get(0)))
	must(q.claim(3, "x", each))
}

func TestAnInputThatHasBeenReadNoLongerCountsAsWaiting(t *testing.T) {
	q := newQueue(t.Context(), []*part{{graph: must(graph.Decode(rawGraph(rawInput(2))))}})
	must(q.claim(0, "x", 8)).fill(make([]byte, 8))
	r := must(q.get(0))
	before := q.queued
	if data := must(q.await(r, "x", q.slotOf(r, "x"))); before != 8 || len(data) != 8 || q.queued != 0 {
		t.Errorf("%d bytes were waiting, %d were read and %d still wait", before, len(data), q.queued)
	}
	if q.finish(r); q.queued != 0 {
		t.Errorf("%d bytes wait after the run", q.queued)
	}
}

func TestPlansPastAClientsLimitAreRefusedUntilOneEnds(t *testing.T) {
	w := startWorker(t, Config{})
	c, g := w.client(t), rawGraph(rawInput(1))
	var last *planStream
	for range maxPlansInLease {
		last = must(c.prepare(planOf(g, nil)))
	}
	w.refusesAtOnce(t, exhausted+"a client may have 64 programs", func() error { return c.tryPrepare(planOf(g, nil)) })
	check(w.client(t).loadAndRun())
	last.close()
	check(c.tryPrepare(planOf(g, nil)))
}

func TestBuffersPastAClientsLimitAreRefused(t *testing.T) {
	w := startWorker(t, Config{})
	c := w.client(t)
	l := must(w.enterLease(c.lease))
	for h := range protocol.Handle(maxBuffersInLease - 1) { // as many requests would take a minute
		check(l.adopt(2+h, must(w.alloc("cpu", 1))))
	}
	l.requests.Done()
	check(c.alloc(0, 1))
	w.refusesAtOnce(t, exhausted+"a client may hold 131072 buffers", func() error { return c.alloc(1, 1) })
}

func TestTooManyTensorsInOneBufferAreRefused(t *testing.T) {
	w := startWorker(t, Config{})
	c, at := w.client(t), placed{}
	check(c.alloc(1, (maxTensorsInBuffer+1)*devices.Alignment))
	g := encode(func(b *graph.Builder) *graph.Tensor {
		sum := b.Input("x", graph.F32, 1)
		for i := range int64(maxTensorsInBuffer + 1) {
			at[fmt.Sprint("w", i)] = protocol.Placement{Handle: 1, Offset: i * devices.Alignment}
			sum = sum.Add(b.Weight(fmt.Sprint("w", i), nil, graph.F32, 1))
		}
		return sum
	})
	w.refusesAtOnce(t, "8193 tensors are placed in one buffer, and the limit is 8192", func() error { return c.tryPrepare(planOf(g, at)) })
}
