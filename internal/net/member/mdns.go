package member

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/mdns"
	"github.com/miekg/dns"
	"golang.org/x/net/ipv4"

	"github.com/weft/weft/rpc"
)

// A worker asks for its cluster with an mDNS question whose name holds its own
// address, and members that hear it contact that address. They do not answer by
// mDNS: hashicorp/mdns answers by unicast, which the asker's firewall would drop.
// A coordinator sends a roll call, on which every worker asks, and listens for those questions.

const (
	mdnsPort         = 5353
	firstAskInterval = time.Second
	lastAskInterval  = 8 * time.Second
	rollCallInterval = time.Second / 2
	signatureBytes   = 8
	maxWaitingAskers = 64
)

// Discover takes in workers that ask for this cluster on the local network and,
// if this one has no seeds, asks for it too, until ctx ends. Without a key, or
// on loopback, it returns at once.
func (l *List) Discover(ctx context.Context) error {
	bound, own := l.cfg.Listener.Addr().Addr(), l.cfg.Advertise.Addr()
	if l.cfg.Key.IsZero() || bound.IsLoopback() || own.IsLoopback() {
		return nil
	}
	if !bound.IsUnspecified() {
		own = bound.Unmap()
	}
	zone := newZone(l.cfg.Key)
	var networks sync.WaitGroup
	defer networks.Wait()
	first, err := l.discoverOn(ctx, &networks, zone, l.cfg.Advertise, own)
	if err != nil {
		return err
	}
	questions := []func() error{first}
	for _, address := range l.ownAddresses()[1:] {
		if !address.Addr().Is4() {
			continue
		}
		if question, err := l.discoverOn(ctx, &networks, zone, address, address.Addr()); err != nil {
			l.cfg.Logger.Debug("mDNS does not work on one network", "address", address, "reason", err)
		} else {
			questions = append(questions, question)
		}
	}
	networks.Go(func() { answerRollCalls(ctx, zone.rollCalls, questions) })
	l.welcome(ctx, zone.askers)
	return nil
}

// discoverOn listens on the network of own and, with no seeds, asks there to be
// contacted at address, until ctx ends. It returns a function that asks once.
func (l *List) discoverOn(ctx context.Context, tasks *sync.WaitGroup, zone *zone, address netip.AddrPort, own netip.Addr) (func() error, error) {
	network, err := interfaceOf(own)
	if err != nil {
		return nil, err
	}
	if address != l.cfg.Advertise && network.Flags&net.FlagMulticast == 0 {
		return nil, errors.New("it has no multicast")
	}
	server, err := mdns.NewServer(&mdns.Config{Zone: zone, Iface: network, Logger: slog.NewLogLogger(l.cfg.Logger.Handler(), slog.LevelDebug)})
	if err != nil {
		return nil, err
	}
	question := func() error { return ask(zone.question(address), own, network) }
	tasks.Go(func() {
		if len(l.cfg.Seeds) == 0 {
			l.cfg.Logger.Info("looking for the cluster by mDNS", "interface", network.Name)
			l.keepAsking(ctx, question)
		}
		<-ctx.Done()
		_ = server.Shutdown() // it only closes sockets
	})
	return question, nil
}

// answerRollCalls asks once for any number of roll calls in an interval, since
// anyone can repeat one.
func answerRollCalls(ctx context.Context, calls <-chan struct{}, questions []func() error) {
	for {
		select {
		case <-calls:
		case <-ctx.Done():
			return
		}
		for _, question := range questions {
			_ = question() // the coordinator calls again
		}
		select {
		case <-time.After(rollCallInterval):
		case <-ctx.Done():
		}
	}
}

func interfaceOf(ip netip.Addr) (*net.Interface, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	for _, network := range interfaces {
		addresses, _ := network.Addrs() // one that cannot be read is not the one
		for _, address := range addresses {
			if prefix, err := netip.ParsePrefix(address.String()); err == nil && prefix.Addr() == ip.WithZone("") {
				return &network, nil
			}
		}
	}
	return nil, fmt.Errorf("no interface of this machine has the address %s", ip)
}

