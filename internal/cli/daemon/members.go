package daemon

import (
	"context"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/internal/worker"
	"github.com/weft/weft/rpc"
)

const rememberInterval = 2 * time.Second

// keepInTouch finds the cluster's other workers, and remembers them, until ctx ends.
func keepInTouch(ctx context.Context, m cli.Membership, w *worker.Worker, key rpc.Key, log *slog.Logger) {
	if key.IsZero() {
		return
	}
	var remembering sync.WaitGroup
	defer remembering.Wait()
	remembering.Go(func() { rememberMembers(ctx, m, w, key) })
	if m.MDNS {
		if err := w.Members().Discover(ctx); err != nil {
			log.Warn("mDNS does not work here: name another worker with --join", "reason", err)
		}
	}
}

// rememberMembers keeps the other workers' addresses in the saved cluster until ctx
// ends, so that after a restart any of them will do.
func rememberMembers(ctx context.Context, m cli.Membership, w *worker.Worker, key rpc.Key) {
	var last []string
	_ = protocol.Every(ctx, rememberInterval, func() error {
		others := slices.DeleteFunc(w.Members().Members(), func(member string) bool {
			address, _ := netip.ParseAddrPort(member)
			return address == w.Address() || address.Addr().IsLoopback()
		})
		if !slices.Equal(others, last) {
			m.Remember(key, others)
		}
		last = others
		return nil
	})
}
