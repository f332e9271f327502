package member

import (
	"bytes"
	"context"
	"encoding/binary"
	"maps"
	"net"
	"net/netip"
	"slices"

	"github.com/weft/weft/internal/net/link"
	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/rpc"
)

// OwnAddress chooses the address that a worker whose port is bound to bound goes by.
// For all interfaces, that is this machine's address on the way to the seeds,
// or else its first on any network.
func OwnAddress(ctx context.Context, bound netip.AddrPort, seeds []string, key rpc.Key) netip.AddrPort {
	ip := bound.Addr().Unmap()
	if ip.IsUnspecified() {
		if ip = towards(ctx, seeds, key); !ip.IsValid() {
			ip = firstOnNetwork()
		}
	}
	return netip.AddrPortFrom(ip, bound.Port())
}

func towards(ctx context.Context, seeds []string, key rpc.Key) netip.Addr {
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	for _, seed := range seeds {
		targets, _ := rpc.Resolve(ctx, seed, key) // Join reports a seed that is not found
		for _, target := range targets {
			// Connecting a UDP socket consults the routes and sends nothing.
			probe, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(target))
			if err != nil {
				continue
			}
			ip := probe.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap()
			_ = probe.Close()
			if !ip.IsLoopback() {
				return ip
			}
		}
	}
	return netip.Addr{}
}

func firstOnNetwork() netip.Addr {
	all := onNetworks()
	if i := slices.IndexFunc(all, netip.Addr.IsGlobalUnicast); i >= 0 {
		return all[i]
	}
	return netip.AddrFrom4([4]byte{127, 0, 0, 1})
}

// onNetworks lists this machine's addresses on the interfaces that are connected,
// IPv4 first. An interface's further IPv6 addresses are left out, since they take
// the same way.
func onNetworks() []netip.Addr {
	var v4, v6 []netip.Addr
	interfaces, _ := net.Interfaces() // with none, loopback is right
	for _, network := range interfaces {
		if network.Flags&net.FlagRunning == 0 {
			continue
		}
		addresses, _ := network.Addrs()
		before := len(v6)
		for _, address := range addresses {
			prefix, _ := netip.ParsePrefix(address.String())
			switch ip := prefix.Addr(); {
			// A cable between two machines often has only a link-local address.
			case ip.Is4() && (ip.IsGlobalUnicast() || ip.IsLinkLocalUnicast()):
				v4 = append(v4, ip)
			case ip.IsGlobalUnicast() && len(v6) == before:
				v6 = append(v6, ip)
			}
		}
	}
	return append(v4, v6...)
}

// ownAddresses lists where this member can be reached now, starting with the
// address that it goes by.
func (l *List) ownAddresses() []netip.AddrPort {
	own := []netip.AddrPort{l.cfg.Advertise}
	if !l.cfg.AllNetworks || !l.cfg.Listener.Addr().Addr().IsUnspecified() {
		return own
	}
	for _, ip := range onNetworks() {
		if ip != l.cfg.Advertise.Addr() && len(own) < link.MaxAddresses {
			own = append(own, netip.AddrPortFrom(ip, l.cfg.Advertise.Port()))
		}
	}
	return own
}

// readvertise tells the others if a network has come or gone.
func (l *List) readvertise() {
	if now := encodeAddresses(l.ownAddresses()); !bytes.Equal(now, *l.meta.Swap(&now)) {
		_ = l.list.UpdateNode(joinTimeout) // it goes on being gossiped after a timeout
	}
}

// encodeAddresses fits link.MaxAddresses in what memberlist carries for a member.
func encodeAddresses(addresses []netip.AddrPort) (meta []byte) {
	for _, address := range addresses {
		ip := address.Addr().As16()
		meta = binary.BigEndian.AppendUint16(append(meta, ip[:]...), address.Port())
	}
	return meta
}

// decodeAddresses returns nothing unless a member has several.
func decodeAddresses(meta []byte) (addresses []string) {
	const size = net.IPv6len + 2
	if len(meta) < 2*size || len(meta)%size != 0 {
		return nil
	}
	for one := range slices.Chunk(meta, size) {
		ip := netip.AddrFrom16([net.IPv6len]byte(one)).Unmap()
		addresses = append(addresses, netip.AddrPortFrom(ip, binary.BigEndian.Uint16(one[net.IPv6len:])).String())
	}
	return addresses
}

// Addresses returns those of the members that have several. A member that has
// vanished is still among them, since one of its other addresses may work.
func (l *List) Addresses() protocol.Addresses {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.addresses)
}

// isMember reports whether address is any of a living member's.
func (l *List) isMember(address string) bool {
	known := l.Addresses()
	return slices.ContainsFunc(l.Members(), func(name string) bool { return name == address || slices.Contains(known[name], address) })
}

// metadata gives memberlist this member's addresses, and nothing else.
type metadata List

func (m *metadata) NodeMeta(int) []byte           { return *m.meta.Load() }
func (*metadata) NotifyMsg([]byte)                {}
func (*metadata) GetBroadcasts(int, int) [][]byte { return nil }
func (*metadata) LocalState(bool) []byte          { return nil }
func (*metadata) MergeRemoteState([]byte, bool)   {}

// OwnHosts lists this machine's IPv4 addresses on networks or, if it has none, its IPv6 ones.
func OwnHosts() []netip.Addr {
	all := onNetworks()
	if slices.ContainsFunc(all, netip.Addr.Is4) {
		return slices.DeleteFunc(all, netip.Addr.Is6)
	}
	return all
}

// IsOwnHost reports whether ip is this machine's on some network.
func IsOwnHost(ip netip.Addr) bool {
	_, err := interfaceOf(ip)
	return err == nil && !ip.IsLoopback()
}
