package gro

import (
	"bytes"
	"net"
	"slices"
	"testing"
	"time"

	"golang.org/x/net/ipv4"
	"golang.org/x/sys/unix"
)

func listen(t *testing.T) *net.UDPConn {
	t.Helper()
	socket, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { socket.Close() })
	return socket
}

type datagram struct {
	from string
	data []byte
}

// send writes packets in one call, as a run. All but the last have one size.
func send(t *testing.T, from, to *net.UDPConn, packets ...[]byte) (sent []datagram) {
	t.Helper()
	raw, err := from.SyscallConn()
	if err != nil {
		t.Fatal(err)
	}
	_ = raw.Control(func(fd uintptr) {
		err = unix.SetsockoptInt(int(fd), unix.IPPROTO_UDP, unix.UDP_SEGMENT, len(packets[0]))
	})
	if err != nil {
		t.Skip("this kernel cannot send a run of packets: ", err)
	}
	if _, err := from.WriteTo(slices.Concat(packets...), to.LocalAddr()); err != nil {
		t.Fatal(err)
	}
	for _, p := range packets {
		sent = append(sent, datagram{from.LocalAddr().String(), p})
	}
	return sent
}

func TestRunsComeOutAsThePacketsThatWereSent(t *testing.T) {
	const room = 1452
	socket, a, b := listen(t), listen(t), listen(t)
	c := Wrap(socket).(*conn)
	var long [][]byte
	for i := range 20 {
		long = append(long, bytes.Repeat([]byte{byte(i)}, 1200))
	}
	want := slices.Concat(
		send(t, a, socket, append(long, []byte("shorter"))...),
		send(t, b, socket, []byte("alone")),
		send(t, a, socket, []byte{}),
		send(t, b, socket, bytes.Repeat([]byte{1}, 3000), []byte("after one too long")),
		send(t, a, socket, []byte("ab"), []byte("cd")),
	)
	packets := make([]ipv4.Message, 8)
	for i := range packets {
		packets[i] = ipv4.Message{Buffers: [][]byte{make([]byte, room)}, OOB: make([]byte, controlBytes)}
	}
	_ = c.SetReadDeadline(time.Now().Add(10 * time.Second))
	for len(want) > 0 {
		n, err := c.ReadBatch(packets, 0)
		if err != nil || n == 0 || n > len(want) {
			t.Fatalf("read %d packets (%v) with %d to come", n, err, len(want))
		}
		for i, p := range packets[:n] {
			data := want[i].data[:min(len(want[i].data), room)]
			if got := p.Buffers[0][:p.N]; !bytes.Equal(got, data) || p.Addr.String() != want[i].from {
				t.Fatalf("got %d bytes from %s, want %d from %s", len(got), p.Addr, len(data), want[i].from)
			}
		}
		want = want[n:]
	}
}
