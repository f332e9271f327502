package worker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/internal/worker/store"
	"github.com/weft/weft/rpc"
)

// patience bounds every wait, so that a hang fails with a reason.
const patience = 30 * time.Second

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if _, reported := errors.AsType[*protocol.Error](err); !reported || !strings.Contains(err.Error(), text) {
		t.Errorf("got %.500v, want the worker to report %q", err, text)
	}
}

func eventually(t testing.TB, problem func() error) {
	t.Helper()
	for start := time.Now(); ; time.Sleep(time.Millisecond) {
		if err := problem(); err == nil {
			return
		} else if time.Since(start) > patience {
			t.Fatal(err)
		}
	}
}

// watchedCPU counts what is asked of a device, apart from the worker's accounts.
type watchedCPU struct {
	devices.Device
	requests, held atomic.Int64
}

func (d *watchedCPU) Alloc(size int64) (devices.Buffer, error) {
	d.requests.Add(1)
	b, err := d.Device.Alloc(size)
	if err != nil {
		return nil, err
	}
	d.held.Add(1)
	return watchedBuffer{b, d}, nil
}

func (d *watchedCPU) Prepare(g *graph.Graph, placed map[string]devices.Placement) (devices.Program, error) {
	d.requests.Add(1)
	plain := map[string]devices.Placement{}
	for name, at := range placed {
		plain[name] = devices.Placement{Buffer: at.Buffer.(watchedBuffer).Buffer, Offset: at.Offset}
	}
	p, err := d.Device.Prepare(g, plain)
	if err != nil {
		return nil, err
	}
	d.held.Add(1)
	return watchedProgram{p, d}, nil
}

type watchedBuffer struct {
	devices.Buffer
	device *watchedCPU
}

func (b watchedBuffer) Free() { b.Buffer.Free(); b.device.held.Add(-1) }

type watchedProgram struct {
	devices.Program
	device *watchedCPU
}

func (p watchedProgram) Free() { p.Program.Free(); p.device.held.Add(-1) }

type testWorker struct {
	*Worker
	cpu *watchedCPU
}

// startWorker starts a worker on loopback. When the test ends it must still
// serve a new client, and then hold nothing.
func startWorker(t testing.TB, cfg Config) testWorker {
	device := &watchedCPU{Device: must(cpu.New(cpu.Options{Threads: 2}))}
	cfg.Name, cfg.Listen = "attic", "127.0.0.1:0"
	cfg.Devices = []Opener{func() (devices.Device, error) { return device, nil }}
	if cfg.Memory == 0 {
		cfg.Memory = 2 << 20 // which also keeps the measuring of its speed short
	}
	w := testWorker{must(Start(t.Context(), cfg)), device}
	t.Cleanup(func() {
		defer func() { check(w.Close()) }()
		eventually(t, w.holdsNothing)
		c := must(connect(w.Address().String(), cfg.Key))
		check(c.loadAndRun())
		c.close()
		eventually(t, w.holdsNothing)
	})
	return w
}

func (w testWorker) holdsNothing() error {
	s := w.Stats()
	if held := w.cpu.held.Load(); held != 0 || [...]int64{s.Connections, s.Clients, s.Plans, s.Buffers, s.UsedBytes} != [5]int64{} {
		return fmt.Errorf("the worker still holds %+v, and its device %d buffers and programs", s, held)
	}
	return nil
}

// refusesAtOnce checks for an error that came before the device was asked.
func (w testWorker) refusesAtOnce(t *testing.T, want string, request func() error) {
	t.Helper()
	before := w.cpu.requests.Load()
	if wantError(t, request(), want); w.cpu.requests.Load() != before {
		t.Errorf("%q came only after the device was asked for memory", want)
	}
}

// client speaks the protocol with none of a coordinator's care.
type client struct {
	conn   *rpc.Conn
	lease  protocol.Token
	stop   context.CancelFunc
	beater sync.WaitGroup
}

func (w testWorker) client(t testing.TB) *client {
	c := must(connect(w.Address().String(), w.cfg.Key))
	t.Cleanup(c.close)
	return c
}

func connect(address string, key rpc.Key) (*client, error) {
	conn, err := rpc.Dial(context.Background(), address, key)
	if err != nil {
		return nil, err
	}
	c := &client{conn: conn}
	beats := c.open(protocol.Request{Hello: &protocol.Hello{}})
	response, err := protocol.Await(beats)
	if err != nil {
		conn.Close()
		return nil, err
	}
	check(beats.SetDeadline(time.Time{}))
	ctx, stop := context.WithCancel(context.Background())
	c.lease, c.stop = response.Welcome.Lease, stop
	c.beater.Go(func() { _, _ = io.Copy(io.Discard, beats) })
	c.beater.Go(func() {
		_ = protocol.Every(ctx, protocol.BeatInterval/2, func() error { return rpc.Send(beats, &protocol.Beat{}) })
	})
	return c, nil
}

func (c *client) close() {
	c.stop()
	c.conn.Close()
	c.beater.Wait()
}

func (c *client) stream() *rpc.Stream {
	s := must(c.conn.Open(context.Background()))
	check(s.SetDeadline(time.Now().Add(patience)))
	return s
}

func (c *client) open(r protocol.Request) *rpc.Stream {
	s := c.stream()
	r.Version, r.Lease = protocol.Version, c.lease
	check(rpc.Send(s, &r))
	return s
}

func await(s io.Reader) error {
	_, err := protocol.Await(s)
	return err
}

