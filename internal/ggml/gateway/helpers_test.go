package gateway

import (
	"bytes"
	"context"
	"log/slog"
	"math"
	"math/rand/v2"
	"net"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/ggml/wire"
	"github.com/weft/weft/internal/worker"
	"github.com/weft/weft/internal/worker/store"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	// patience keeps a busy machine from failing tests.
	patience     = 30 * time.Second
	workerMemory = 64 << 20

	f32 = wire.Type(graph.F32)
	f16 = wire.Type(graph.F16)
	i32 = wire.Type(graph.I32)
)

type fataler interface {
	Helper()
	Fatal(...any)
}

func must(t fataler, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// lab is a gateway and two workers, in this process.
type lab struct {
	t       *testing.T
	address string
	workers []*worker.Worker

	mu  sync.Mutex
	log bytes.Buffer
}

func (l *lab) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.log.Write(line)
}

func (l *lab) logged() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.log.String()
}

// lacking is a device that does not advertise some operations, as a GPU may not.
type lacking struct {
	devices.Device
	ops []graph.Op
}

func (d lacking) Info() devices.Info {
	info := d.Device.Info()
	for _, op := range d.ops {
		delete(info.Ops, op)
	}
	return info
}

// newLab gives the second worker a device without the operations that the gateway can spell out.
func newLab(t *testing.T, v *wire.Version) *lab { return newLabOf(t, &Gateway{Version: v}) }

func newLabOf(t *testing.T, g *Gateway) *lab {
	l := &lab{t: t}
	var addresses []string
	for i, ops := range [][]graph.Op{nil, {graph.OpMaskedAttention, graph.OpClamp, graph.OpLinearAttention}} {
		cache, err := store.Open(t.TempDir(), 1<<30)
		must(t, err)
		w, err := worker.Start(t.Context(), worker.Config{
			Name: "w" + strconv.Itoa(i), Listen: "127.0.0.1:0", Private: true, Cache: cache, Memory: workerMemory, LeaseTimeout: patience,
			Devices: []worker.Opener{func() (devices.Device, error) {
				d, err := cpu.New(cpu.Options{Threads: 1})
				return lacking{d, ops}, err
			}},
		})
		must(t, err)
		t.Cleanup(func() { must(t, w.Close()) })
		l.workers, addresses = append(l.workers, w), append(addresses, w.Address().String())
	}
	c, err := cluster.Join(t.Context(), cluster.Config{Join: addresses, Timeout: patience})
	must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	l.address = listener.Addr().String()
	ctx, stop := context.WithCancel(context.Background())
	served := make(chan error)
	g.Cluster, g.Logger = c, slog.New(slog.NewTextHandler(l, nil))
	go func() { served <- g.Serve(ctx, listener) }()
	t.Cleanup(func() {
		stop()
		must(t, <-served)
		must(t, c.Close())
	})
	return l
}

func (l *lab) eventually(what string, holds func() bool) {
	l.t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			l.t.Fatalf("it never came about that %s; the log:\n%s", what, l.logged())
		}
	}
}

func (l *lab) awaitLog(want string) {
	l.t.Helper()
	l.eventually("the log has "+want, func() bool { return strings.Contains(l.logged(), want) })
}

// client is what a program on ggml does with a connection.
type client struct {
	*wire.Client
	sketch
	t    *testing.T
	conn net.Conn
}

func (l *lab) dial() net.Conn {
	conn, err := net.Dial("tcp", l.address)
	must(l.t, err)
	must(l.t, conn.SetDeadline(time.Now().Add(patience)))
	l.t.Cleanup(func() { conn.Close() })
	return conn
}

func (l *lab) connect() *client {
	conn := l.dial()
	c, err := wire.Greet(conn)
	must(l.t, err)
	return &client{Client: c, sketch: sketch{version: c.Version}, t: l.t, conn: conn}
}

// space is a buffer, and hands out addresses in it.
type space struct{ handle, next uint64 }

func (c *client) alloc(device uint32, size uint64) *space {
	c.t.Helper()
	b, err := c.Alloc(wire.Alloc{Device: device, Size: size})
	must(c.t, err)
	base, err := c.Base(b.Buffer)
	must(c.t, err)
	return &space{b.Buffer, base}
}

