package gro

import (
	"encoding/binary"
	"net"

	"golang.org/x/net/ipv4"
	"golang.org/x/sys/unix"
)

const (
	runsPerRead  = 4
	maxRunBytes  = 64 << 10
	controlBytes = 128
)

// conn is read by quic-go through ReadBatch alone, from one goroutine.
type conn struct {
	*net.UDPConn
	batches *ipv4.PacketConn
	runs    []ipv4.Message // each is packets from one sender, end to end
	unread  []ipv4.Message
	offset  int // of the next packet in unread[0]
	size    int // of the packets in unread[0]
}

// Wrap returns socket for use by a quic.Transport, and by no other reader. A
// kernel that lacks the offload delivers runs of one packet.
func Wrap(socket *net.UDPConn) net.PacketConn {
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_UDP, unix.UDP_GRO, 1) })
	}
	c := &conn{UDPConn: socket, batches: ipv4.NewPacketConn(socket), runs: make([]ipv4.Message, runsPerRead)}
	for i := range c.runs {
		c.runs[i] = ipv4.Message{Buffers: [][]byte{make([]byte, maxRunBytes)}, OOB: make([]byte, controlBytes)}
	}
	return c
}

// ReadBatch fills some of packets, and waits only if there is none to give.
func (c *conn) ReadBatch(packets []ipv4.Message, flags int) (n int, err error) {
	if len(c.unread) == 0 {
		got, err := c.batches.ReadBatch(c.runs, flags)
		if err != nil {
			return 0, err
		}
		c.unread = c.runs[:got]
	}
	for ; n < len(packets) && len(c.unread) > 0; n++ {
		run, packet := &c.unread[0], &packets[n]
		if c.offset == 0 {
			c.size = packetSize(run)
		}
		end := min(c.offset+c.size, run.N)
		packet.N = copy(packet.Buffers[0], run.Buffers[0][c.offset:end])
		packet.NN = copy(packet.OOB, run.OOB[:run.NN])
		packet.Addr = run.Addr
		if c.offset = end; end == run.N {
			c.unread, c.offset = c.unread[1:], 0
		}
	}
	return n, nil
}

// packetSize is the size of each packet in a run, but for the last, which may be shorter.
func packetSize(run *ipv4.Message) int {
	for control := run.OOB[:run.NN]; len(control) > 0; {
		header, body, rest, err := unix.ParseOneSocketControlMessage(control)
		if err != nil {
			break
		}
		if header.Level == unix.IPPROTO_UDP && header.Type == unix.UDP_GRO && len(body) >= 4 {
			return max(int(binary.NativeEndian.Uint32(body)), 1)
		}
		control = rest
	}
	return run.N
}
