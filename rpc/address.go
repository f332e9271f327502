package rpc

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// DefaultPort is the UDP port of an address that names none.
const DefaultPort = 7420

// ErrNeedsKey means that an address beyond loopback was given without a key.
var ErrNeedsKey = errors.New("is not on loopback, so it needs a cluster key: pair this machine (`coordinator invite` on another prints how), or pass the workers' key with --key-file")

// Resolve looks up a host or host:port. An empty host stands for all interfaces.
// Without a key it returns only loopback addresses, and fails if there are none.
func Resolve(ctx context.Context, address string, key Key) ([]netip.AddrPort, error) {
	host, portText, err := net.SplitHostPort(address)
	if err != nil {
		host, portText = strings.Trim(address, "[]"), strconv.Itoa(DefaultPort)
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return nil, fmt.Errorf("%q is not an address: write host or host:port", address)
	}
	ips := []netip.Addr{netip.IPv4Unspecified()}
	if host != "" {
		if ips, err = net.DefaultResolver.LookupNetIP(ctx, "ip", host); err != nil {
			return nil, err
		}
	}
	var found []netip.AddrPort
	for _, ip := range ips {
		if ip = ip.Unmap(); ip.IsLoopback() || !key.IsZero() {
			found = append(found, netip.AddrPortFrom(ip, uint16(port)))
		}
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("%s %w", address, ErrNeedsKey)
	}
	slices.SortFunc(found, netip.AddrPort.Compare) // IPv4 first
	return slices.Compact(found), nil
}
