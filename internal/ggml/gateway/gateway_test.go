package gateway

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/fnv"
	"io"
	"log/slog"
	"math"
	"net"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	"pgregory.net/rapid"

	"github.com/weft/weft/internal/ggml/wire"
)

func TestABufferReadsBackAsItWasWritten(t *testing.T) {
	const size = 96
	c := newLab(t, wire.V5).connect()
	rapid.Check(t, func(t *rapid.T) {
		s, want := c.alloc(0, size), make([]byte, size)
		x := *c.tensor(s, f32, size/4)
		for range rapid.IntRange(1, 12).Draw(t, "steps") {
			from := rapid.IntRange(0, size).Draw(t, "from")
			part, value := want[from:rapid.IntRange(from, size).Draw(t, "to")], byte(rapid.IntRange(0, 2).Draw(t, "value"))
			switch action := rapid.SampledFrom([]string{"input", "a.weight", "memset", "clear", "get"}).Draw(t, "action"); action {
			case "get":
				got := make([]byte, len(part))
				if must(t, c.Get(x, uint64(from), got)); !bytes.Equal(got, part) {
					t.Fatalf("got %v, want %v", got, part)
				}
			case "memset":
				copy(part, bytes.Repeat([]byte{value}, size))
				must(t, c.Memset(wire.Memset{Tensor: x, Offset: uint64(from), Size: uint64(len(part)), Value: value}))
			case "clear":
				copy(want, bytes.Repeat([]byte{value}, size))
				must(t, c.Clear(wire.Clear{Buffer: s.handle, Value: value}))
			default:
				copy(part, rapid.SliceOfN(rapid.Byte(), len(part), len(part)).Draw(t, "bytes"))
				x.SetName(action)
				must(t, c.Set(wire.Set{Tensor: x, Offset: uint64(from)}, part))
			}
		}
		got := make([]byte, size)
		if must(t, c.Get(x, 0, got)); !bytes.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
		must(t, c.Free(s.handle))
	})
}

func TestWeightsAndNothingElseComeFromTheCacheTheSecondTime(t *testing.T) {
	const count = 1 << 16
	l, values := newLab(t, wire.V4), make([]float32, count)
	values[1] = 5
	for range 2 {
		c := l.connect()
		s, work := c.alloc(0, 8*count), c.alloc(0, 4*count)
		other, w := c.tensor(s, f32, count), c.tensor(s, f32, count)
		w.SetName("output.weight")
		y := c.op(c.tensor(work, f32, count), "ADD", c.set(w, values...), c.set(other, values...))
		c.compute(0, y)
		c.expect(y, 0, 10, 0)
	}
	if stats := l.workers[0].Stats(); stats.FromNetwork != 4*count || stats.FromCache != 4*count {
		t.Errorf("%d bytes of weights were sent and %d were cached, want %d of each", stats.FromNetwork, stats.FromCache, 4*count)
	}
}

func TestASmallCopyDoesNotKeepItsLargeSourceAlive(t *testing.T) {
	b, large := &buffer{base: 1 << 20, size: 2048}, make([]byte, 1024)
	large[1020] = 7
	b.held.put(0, large)
	from, to := wire.Dense(f32, 1), wire.Dense(f32, 1)
	from.Buffer, from.Address = 1, b.base+1020
	to.Buffer, to.Address = 1, b.base+2000
	s := &session{ctx: t.Context(), buffers: map[uint64]*buffer{1: b}}
	_, err := s.copy(wire.Copy{From: from, To: to})
	must(t, err)
	if copied := b.held.segments[1].data; copied[0] != 7 || &copied[0] == &large[1020] {
		t.Errorf("the copy is %v, and must start with 7 in memory of its own", copied)
	}
}

func TestBuffersBelongToTheirConnection(t *testing.T) {
	l := newLab(t, wire.V4)
	owner, other := l.connect(), l.connect()
	s := owner.alloc(0, 1024)
	y := owner.op(owner.tensor(s, f32, 1), "NEG", owner.set(owner.tensor(s, f32, 1), 4))
	owner.compute(0, y)
	owner.expect(y, -4)
	if err := other.Get(*y, 0, make([]byte, 4)); err == nil {
		t.Error("another connection read it")
	}
	owner.expect(y, -4)
	owner.conn.Close()
	l.eventually("all is freed", func() bool { return l.workers[0].Stats().UsedBytes == 0 })
}