// sketch collects a client's tensors.
type sketch struct {
	version *wire.Version
	tensors []*wire.Tensor
}

func (s *sketch) add(x wire.Tensor) *wire.Tensor {
	x.ID = uint64(len(s.tensors) + 1)
	s.tensors = append(s.tensors, &x)
	return &x
}

func (s *sketch) tensor(in *space, t wire.Type, lengths ...int64) *wire.Tensor {
	x := wire.Dense(t, lengths...)
	x.Buffer, x.Address = in.handle, in.next
	size, _ := x.Span()
	in.next += uint64(size+alignment-1) / alignment * alignment
	return s.add(x)
}

// over is a tensor that reuses another's memory, as ggml's allocator has them.
func (s *sketch) over(old *wire.Tensor, lengths ...int64) *wire.Tensor {
	return s.tensor(&space{old.Buffer, old.Address}, f32, lengths...)
}

func (s *sketch) view(root *wire.Tensor, offset uint64, lengths ...int64) *wire.Tensor {
	x := s.tensor(&space{root.Buffer, root.Address + offset}, root.Type, lengths...)
	x.ViewOf, x.ViewOffset = root.ID, offset
	return x
}

// op makes x a node.
func (s *sketch) op(x *wire.Tensor, function wire.Op, sources ...*wire.Tensor) *wire.Tensor {
	x.Params = [16]int32{}
	s.version.SetFunction(x, function)
	x.Flags |= wire.FlagCompute
	for i, source := range sources {
		x.Sources[i] = source.ID
	}
	return x
}

func floatParams(x *wire.Tensor, values ...float32) *wire.Tensor {
	for i, v := range values {
		x.SetFloat(i, v)
	}
	return x
}

func (s *sketch) encode(device uint32, nodes ...*wire.Tensor) []byte {
	g := wire.Graph{Device: device}
	for _, x := range s.tensors {
		g.Tensors = append(g.Tensors, *x)
	}
	for _, n := range nodes {
		g.Nodes = append(g.Nodes, n.ID)
	}
	return g.Encode()
}

func (c *client) compute(device uint32, nodes ...*wire.Tensor) {
	c.t.Helper()
	must(c.t, c.Compute(c.encode(device, nodes...)))
}

func (c *client) set(x *wire.Tensor, values ...float32) *wire.Tensor {
	c.t.Helper()
	must(c.t, c.Set(wire.Set{Tensor: *x}, graph.Floats(values).Bytes))
	return x
}

func (c *client) setInts(x *wire.Tensor, values ...int32) *wire.Tensor {
	c.t.Helper()
	must(c.t, c.Set(wire.Set{Tensor: *x}, graph.Ints(values).Bytes))
	return x
}

func (c *client) expect(x *wire.Tensor, want ...float32) {
	c.t.Helper()
	data := make([]byte, 4*len(want))
	must(c.t, c.Get(*x, 0, data))
	got := graph.Data{Type: graph.F32, Shape: []int64{int64(len(want))}, Bytes: data}.Floats()
	for i := range want {
		if !(math.Abs(float64(got[i]-want[i])) < 2e-3) {
			c.t.Fatalf("got %v, want %v", got, want)
		}
	}
}

func (c *client) expectEnded() {
	c.t.Helper()
	if _, err := c.Devices(); err == nil {
		c.t.Fatal("the connection goes on")
	}
}

// random is a new F32 tensor of values from −1 to 1, and those.
func (c *client) random(in *space, lengths ...int64) (*wire.Tensor, []float32) {
	x := c.tensor(in, f32, lengths...)
	rng, values := rand.New(rand.NewPCG(x.ID, 0)), make([]float32, x.Extents().Elements())
	for i := range values {
		values[i] = 2*rng.Float32() - 1
	}
	return c.set(x, values...), values
}

func (c *client) ints(x *wire.Tensor) []int32 {
	c.t.Helper()
	data := make([]byte, 4*x.Extents().Elements())
	must(c.t, c.Get(*x, 0, data))
	return graph.Data{Type: graph.I32, Bytes: data}.Ints()
}
