// Package backend offers a stock ggml rpc-server as a device. docs/reference/ggml-device.md
// is its manual.
//
// The server trusts its client, and aborts on a request that it cannot serve, so
// every index and address is checked here before it is sent.
package backend

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/internal/ggml/wire"
)

const (
	// DefaultPatience is a worker's, for [Open].
	DefaultPatience  = 30 * time.Second
	greetingPatience = 10 * time.Second
	// compilingShare makes the patience for a new graph ten times the usual.
	compilingShare = 9
	// serverDevice is the one of the server's devices that is used, and blasDevice that of [Options.BLAS].
	serverDevice, blasDevice = 0, 1
	// A server that claims more than these is broken.
	mostAlignment, mostMemory = 1 << 16, 1 << 48
)

// Device is the first device of one server.
type Device struct {
	name, description string
	support           *Support
	conn              *patientConn
	version           *wire.Version
	memory            wire.Memory // when it was opened
	blas              bool
	// The server requires one alignment, and tensors get another that may be greater.
	required, alignment int64
	held                atomic.Int64
	effort              atomic.Int64 // see firstEffort

	mu     sync.Mutex // guards the conversation, and what each buffer notes of itself
	client *wire.Client
	ended  error      // why the server is of no more use
	last   wire.Graph // what the server would repeat
}

// ParseAddress reads a server's HOST:PORT, and refuses any but this machine's.
func ParseAddress(text string) (netip.AddrPort, error) {
	numeric := text
	if port, named := strings.CutPrefix(text, "localhost:"); named {
		numeric = "127.0.0.1:" + port
	}
	address, err := netip.ParseAddrPort(numeric)
	if err != nil || !address.Addr().IsLoopback() || address.Port() == 0 {
		return netip.AddrPort{}, fmt.Errorf("%.60q is not a loopback address and a port, such as 127.0.0.1:50053: "+
			"ggml's RPC protocol has no authentication, so run a worker on the rpc-server's own machine", text)
	}
	return address, nil
}

// Options describe a server's device, which the protocol cannot.
type Options struct {
	Name, Description string
	// Patience is how long the server may be silent before it counts as lost.
	Patience time.Duration
	// Support is what [Probe] found. Without it, the server is given only what common back ends have.
	Support *Support
	// BLAS says that the server's first device is its CPU and its second is BLAS, which
	// shares that memory and computes nothing but products.
	BLAS bool
}

// Dial opens the server at an address from [ParseAddress], which someone else has started.
func Dial(address netip.AddrPort, patience time.Duration) (*Device, error) {
	conn, err := net.DialTimeout("tcp", address.String(), greetingPatience)
	if err != nil {
		return nil, fmt.Errorf("no ggml rpc-server is at %s: start it before the worker: %w", address, err)
	}
	return Open(conn, Options{Name: "ggml:" + address.String(), Description: "ggml rpc-server", Patience: patience})
}

// Open takes over a new connection to a server, and closes it after an error.
func Open(conn net.Conn, o Options) (*Device, error) {
	d := &Device{name: o.Name, description: o.Description, support: o.Support, blas: o.BLAS, conn: &patientConn{Conn: conn, patience: min(o.Patience, greetingPatience)}}
	if d.effort.Store(firstEffort); d.support == nil {
		d.support = assumedSupport()
	}
	if err := d.greet(); err != nil {
		var timeout net.Error
		if errors.As(err, &timeout) && timeout.Timeout() {
			err = errors.New("the server does not answer: it serves one client at a time, so stop any other")
		}
		return nil, errors.Join(fmt.Errorf("%s: %w", d.name, err), conn.Close())
	}
	d.conn.patience, d.conn.compiling = o.Patience, compilingShare*o.Patience
	return d, nil
}

func (d *Device) greet() (err error) {
	if d.client, err = wire.Greet(d.conn); err != nil {
		return err
	}
	d.version = d.client.Version
	if d.memory, err = d.client.Memory(serverDevice); err != nil {
		return err
	}
	alignment, err := d.client.Alignment(serverDevice)
	if err == nil && (alignment > mostAlignment || max(d.memory.Free, d.memory.Total) > mostMemory) {
		err = fmt.Errorf("the server claims an alignment of %d and %d bytes of memory", alignment, d.memory.Total)
	}
	d.required, d.alignment = max(int64(alignment), 1), max(int64(alignment), 2*devices.Alignment)
	return err
}

func (d *Device) aligned(size int64) int64 { return roundUp(size, d.alignment) }

func (d *Device) isAligned(p place) bool { return p.address%uint64(d.required) == 0 }

// Info asks the server nothing, since that may be in the middle of a long graph.
func (d *Device) Info() devices.Info {
	return devices.Info{
		Name: d.name, Kind: "ggml", Description: d.description, Tier: "rpc-" + d.version.String(),
		Memory: int64(d.memory.Total), FreeMemory: max(int64(d.memory.Free)-d.held.Load(), 0),
		Ops: maps.Clone(d.support.Ops), Features: features(),
	}
}

// Close hangs up, at which the server frees all that it holds.
func (d *Device) Close() error {
	err := d.conn.Close() // first, to end any wait for a reply
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ended != nil {
		return nil
	}
	d.ended = fmt.Errorf("%s is closed: %w", d.name, devices.ErrFreed)
	return err
}

// talk has a turn with the server, about buffers that must not have been freed.
// Any failure of the conversation loses the device.
func (d *Device) talk(about []*buffer, converse func(*wire.Client) error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ended != nil {
		return d.ended
	}
	for _, b := range about {
		if b.freed {
			return fmt.Errorf("a buffer of %s: %w", d.name, devices.ErrFreed)
		}
	}
	if err := converse(d.client); err != nil {
		d.ended = fmt.Errorf("%s: %w: the rpc-server's output may say why: %w", d.name, devices.ErrLost, err)
		_ = d.conn.Close() // frees the server for the next opening
	}
	return d.ended
}

// patientConn fails a read or a write that takes too long.
type patientConn struct {
	net.Conn
	patience time.Duration
	// compiling is added from when a new graph is sent until the server answers, since
	// a GPU's back end compiles each kernel at its first use.
	compiling, extra time.Duration
}

func (c *patientConn) Read(p []byte) (int, error) {
	_ = c.SetReadDeadline(time.Now().Add(c.patience + c.extra)) // Read reports a closed connection
	c.extra = 0
	return c.Conn.Read(p)
}

func (c *patientConn) Write(p []byte) (int, error) {
	_ = c.SetWriteDeadline(time.Now().Add(c.patience + c.extra))
	return c.Conn.Write(p)
}