// keepAsking goes on after others are found, since two groups may have formed apart.
func (l *List) keepAsking(ctx context.Context, question func() error) {
	var warn sync.Once
	for interval := firstAskInterval; ; interval = min(2*interval, lastAskInterval) {
		if err := question(); err != nil {
			warn.Do(func() { l.cfg.Logger.Warn("cannot send mDNS; will keep trying", "error", err) })
		}
		select {
		case <-time.After(interval):
		case <-ctx.Done():
			return
		}
	}
}

// ask does without mdns.Query, which fails on a machine with no default route,
// as when a cable joins two.
func ask(name string, from netip.Addr, network *net.Interface) error {
	packet, err := (&dns.Msg{Question: []dns.Question{{Name: name, Qtype: dns.TypePTR, Qclass: dns.ClassINET}}}).Pack()
	if err != nil {
		return err
	}
	socket, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(from, 0)))
	if err != nil {
		return err
	}
	defer socket.Close()
	group := netip.MustParseAddr("ff02::fb").WithZone(network.Name)
	if from.Is4() {
		group = netip.MustParseAddr("224.0.0.251")
		if err := ipv4.NewPacketConn(socket).SetMulticastInterface(network); err != nil {
			return err
		}
	}
	_, err = socket.WriteToUDPAddrPort(packet, netip.AddrPortFrom(group, mdnsPort))
	return err
}

// welcome contacts askers until ctx ends.
func (l *List) welcome(ctx context.Context, askers <-chan netip.AddrPort) {
	warned := map[netip.AddrPort]bool{}
	for {
		select {
		case asker := <-askers:
			err := l.Contact(ctx, asker.String())
			if err != nil && !warned[asker] && !errors.Is(err, context.Canceled) {
				warned[asker] = true
				l.cfg.Logger.Warn("heard a worker by mDNS but cannot join it", "address", asker.String(), "error", err)
			}
		case <-ctx.Done():
			return
		}
	}
}

// zone makes and recognises one cluster's questions, which are named
// ADDRESS+SIGNATURE._sub._weft-CLUSTER._udp.local., all in hex.
type zone struct {
	suffix    string
	secret    []byte
	askers    chan netip.AddrPort
	rollCalls chan struct{}
}

func newZone(key rpc.Key) *zone {
	const clusterBytes = 5 // a service's name has at most 15 characters
	return &zone{
		suffix:    fmt.Sprintf("._sub._weft-%x._udp.local.", key.Derive("mdns name")[:clusterBytes]),
		secret:    key.Derive("mdns signature"),
		askers:    make(chan netip.AddrPort, maxWaitingAskers),
		rollCalls: make(chan struct{}, 1),
	}
}

// sign keeps a stranger who has seen the cluster's name from having its workers
// dial addresses of their choice.
func (z *zone) sign(address []byte) []byte {
	mac := hmac.New(sha256.New, z.secret)
	mac.Write(address)
	return mac.Sum(nil)[:signatureBytes]
}

func (z *zone) question(asker netip.AddrPort) string {
	address, _ := asker.MarshalBinary() // never fails
	return hex.EncodeToString(slices.Concat(address, z.sign(address))) + z.suffix
}

// rollCall is not in hex, so it names no asker.
func (z *zone) rollCall() string { return "who" + z.suffix }

func (z *zone) asker(question string) (asker netip.AddrPort, ok bool) {
	label, ours := strings.CutSuffix(strings.ToLower(question), z.suffix)
	signed, err := hex.DecodeString(label)
	if !ours || err != nil || len(signed) < signatureBytes {
		return asker, false
	}
	address, signature := signed[:len(signed)-signatureBytes], signed[len(signed)-signatureBytes:]
	ok = hmac.Equal(signature, z.sign(address)) && asker.UnmarshalBinary(address) == nil
	return asker, ok
}

// Records hears every question on the network, and answers none.
func (z *zone) Records(q dns.Question) []dns.RR {
	if asker, ok := z.asker(q.Name); ok {
		select {
		case z.askers <- asker:
		default: // it will ask again
		}
	} else if strings.EqualFold(q.Name, z.rollCall()) {
		select {
		case z.rollCalls <- struct{}{}:
		default: // one answer serves all
		}
	}
	return nil
}
