package rpc

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"runtime"
	"syscall"

	"github.com/quic-go/quic-go"

	"github.com/weft/weft/internal/net/gro"
)

// Listener is a worker's one UDP port. It carries connections and, beside them,
// the packets of gossip.
type Listener struct {
	socket    *net.UDPConn
	transport *quic.Transport
	listener  *quic.Listener
	key       Key // never zero
}

// Listen opens a port. Port 0 picks a free one.
func Listen(ctx context.Context, address string, key Key) (*Listener, error) {
	local, err := Resolve(ctx, address, key)
	if err != nil {
		return nil, err
	}
	if key, err = key.orUserKey(); err != nil {
		return nil, err
	}
	tlsConfig, err := key.tlsConfig()
	if err != nil {
		return nil, err
	}
	socket, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(local[0]))
	if err != nil {
		return nil, fmt.Errorf("%w: choose another address with --listen", err)
	}
	l := &Listener{socket: socket, transport: &quic.Transport{Conn: gro.Wrap(socket)}, key: key}
	if l.listener, err = l.transport.Listen(tlsConfig, quicConfig()); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// Addr is the address that the port is bound to.
func (l *Listener) Addr() netip.AddrPort { return l.socket.LocalAddr().(*net.UDPAddr).AddrPort() }

// Derive is [Key.Derive] of the key that protects the port, which is [UserKey] if
// none was given.
func (l *Listener) Derive(purpose string) []byte { return l.key.Derive(purpose) }

// Buffers returns the bytes of socket buffer that the system granted, which may
// be far fewer than were asked for.
func (l *Listener) Buffers() (receive, send int, err error) {
	raw, err := l.socket.SyscallConn()
	if err != nil {
		return 0, 0, err
	}
	var receiveErr, sendErr error
	err = raw.Control(func(fd uintptr) {
		receive, receiveErr = bufferSize(syscall.GetsockoptInt, fd, syscall.SO_RCVBUF)
		send, sendErr = bufferSize(syscall.GetsockoptInt, fd, syscall.SO_SNDBUF)
	})
	return receive, send, errors.Join(err, receiveErr, sendErr)
}

// bufferSize is generic because Windows has its own type for a descriptor.
func bufferSize[FD ~int | ~uintptr](get func(FD, int, int) (int, error), fd uintptr, option int) (int, error) {
	size, err := get(FD(fd), syscall.SOL_SOCKET, option)
	if runtime.GOOS == "linux" {
		size /= 2 // it reports its bookkeeping too, as the same again
	}
	return size, err
}

// Accept waits for a connection whose other end has proved that it holds the key.
func (l *Listener) Accept(ctx context.Context) (*Conn, error) {
	conn, err := l.listener.Accept(ctx)
	if err != nil {
		return nil, err
	}
	return &Conn{quic: conn}, nil
}

// WritePacket sends a packet outside any connection, and so in the clear.
func (l *Listener) WritePacket(packet []byte, to netip.AddrPort) error {
	// A leading zero tells it from QUIC, which sets one of the first two bits.
	_, err := l.transport.WriteTo(append([]byte{0}, packet...), net.UDPAddrFromAddrPort(to))
	return err
}

// ReadPacket waits for what another port's WritePacket sent. Anyone may have
// sent it.
func (l *Listener) ReadPacket(ctx context.Context) ([]byte, net.Addr, error) {
	const maxPacket = 1500
	packet := make([]byte, maxPacket)
	n, from, err := l.transport.ReadNonQUICPacket(ctx, packet)
	if err != nil {
		return nil, nil, err
	}
	return packet[min(1, n):n], from, nil
}

// Close frees the port.
func (l *Listener) Close() error { return errors.Join(l.transport.Close(), l.socket.Close()) }
