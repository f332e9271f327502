package backend_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft/weft/internal/ggml/backend"
	"github.com/weft/weft/internal/ggml/wire"
)

// server stands in for an rpc-server. It holds memory and computes nothing. Like
// the real one it has one client at a time, and ends at a tensor outside its buffer.
type server struct {
	version      *wire.Version
	address      netip.AddrPort
	dead, silent atomic.Bool
	overrun      atomic.Int64 // what it says that it uses after a result

	mu       sync.Mutex
	sizes    []uint64 // of the buffers, by handle less 1; each starts at address 0
	buffers  [][]byte // as much of each as has been touched
	sent     int      // bytes that were read back
	graph    *wire.Graph
	commands map[wire.Command]int
}

func newServer(t *testing.T, v *wire.Version) *server {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	s := &server{version: v, address: netip.MustParseAddrPort(listener.Addr().String()), commands: map[wire.Command]int{}}
	var serving sync.WaitGroup
	serving.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			if err := s.serve(conn); errors.Is(err, errAbort) {
				t.Error(err)
			}
			conn.Close()
		}
	})
	t.Cleanup(func() { listener.Close(); serving.Wait() })
	return s
}

func (s *server) open(t *testing.T, patience time.Duration) *backend.Device {
	t.Helper()
	d, err := backend.Dial(s.address, patience)
	must(t, err)
	t.Cleanup(func() { must(t, d.Close()) })
	return d
}

var errAbort = errors.New("a real server would abort")

func (s *server) serve(conn net.Conn) error {
	c, err := wire.Accept(conn, s.version)
	for err == nil {
		var command wire.Command
		if command, err = c.Next(); err != nil || s.dead.Load() {
			break
		}
		if s.silent.Load() {
			_, err = io.Copy(io.Discard, conn)
			break
		}
		err = s.answer(c, command)
	}
	return err
}

func (s *server) answer(c *wire.ServerConn, command wire.Command) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.commands[command]++
	switch command {
	case wire.CmdAlloc:
		r, _ := wire.Receive[wire.Alloc](c)
		s.sizes, s.buffers = append(s.sizes, r.Size), append(s.buffers, nil)
		return wire.Reply(c, wire.Allocated{Buffer: uint64(len(s.buffers)), Size: r.Size})
	case wire.CmdSet:
		r, _ := wire.Receive[wire.Set](c)
		data, err := c.Bytes(c.Left())
		copy(s.memory(r.Tensor), data)
		return err
	case wire.CmdGet:
		r, _ := wire.Receive[wire.Get](c)
		s.sent += int(r.Size)
		return wire.Reply(c, s.memory(r.Tensor))
	case wire.CmdAllocSize:
		r, _ := wire.Receive[wire.AllocSize](c)
		span, _ := r.Tensor.Span()
		return wire.Reply(c, span+s.overrun.Load())
	}
	body, err := c.Bytes(c.Left())
	switch command {
	case wire.CmdCompute:
		return s.check(body)
	case wire.CmdRecompute:
		return err
	case wire.CmdMemory:
		return wire.Reply(c, wire.Memory{Free: 1 << 36, Total: 1 << 36})
	case wire.CmdAlignment, wire.CmdMaxSize, wire.CmdBase:
		return wire.Reply(c, map[wire.Command]uint64{wire.CmdAlignment: 256, wire.CmdMaxSize: 1 << 24}[command])
	case wire.CmdDeviceCount:
		return wire.Reply(c, uint32(1))
	}
	return wire.Reply(c, struct{}{})
}

func (s *server) check(body []byte) (err error) {
	if s.graph, err = wire.DecodeGraph(body); err != nil {
		return errors.Join(errAbort, err)
	}
	for _, t := range s.graph.Tensors {
		if span, err := t.Span(); err != nil || t.Address+uint64(span) > s.sizes[t.Buffer-1] {
			return fmt.Errorf("%w: a %s leaves its buffer", errAbort, s.version.Function(&t))
		}
	}
	return nil
}

func (s *server) memory(t wire.Tensor) []byte {
	span, _ := t.Span()
	buffer := &s.buffers[t.Buffer-1]
	*buffer = append(*buffer, make([]byte, max(int(t.Address)+int(span)-len(*buffer), 0))...)
	return (*buffer)[t.Address:][:span]
}

func (s *server) count(command wire.Command) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.commands[command]
}

// last is the latest node with a function and then its operands, or nil.
func (s *server) last(function wire.Op) (found []wire.Tensor) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range slices.Backward(s.graph.Tensors) {
		if s.version.Function(&t) == function {
			found = append(found, t)
			for _, id := range slices.DeleteFunc(t.Sources[:], func(id uint64) bool { return id == 0 }) {
				found = append(found, s.graph.Tensors[id-1])
			}
			break
		}
	}
	return found
}

func (s *server) bytesOf(t wire.Tensor) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.memory(t))
}

func (s *server) bytesSent() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sent
}
