package rpc

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/weft/weft/internal/net/gro"
)

const (
	// idleTimeout only clears away dead connections; heartbeats find losses.
	idleTimeout = 20 * time.Second
	maxStreams  = 256
	// firstPacketSize fits a 1280-byte MTU, as on a VPN. Discovery raises it.
	firstPacketSize = 1200
)

// quic-go would log this to standard error, between an answer's words.
var muteBufferWarning = sync.OnceFunc(func() { _ = os.Setenv("QUIC_GO_DISABLE_RECEIVE_BUFFER_WARNING", "true") })

func quicConfig() *quic.Config {
	muteBufferWarning()
	return &quic.Config{
		MaxIdleTimeout:                 idleTimeout,
		KeepAlivePeriod:                idleTimeout / 4,
		InitialStreamReceiveWindow:     2 << 20,
		MaxStreamReceiveWindow:         6 << 20,
		InitialConnectionReceiveWindow: 4 << 20,
		MaxConnectionReceiveWindow:     8 << 20,
		MaxIncomingStreams:             maxStreams,
		MaxIncomingUniStreams:          -1,
		InitialPacketSize:              firstPacketSize,
	}
}

// Conn is a connection to another holder of the key.
type Conn struct {
	quic    *quic.Conn
	release func() // frees the socket of a dialled connection
}

// ErrNoAnswer means that nothing answered at an address in time.
var ErrNoAnswer = errors.New("no answer: check that a worker listens there, and that no firewall blocks its UDP port")

// Dial connects to whichever of an address's hosts answers first.
func Dial(ctx context.Context, address string, key Key) (*Conn, error) {
	targets, err := Resolve(ctx, address, key)
	if err != nil {
		return nil, err
	}
	if key, err = key.orUserKey(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	conns, errs := make([]*Conn, len(targets)), make([]error, len(targets))
	var dials sync.WaitGroup
	for i, target := range targets {
		dials.Go(func() {
			if conns[i], errs[i] = dial(ctx, target, key); errs[i] == nil {
				cancel()
			}
		})
	}
	dials.Wait()
	var winner *Conn
	for _, conn := range conns {
		if winner == nil {
			winner = conn
		} else if conn != nil {
			conn.Close()
		}
	}
	if winner != nil {
		return winner, nil
	}
	return nil, dialFailure(errs)
}

func dialFailure(errs []error) error {
	if errors.Is(errors.Join(errs...), ErrWrongKey) {
		return ErrWrongKey
	}
	if timeout, ok := errors.AsType[net.Error](errs[0]); ok && timeout.Timeout() {
		return ErrNoAnswer
	}
	return errs[0]
}

// dial uses a socket of its own, so that connections are read in parallel.
func dial(ctx context.Context, target netip.AddrPort, key Key) (*Conn, error) {
	tlsConfig, err := key.tlsConfig()
	if err != nil {
		return nil, err
	}
	network, local := "udp6", new(net.UDPAddr)
	if target.Addr().Is4() {
		network = "udp4"
	}
	if target.Addr().IsLoopback() {
		local.IP = target.Addr().AsSlice()
	}
	socket, err := net.ListenUDP(network, local)
	if err != nil {
		return nil, err
	}
	transport := &quic.Transport{Conn: gro.Wrap(socket)}
	release := sync.OnceFunc(func() { _, _ = transport.Close(), socket.Close() })
	conn, err := transport.Dial(ctx, net.UDPAddrFromAddrPort(target), tlsConfig, quicConfig())
	if err != nil {
		release()
		return nil, err
	}
	return &Conn{quic: conn, release: release}, nil
}

// Open starts a stream. The other end sees it with the first write.
func (c *Conn) Open(ctx context.Context) (*Stream, error) {
	s, err := c.quic.OpenStreamSync(ctx)
	if err != nil {
		return nil, fmt.Errorf("opening a stream: %w", err)
	}
	return newStream(c, s), nil
}

// Accept waits for a stream that the other end opens.
func (c *Conn) Accept(ctx context.Context) (*Stream, error) {
	s, err := c.quic.AcceptStream(ctx)
	if err != nil {
		return nil, err
	}
	return newStream(c, s), nil
}

// RemoteAddr is the address of the other end.
func (c *Conn) RemoteAddr() net.Addr { return c.quic.RemoteAddr() }

// RoundTrip is the shortest time that a packet has taken there and back.
func (c *Conn) RoundTrip() time.Duration { return c.quic.ConnectionStats().MinRTT }

// Close ends the connection and its streams at once.
func (c *Conn) Close() { c.CloseBecause("") }

// CloseBecause is Close with a reason, which the other end's errors then carry.
func (c *Conn) CloseBecause(reason string) {
	_ = c.quic.CloseWithError(0, reason) // always nil
	if c.release != nil {
		c.release()
	}
}
