package member

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"

	"github.com/weft/weft/internal/net/link"
	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/rpc"
)

// transport carries memberlist over the worker's one port: its packets beside
// QUIC's, and its streams inside QUIC. Packets go to the address that a member goes
// by. If they fail, memberlist probes by a stream, which tries all its addresses.
type transport struct {
	cfg     Config
	known   func() protocol.Addresses
	packets chan *memberlist.Packet
	streams chan net.Conn
	ctx     context.Context
	stop    context.CancelFunc
	tasks   sync.WaitGroup
}

func newTransport(cfg Config, known func() protocol.Addresses) *transport {
	t := &transport{cfg: cfg, known: known, packets: make(chan *memberlist.Packet), streams: make(chan net.Conn)}
	t.ctx, t.stop = context.WithCancel(context.Background())
	t.tasks.Go(t.readPackets)
	return t
}

func (t *transport) readPackets() {
	for {
		data, from, err := t.cfg.Listener.ReadPacket(t.ctx)
		if err != nil {
			return
		}
		if len(data) == 0 {
			continue
		}
		select {
		case t.packets <- &memberlist.Packet{Buf: data, From: from, Timestamp: time.Now()}:
		case <-t.ctx.Done():
			return
		}
	}
}

func (t *transport) FinalAdvertiseAddr(string, int) (net.IP, int, error) {
	return t.cfg.Advertise.Addr().AsSlice(), int(t.cfg.Advertise.Port()), nil
}

func (t *transport) WriteTo(packet []byte, address string) (time.Time, error) {
	to, err := netip.ParseAddrPort(address)
	if err == nil {
		err = t.cfg.Listener.WritePacket(packet, to)
	}
	return time.Now(), err
}

func (t *transport) PacketCh() <-chan *memberlist.Packet { return t.packets }
func (t *transport) StreamCh() <-chan net.Conn           { return t.streams }

func (t *transport) DialTimeout(address string, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(t.ctx, timeout)
	defer cancel()
	return t.dial(ctx, address)
}

// dial opens a connection for one stream. The exchange on it is always ended by
// an answer, so closing the connection loses nothing.
func (t *transport) dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := link.To(address, t.known()).Any(ctx, t.cfg.Key)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, conn.Close)()
	s, _, err := protocol.Open(context.WithoutCancel(ctx), conn, protocol.Request{Gossip: &struct{}{}})
	if err == nil {
		_, err = protocol.Await(s)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return notifyingStream{s, conn.Close}, nil
}

func (t *transport) serve(ctx context.Context, s *rpc.Stream) {
	ctx, done := context.WithCancel(ctx)
	defer done()
	defer context.AfterFunc(t.ctx, done)()
	select {
	case t.streams <- notifyingStream{s, done}:
		<-ctx.Done()
	case <-ctx.Done():
	}
}

func (t *transport) Shutdown() error {
	t.stop()
	t.tasks.Wait()
	return nil
}

// notifyingStream leaves closing to the stream's owner.
type notifyingStream struct {
	*rpc.Stream
	closed func()
}

func (s notifyingStream) Close() error {
	s.closed()
	return nil
}
