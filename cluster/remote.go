package cluster

import (
	"context"
	"fmt"
	"sync"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/rpc"
)

// Remote is one device of a worker, for a caller that places tensors itself.
// Nothing is split, and nothing is recovered: once the worker is lost, every
// call fails. It is safe for concurrent use.
type Remote struct {
	peer *peer
	info devices.Info

	mu   sync.Mutex
	conn *rpc.Conn // for bytes, which leaves the heartbeats' connection clear
}

// Remotes returns the devices of the workers that are not draining, in the order of
// the workers' names. The caller closes each.
func (c *Cluster) Remotes(ctx context.Context) ([]*Remote, error) {
	table, err := c.survey(ctx)
	if err != nil {
		return nil, err
	}
	remotes := make([]*Remote, len(table.devices))
	for i, d := range table.devices {
		remotes[i] = &Remote{peer: table.peers[d.Worker], info: d.Info}
	}
	return remotes, nil
}

// String names the worker and the device, as a pin would.
func (r *Remote) String() string { return r.peer.name + "/" + r.info.Name }

// Info is what the device advertised when [Cluster.Remotes] asked.
func (r *Remote) Info() devices.Info { return r.info }

// FreeMemory asks how much the worker would let a client have now.
func (r *Remote) FreeMemory(ctx context.Context) (int64, error) {
	response, err := r.peer.call(ctx, protocol.Request{Describe: &protocol.Describe{}})
	if err != nil {
		return 0, err
	}
	for _, d := range response.Devices {
		if d.Info.Name == r.info.Name {
			return d.Info.FreeMemory, nil
		}
	}
	return 0, fmt.Errorf("%s: %w", r, devices.ErrLost)
}

// Close ends the use of the device. Its buffers and programs must have been freed.
func (r *Remote) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.conn != nil {
		r.conn.Close()
		r.conn = nil
	}
	return nil
}

// connection dials at the first use, so that a look at the devices is cheap.
func (r *Remote) connection(ctx context.Context) (*rpc.Conn, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.conn != nil {
		return r.conn, nil
	}
	ctx, cancel := within(ctx, r.peer.ctx)
	defer cancel()
	conn, err := rpc.Dial(ctx, r.peer.address, r.peer.cluster.cfg.Key)
	r.conn = conn
	return conn, r.peer.blame(ctx, err)
}

func (r *Remote) exchange(ctx context.Context, request protocol.Request, talk func(*rpc.Stream) error) error {
	conn, err := r.connection(ctx)
	if err != nil {
		return err
	}
	return r.peer.exchange(ctx, conn, request, talk)
}
