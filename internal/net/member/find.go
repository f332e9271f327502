package member

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"sync"

	"github.com/hashicorp/mdns"

	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/rpc"
)

// Search says where a program that is no member looks for a cluster.
type Search struct {
	Key       rpc.Key
	Addresses []string
	MDNS      bool
	// Skip, if set, passes over workers that are heard by mDNS.
	Skip func(address string) bool
}

// Found is a worker that has answered.
type Found struct {
	Address string
	// Members are the addresses that its cluster's workers go by, and Name is its own.
	Members []string
	Name    string
}

// Find returns the first worker to answer before ctx ends. Its error is
// [rpc.ErrNoAnswer], unless a worker refused.
func (s Search) Find(ctx context.Context) (Found, error) {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	type answer struct {
		Found
		err error
	}
	answers, tried, pending := make(chan answer), map[string]bool{}, 0
	try := func(address string) {
		if tried[address] {
			return
		}
		tried[address] = true
		pending++
		tasks.Go(func() {
			found, err := inspect(ctx, address, s.Key)
			select {
			case answers <- answer{found, err}:
			case <-ctx.Done():
			}
		})
	}
	for _, address := range s.Addresses {
		try(address)
	}
	var heard <-chan netip.AddrPort
	if s.MDNS {
		heard = callRoll(ctx, &tasks, newZone(s.Key))
	}
	failure := rpc.ErrNoAnswer
	for (pending > 0 || s.MDNS) && ctx.Err() == nil {
		select {
		case address := <-heard:
			if s.Skip == nil || !s.Skip(address.String()) {
				try(address.String())
			}
		case a := <-answers:
			if pending--; a.err == nil {
				return a.Found, nil
			} else if errors.Is(a.err, rpc.ErrWrongKey) || errors.Is(a.err, protocol.ErrVersion) {
				failure = fmt.Errorf("the worker at %s: %w", a.Address, a.err)
			}
		case <-ctx.Done():
		}
	}
	return Found{}, failure
}

func inspect(ctx context.Context, address string, key rpc.Key) (Found, error) {
	found := Found{Address: address}
	conn, err := rpc.Dial(ctx, address, key)
	if err != nil {
		return found, err
	}
	defer conn.Close()
	r, err := protocol.Call(ctx, conn, protocol.Request{Inspect: &struct{}{}})
	if err == nil && r.Status != nil && r.Welcome != nil {
		found.Members, found.Name = r.Status.Members, r.Welcome.Address
	}
	return found, err
}

// callRoll asks on every network for workers to make themselves known, until ctx
// ends. A network on which that fails only leaves the saved addresses to go by.
func callRoll(ctx context.Context, tasks *sync.WaitGroup, zone *zone) <-chan netip.AddrPort {
	for _, own := range OwnHosts() {
		network, err := interfaceOf(own)
		if err != nil || network.Flags&net.FlagMulticast == 0 {
			continue
		}
		server, err := mdns.NewServer(&mdns.Config{Zone: zone, Iface: network, Logger: slog.NewLogLogger(slog.DiscardHandler, slog.LevelDebug)})
		if err != nil {
			continue
		}
		tasks.Go(func() {
			call := func() error { _ = ask(zone.rollCall(), own, network); return nil }
			_ = call()
			_ = protocol.Every(ctx, rollCallInterval, call)
			_ = server.Shutdown() // it only closes sockets
		})
	}
	return zone.askers
}