func TestClientsComputeAtOnceUpToTheLimit(t *testing.T) {
	l := newLab(t, wire.V4)
	var clients errgroup.Group
	for i := range maxClients {
		c := l.connect()
		clients.Go(func() error {
			s := c.alloc(uint32(i%2), 1024)
			x := c.tensor(s, f32, 1)
			y := c.op(c.tensor(s, f32, 1), "SQR", x)
			for step := range 5 {
				c.set(x, float32(i+step))
				c.compute(uint32(i%2), y)
				c.expect(y, float32((i+step)*(i+step)))
			}
			return nil
		})
	}
	must(t, clients.Wait())
	if _, err := wire.Greet(l.dial()); err == nil {
		t.Error("one more was let in")
	}
	l.awaitLog("too many are connected")
}

func TestALackOfRoomIsAnsweredWithNoBuffer(t *testing.T) {
	c := newLab(t, wire.V4).connect()
	for _, size := range []uint64{workerMemory + 1, math.MaxUint64} {
		if got, err := c.Alloc(wire.Alloc{Size: size}); got.Buffer != 0 || err != nil {
			t.Errorf("got %v, %v", got, err)
		}
	}
	c.alloc(0, workerMemory/4)
	if got, err := c.Memory(0); got != (wire.Memory{Free: workerMemory / 4 * 3, Total: workerMemory}) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestAWeightIsNeverTakenByItsForgeableHash(t *testing.T) {
	c, data := newLab(t, wire.V4).connect(), []byte{1, 2, 3, 4, 5, 6, 7, 8}
	w := c.tensor(c.alloc(0, 64), f32, 2)
	w.SetName("output.weight")
	if size, err := c.AllocSize(wire.AllocSize{Tensor: *w}); size != 8 || err != nil {
		t.Errorf("it needs %d bytes: %v", size, err)
	}
	must(t, c.InitTensor(*w))
	must(t, c.Set(wire.Set{Tensor: *w}, data))
	hash := fnv.New64a()
	_, err := hash.Write(data)
	must(t, err)
	if had, err := c.SetByHash(wire.SetByHash{Tensor: *w, Hash: hash.Sum64()}); had || err != nil {
		t.Errorf("got %v, %v", had, err)
	}
}

func TestAClientOfAnotherVersionIsExplained(t *testing.T) {
	l := newLab(t, wire.V5)
	l.connect().conn.Close()
	l.awaitLog(`--protocol" client=`)
	l.awaitLog(`gateway=5.1.0 supported="4.0.0`)
}

func TestALostWorkerEndsOnlyTheConnectionsThatUseIt(t *testing.T) {
	l := newLab(t, wire.V4)
	loser, other := l.connect(), l.connect()
	s, kept := loser.alloc(1, 1024), other.set(other.tensor(other.alloc(0, 64), f32, 1), 3)
	y := loser.op(loser.tensor(s, f32, 1), "NEG", loser.set(loser.tensor(s, f32, 1), 4))
	loser.compute(1, y)
	loser.expect(y, -4)
	must(t, l.workers[1].Close())
	must(t, loser.Recompute(1))
	loser.expectEnded()
	l.awaitLog("worker w1")
	other.expect(kept, 3)
}

func TestABadRequestEndsItsConnectionAloneAndSaysWhy(t *testing.T) {
	raw := func(command wire.Command, size uint64) func(*client, *wire.Tensor, *wire.Tensor) {
		return func(c *client, _, _ *wire.Tensor) {
			_, err := c.conn.Write(binary.LittleEndian.AppendUint64([]byte{byte(command)}, size))
			must(t, err)
		}
	}
	spoilt := func(spoil func(c *client, x, y *wire.Tensor)) func(*client, *wire.Tensor, *wire.Tensor) {
		return func(c *client, x, y *wire.Tensor) {
			spoil(c, x, y)
			c.compute(0, y)
		}
	}
	l := newLab(t, wire.V4)
	bystander := l.connect()
	kept := bystander.set(bystander.tensor(bystander.alloc(0, 64), f32, 1), 3)
	for want, misuse := range map[string]func(c *client, x, y *wire.Tensor){
		"has no command 17":          raw(wire.CmdMemset, 0),
		"has 1099511627776 bytes":    raw(wire.CmdAlloc, 1<<40),
		"beyond the limit of 131072": raw(wire.CmdCompute, 1<<40),
		"greeted twice":              raw(wire.CmdHello, 0),
		"no graph to repeat":         func(c *client, _, _ *wire.Tensor) { _ = c.Recompute(0) },
		"there is no device 2":       func(c *client, _, y *wire.Tensor) { c.compute(2, y) },
		"its buffer is on w0/cpu":    func(c *client, _, y *wire.Tensor) { c.compute(1, y) },
		"from byte 18446744073709551615": func(c *client, x, _ *wire.Tensor) {
			_ = c.Set(wire.Set{Tensor: *x, Offset: math.MaxUint64}, []byte{1, 2})
		},
		"has no buffer":              spoilt(func(c *client, x, _ *wire.Tensor) { must(t, c.Free(x.Buffer)) }),
		"leave its buffer":           spoilt(func(_ *client, x, _ *wire.Tensor) { x.Address -= alignment }),
		"RWKV_WKV7 of tensor":        spoilt(func(c *client, _, y *wire.Tensor) { c.op(y, "RWKV_WKV7") }),
		"op number 96":               spoilt(func(_ *client, _, y *wire.Tensor) { y.Op = 96 }),
		"the type f64 is not":        spoilt(func(_ *client, x, _ *wire.Tensor) { x.Type = 28 }),
		"lacks operand 0":            spoilt(func(_ *client, _, y *wire.Tensor) { y.Sources[0] = 0 }),
		"does not describe tensor":   spoilt(func(_ *client, _, y *wire.Tensor) { y.Sources[0] = 99 }),
		"read before it is computed": spoilt(func(_ *client, _, y *wire.Tensor) { y.Sources[0] = y.ID }),
		"is a view too":              spoilt(func(_ *client, x, _ *wire.Tensor) { x.ViewOf = x.ID }),
		"that it is a view of":       spoilt(func(_ *client, x, y *wire.Tensor) { x.ViewOf = y.ID }),
		"claims the shape [3]":       spoilt(func(c *client, x, y *wire.Tensor) { c.op(y, "MUL_MAT", x, x).Shape[0] = 3 }),
		"larger than the limit": spoilt(func(_ *client, x, y *wire.Tensor) {
			x.Shape, x.Strides = [4]uint32{1 << 30, 1 << 30, 1, 1}, [4]uint32{}
			y.Shape = x.Shape
		}),
		"an index is out of range": spoilt(func(c *client, x, y *wire.Tensor) {
			c.op(y, "GET_ROWS", x, c.setInts(c.tensor(c.alloc(0, 64), i32, 1), 1))
		}),
		"shares its memory without": func(c *client, x, y *wire.Tensor) {
			c.compute(0, y, c.op(c.over(x, 2), "SQR", c.over(y, 2)))
		},
		"raise the worker's --memory": spoilt(wide),
	} {
		before := len(l.logged())
		c := l.connect()
		s := c.alloc(0, 1024)
		x := c.tensor(s, f32, 2)
		misuse(c, x, c.op(c.tensor(s, f32, 2), "NEG", x))
		c.expectEnded()
		if got := l.logged()[before:]; !strings.Contains(got, want) {
			t.Errorf("the log lacks %q:\n%s", want, got)
		}
		bystander.expect(kept, 3)
	}
}

// wide makes y the sums of two rows of 4 GiB, which all repeat one element of x.
func wide(c *client, x, y *wire.Tensor) {
	rows := c.view(x, 0, 1, 2)
	rows.Shape[0], rows.Strides = 1<<30, [4]uint32{}
	y.Shape, y.Strides = [4]uint32{1, 2, 1, 1}, [4]uint32{4, 4, 8, 8}
	c.op(y, "SUM_ROWS", rows)
}

type faultyConn struct{ net.Conn }

func (faultyConn) Read([]byte) (int, error) { panic("a fault") }

func TestAFaultEndsOnlyItsConnection(t *testing.T) {
	l := &lab{t: t}
	near, far := net.Pipe()
	g := &Gateway{Version: wire.V4, Logger: slog.New(slog.NewTextHandler(l, nil))}
	g.serveClient(t.Context(), faultyConn{near}, newPlaces(defaultIdleAfter))
	l.awaitLog(`fault="a fault"`)
	if _, err := far.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("the client reads %v, want the end", err)
	}
}
