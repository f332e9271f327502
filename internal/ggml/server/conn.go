package server

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"
)

// conn is the one connection of a server's life. Closing it ends the server.
type conn struct {
	*net.TCPConn
	server *process
}

// starting is a server that has been launched, and the way to its port.
type starting struct {
	server *process
	dial   func() (net.Conn, error)
	// done frees what dial needed. It may be nil.
	done func()
}

// onLoopback launches a server on a free port, which every user of the machine can reach.
func onLoopback(command func(port uint16) *exec.Cmd) (starting, error) {
	free, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return starting{}, err
	}
	address := netip.MustParseAddrPort(free.Addr().String())
	free.Close()
	server, err := launch(command(address.Port()))
	// Windows goes on trying a closed port for seconds, and meanwhile another could be first.
	const dialPatience = 50 * time.Millisecond
	return starting{server: server, dial: func() (net.Conn, error) { return net.DialTimeout("tcp", address.String(), dialPatience) }}, err
}

// connect starts a server for one device, as far from other users as the system allows.
func (o *Opener) connect(ctx context.Context) (*conn, error) {
	command := func(port uint16) *exec.Cmd {
		return o.Program.command("--host", "127.0.0.1", "--port", strconv.Itoa(int(port)), "--device", o.Hardware.served(), "--threads", strconv.Itoa(o.Threads))
	}
	ctx, cancel := context.WithTimeoutCause(ctx, startPatience, errSlowStart)
	defer cancel()
	s, err := inNamespace(ctx, command)
	if err != nil && ctx.Err() == nil {
		if !errors.Is(err, errors.ErrUnsupported) && !o.warned {
			o.warned = true
			o.Logger.Warn("ggml's rpc-server gets no private network here, so other users of this machine could reach it as it starts: see docs/reference/ggml-device.md",
				"device", o.name(), "reason", err)
		}
		s, err = onLoopback(command)
	}
	if err != nil {
		return nil, err
	}
	return s.await(ctx)
}

// await connects as soon as the server listens.
func (s starting) await(ctx context.Context) (*conn, error) {
	if s.done != nil {
		defer s.done()
	}
	var socket net.Conn
	poll := time.NewTicker(2 * time.Millisecond)
	defer poll.Stop()
	// Only the server's own word shows that no other program took its port.
	for socket == nil || !strings.Contains(s.server.stdout.String(), "Accepted client connection") {
		var err error
		select {
		case <-s.server.exited:
			err = s.server.ending()
		case <-ctx.Done():
			err = fmt.Errorf("the rpc-server: %w%s", context.Cause(ctx), s.server.lastWords())
		case <-poll.C:
			if socket == nil {
				socket, _ = s.dial() // it is refused until the server listens
			}
			continue
		}
		if s.server.stop(); socket != nil {
			socket.Close()
		}
		return nil, err
	}
	forbidCoreDump(s.server.cmd.Process.Pid)
	return &conn{socket.(*net.TCPConn), s.server}, nil
}

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.TCPConn.Read(p)
	return n, c.explain(err)
}

func (c *conn) Write(p []byte) (int, error) {
	n, err := c.TCPConn.Write(p)
	return n, c.explain(err)
}

// explain replaces the error of a broken connection with what became of the server.
func (c *conn) explain(err error) error {
	if err == nil || errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, net.ErrClosed) {
		return err
	}
	select {
	case <-c.server.exited:
	case <-time.After(100 * time.Millisecond):
		c.server.stop() // it would take any client next
	}
	return c.server.ending()
}

// Close kills the server first, so that it never takes another client.
func (c *conn) Close() error {
	c.server.stop()
	return c.TCPConn.Close()
}
