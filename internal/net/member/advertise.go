package member

import (
	"context"
	"net"
	"net/netip"

	"github.com/weft/weft/rpc"
)

// OwnAddress chooses the address at which others reach a port bound to bound.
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
	best := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	interfaces, _ := net.Interfaces() // with none, loopback is right
	for _, link := range interfaces {
		addresses, _ := link.Addrs()
		for _, address := range addresses {
			prefix, err := netip.ParsePrefix(address.String())
			ip := prefix.Addr()
			if err == nil && link.Flags&net.FlagRunning != 0 && ip.IsGlobalUnicast() && (best.IsLoopback() || ip.Is4() && !best.Is4()) {
				best = ip
			}
		}
	}
	return best
}
