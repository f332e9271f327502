package main

import (
	"bytes"
	"context"
	"io"
	"net"
	"sync"
	"time"
)

// A relayer listens on an address and passes its traffic to a target and back, each
// way after a delay. It stands in for netem, which not every kernel has. It serves
// in tasks until ctx ends.
type relayer func(ctx context.Context, tasks *sync.WaitGroup, address, target string, delay time.Duration) error

// relay returns an address that leads to target, until the servers stop.
func (s *servers) relay(ctx context.Context, serve relayer, target string, delay time.Duration) (string, error) {
	address, err := freeAddress(ctx)
	if err != nil {
		return "", err
	}
	ctx, end := context.WithCancel(ctx)
	s.endRelays = append(s.endRelays, end)
	return address, serve(ctx, &s.relays, address, target, delay)
}

type parcel struct {
	data []byte
	due  time.Time
}

// delayLine returns a channel whose parcels go to write when they are due, until it is closed.
func delayLine(tasks *sync.WaitGroup, write func([]byte), done func()) chan<- parcel {
	line := make(chan parcel, 1024)
	tasks.Go(func() {
		defer done()
		for p := range line {
			sleepUntil(p.due)
			write(p.data)
		}
	})
	return line
}

const largestRead = 1 << 16

func pour(from io.Reader, line chan<- parcel, delay time.Duration) {
	defer close(line)
	for buffer := make([]byte, largestRead); ; {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		line <- parcel{bytes.Clone(buffer[:n]), time.Now().Add(delay)}
	}
}

// lineTo delays writes to conn, and closes it at the end. A write that fails is a lost packet.
func lineTo(ctx context.Context, tasks *sync.WaitGroup, conn net.Conn) chan<- parcel {
	context.AfterFunc(ctx, func() { conn.Close() })
	return delayLine(tasks, func(data []byte) { _, _ = conn.Write(data) }, func() { conn.Close() })
}

func relayStreams(ctx context.Context, tasks *sync.WaitGroup, address, target string, delay time.Duration) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { listener.Close() })
	tasks.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := new(net.Dialer).DialContext(ctx, "tcp", target)
			if err != nil {
				near.Close()
				continue
			}
			tasks.Go(func() { pour(near, lineTo(ctx, tasks, far), delay) })
			tasks.Go(func() { pour(far, lineTo(ctx, tasks, near), delay) })
		}
	})
	return nil
}

func relayPackets(ctx context.Context, tasks *sync.WaitGroup, address, target string, delay time.Duration) error {
	near, err := new(net.ListenConfig).ListenPacket(ctx, "udp", address)
	if err != nil {
		return err
	}
	_ = near.(*net.UDPConn).SetReadBuffer(8 << 20) // a smaller one only slows loading
	context.AfterFunc(ctx, func() { near.Close() })
	tasks.Go(func() {
		lines := map[string]chan<- parcel{} // by sender
		for buffer := make([]byte, largestRead); ; {
			n, sender, err := near.ReadFrom(buffer)
			if err != nil {
				break
			}
			if lines[sender.String()] == nil {
				far, err := new(net.Dialer).DialContext(ctx, "udp", target)
				if err != nil {
					continue
				}
				lines[sender.String()] = lineTo(ctx, tasks, far)
				back := delayLine(tasks, func(data []byte) { _, _ = near.WriteTo(data, sender) }, func() {})
				tasks.Go(func() { pour(far, back, delay) })
			}
			lines[sender.String()] <- parcel{bytes.Clone(buffer[:n]), time.Now().Add(delay)}
		}
		for _, line := range lines {
			close(line)
		}
	})
	return nil
}