// call makes a request, with any bytes that follow it.
func (c *client) call(r protocol.Request, body ...byte) error {
	s := c.open(r)
	defer s.Close()
	_, _ = s.Write(body) // a worker that refuses them says why
	_ = s.CloseWrite()
	return await(s)
}

func (c *client) alloc(h protocol.Handle, size int64) error {
	return c.call(protocol.Request{Alloc: &protocol.Alloc{Handle: h, Device: "cpu", Size: size}})
}

func (c *client) free(h protocol.Handle) {
	check(c.call(protocol.Request{Free: &protocol.Free{Handles: []protocol.Handle{h}}}))
}

func (c *client) read(h protocol.Handle, offset, size int64) ([]byte, error) {
	s := c.open(protocol.Request{Read: &protocol.Range{Handle: h, Offset: offset, Size: size}})
	defer s.Close()
	if err := await(s); err != nil {
		return nil, err
	}
	return io.ReadAll(s)
}

func weightOf(data []byte) *protocol.Weight {
	return &protocol.Weight{Hash: must(store.Sum(strings.NewReader(string(data)), int64(len(data))))}
}

// load offers a weight, and reports how much of it the worker found itself.
func (c *client) load(h protocol.Handle, weight *protocol.Weight, data []byte) (found int64, err error) {
	s := c.open(protocol.Request{Alloc: &protocol.Alloc{Handle: h, Device: "cpu", Size: int64(len(data)), Weight: weight}})
	defer s.Close()
	response, err := protocol.Await(s)
	if err == nil && response.Have < int64(len(data)) {
		must(s.Write(data[response.Have:]))
		err = await(s)
	}
	return response.Have, err
}

type placed = map[string]protocol.Placement

// planOf has one worker, whose output y goes to the client.
func planOf(encoded []byte, at placed) *protocol.Prepare {
	return &protocol.Prepare{
		Epoch: protocol.NewToken(), Routes: map[string][]int{"y": {protocol.Coordinator}},
		Parts: []protocol.Part{{Device: "cpu", Graph: encoded, Placed: at}},
	}
}

func encode(y func(*graph.Builder) *graph.Tensor) []byte {
	b := graph.NewBuilder()
	b.Output("y", y(b))
	return must(must(b.Build()).MarshalBinary())
}

// lookup picks rows of the 2 × 3 weight "table" by the input "i".
var lookup = encode(func(b *graph.Builder) *graph.Tensor {
	return b.Weight("table", nil, graph.F32, 2, 3).GetRows(b.Input("i", graph.I32, b.Param("rows", 4)))
})

var table = graph.Floats([]float32{0, 1, 10, 11, 20, 21}).Bytes

// prepareLookup loads the table under a handle, and prepares lookup on it.
func (c *client) prepareLookup(h protocol.Handle) *planStream {
	must(c.load(h, weightOf(table), table))
	return must(c.prepare(planOf(lookup, placed{"table": {Handle: h}})))
}

func (c *client) loadAndRun() error { return c.prepareLookup(1).works() }

// planStream is the client's end of a plan.
type planStream struct {
	stream *rpc.Stream
	epoch  protocol.Token
	in     protocol.Inbox
	out    *protocol.Outbox
	next   uint64
}

func (c *client) prepare(r *protocol.Prepare) (*planStream, error) {
	s := c.open(protocol.Request{Prepare: r})
	err := await(s)
	if err == nil {
		check(rpc.Send(s, &protocol.Links{Patience: time.Second}))
		err = await(s)
	}
	if err != nil {
		s.Abort()
		return nil, err
	}
	return &planStream{stream: s, epoch: r.Epoch, in: protocol.NewInbox(s), out: protocol.NewOutbox(s)}, nil
}

func (c *client) tryPrepare(r *protocol.Prepare) error {
	s, err := c.prepare(r)
	if err == nil {
		s.close()
	}
	return err
}

// close returns when the worker has freed the plan.
func (s *planStream) close() {
	_ = s.stream.CloseWrite()
	_, _ = io.Copy(io.Discard, s.stream)
}

// Sending ignores errors: a worker that has stopped reading says why in result.

func (s *planStream) start(params ...int64) (run uint64) {
	_ = s.out.Send(protocol.Parcel{Kind: protocol.Start, Run: s.next, Params: params}, nil)
	s.next++
	return s.next - 1
}

// send supplies the input "i".
func (s *planStream) send(run uint64, data []byte) {
	_ = s.out.Send(protocol.Parcel{Kind: protocol.Tensor, Run: run, Name: "i"}, data)
}

// result returns the next run's last output, or why it or the plan failed.
func (s *planStream) result() (output []byte, err error) {
	for {
		p, err := s.in.Next()
		switch {
		case err != nil:
			return nil, err
		case p.Error != nil:
			return nil, p.Error
		case p.Kind == protocol.Done:
			return output, nil
		}
		output = must(s.in.Bytes(p))
	}
}

func (s *planStream) failure() error {
	_, err := s.result()
	return err
}

// pick runs a graph whose one parameter is the length of its input "i".
func (s *planStream) pick(indices ...int32) ([]float32, error) {
	s.send(s.start(int64(len(indices))), graph.Ints(indices).Bytes)
	output, err := s.result()
	return graph.Data{Bytes: output}.Floats(), err
}

// works runs lookup.
func (s *planStream) works() error {
	got, err := s.pick(2, 0)
	if err == nil && !slices.Equal(got, []float32{20, 21, 0, 1}) {
		err = fmt.Errorf("looking up rows 2 and 0 gave %v", got)
	}
	return err
}
