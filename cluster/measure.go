package cluster

import (
	"context"
	"fmt"
	"maps"
	"math/bits"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/internal/worker/store"
	"github.com/weft/weft/rpc"
	"github.com/weft/weft/split"
)

// gigabit is the bytes a second of a link that cannot be timed.
const gigabit = 110e6

// measure fills in what the cost model needs. A figure that cannot be had stays
// out: if that is because its worker is lost, loading will find so.
func (c *Cluster) measure(ctx context.Context, g *graph.Graph, table deviceTable) {
	byHost := map[string][]*split.Device{}
	for i, d := range table.devices {
		byHost[d.Host.ID] = append(byHost[d.Host.ID], &table.devices[i])
	}
	types, bytes := weightsRead(g)
	ask := protocol.Describe{Measure: true, Types: types, ModelBytes: bytes, Disk: slices.ContainsFunc(g.Nodes(), (*graph.Node).Paged)}
	var hosts sync.WaitGroup
	for _, devices := range byHost {
		hosts.Go(func() { c.measureHost(ctx, table.peers, devices, ask) })
	}
	hosts.Wait()
	measureLinks(ctx, table)
	for _, d := range table.devices {
		c.log.Debug("measured a device", "device", d.String(), "reads", d.Rates, "host_reads", d.Host.Bandwidth,
			"latency", d.Link.Latency, "link_bandwidth", d.Link.Bandwidth)
	}
}

// weightsRead gives the bytes of weights that a run of one row multiplies by, and the
// types that hold a share of them worth timing.
func weightsRead(g *graph.Graph) (types []graph.Type, total int64) {
	bytes := map[graph.Type]int64{}
	for _, n := range g.Nodes() {
		if n.Op() != graph.OpMatMul && n.Op() != graph.OpMatMulExperts || n.Operands()[0].Root().Op() != graph.OpWeight {
			continue
		}
		w := n.Operands()[0]
		size := w.MaxBytes()
		if n.Op() == graph.OpMatMulExperts {
			size = min(size, size/w.Shape()[2].Max()*n.Shape()[1].Max())
		}
		bytes[w.Type()], total = bytes[w.Type()]+size, total+size
	}
	const negligible = 20
	maps.DeleteFunc(bytes, func(_ graph.Type, size int64) bool { return size < total/negligible })
	return slices.Sorted(maps.Keys(bytes)), total
}

// measureHost times a host's devices one at a time, and then its CPUs all at once.
func (c *Cluster) measureHost(ctx context.Context, peers map[string]*peer, devices []*split.Device, ask protocol.Describe) {
	for _, d := range devices {
		response, _ := peers[d.Worker].call(ctx, protocol.Request{Describe: &ask})
		for _, measured := range response.Devices {
			if measured.Info.Name != d.Name {
				continue
			}
			d.Bandwidth, d.Operations, d.Rates = measured.Bandwidth, measured.Operations, map[graph.Type]float64{}
			d.DiskBandwidth = measured.DiskBandwidth
			for _, rate := range measured.Rates {
				d.Rates[rate.Type] = rate.Bandwidth
			}
		}
	}
	cpus := slices.DeleteFunc(devices, func(d *split.Device) bool { return d.Kind != "cpu" || d.Host.ID == "" })
	if len(cpus) < 2 || c.cfg.Parallel == split.Layers { // by layers, one computes at a time
		return
	}
	key := fmt.Sprint("together on ", cpus[0].Host.ID, bits.Len64(uint64(ask.ModelBytes)))
	for _, d := range cpus {
		key += fmt.Sprint(" ", d.Tier, d.Threads, d.Host.Cores)
	}
	together, _ := store.NewFigures(c.cfg.CacheDir).Best(key, func() (float64, error) { return strain(ctx, peers, cpus, ask.ModelBytes) })
	for _, d := range cpus {
		d.Host.Bandwidth = together
	}
}

// strain returns how fast devices read in all, when they do so at once.
func strain(ctx context.Context, peers map[string]*peer, devices []*split.Device, modelBytes int64) (total float64, err error) {
	rates := make([]float64, len(devices))
	var preparing sync.WaitGroup
	preparing.Add(len(devices))
	group, ctx := errgroup.WithContext(ctx)
	for i, d := range devices {
		group.Go(func() error {
			p, ready := peers[d.Worker], sync.OnceFunc(preparing.Done)
			defer ready()
			return p.exchange(ctx, p.conn, protocol.Request{Strain: &protocol.Strain{Device: d.Name, ModelBytes: modelBytes}}, func(s *rpc.Stream) error {
				if _, err := protocol.Await(s); err != nil {
					return err
				}
				ready()
				preparing.Wait()
				if err := rpc.Send(s, &struct{}{}); err != nil {
					return err
				}
				response, err := protocol.Await(s)
				for _, measured := range response.Devices {
					rates[i] = measured.Bandwidth
				}
				return err
			})
		})
	}
	err = group.Wait()
	for _, rate := range rates {
		total += rate
	}
	return total, err
}

// measureLinks has each worker time its link to the next, which then stands for
// all its links.
func measureLinks(ctx context.Context, table deviceTable) {
	peers := slices.SortedFunc(maps.Values(table.peers), func(a, b *peer) int { return compareNames(a.name, b.name) })
	if len(peers) < 2 {
		return
	}
	var probes errgroup.Group
	probes.SetLimit(1 + len(peers)/8) // more would time each other
	for i, p := range peers {
		if p.link.Load() == nil {
			probes.Go(func() error { p.measureLink(ctx, peers[(i+1)%len(peers)]); return nil })
		}
	}
	_ = probes.Wait() // none fails
	for i, d := range table.devices {
		if link := table.peers[d.Worker].link.Load(); link != nil {
			table.devices[i].Link = *link
		}
	}
}

func (p *peer) measureLink(ctx context.Context, to *peer) {
	response, err := p.call(ctx, protocol.Request{Probe: &protocol.Probe{Target: to.linkAddress(), Brief: true}})
	if ctx.Err() != nil {
		return
	}
	if probed := response.Probed; err == nil && probed != nil && probed.Failure == "" {
		p.link.Store(&split.Link{Latency: probed.RoundTrip.Seconds() / 2, Bandwidth: probed.Bandwidth})
		return
	}
	// Tensors would be relayed, or gossip has yet to tell the one of the other.
	p.link.Store(&split.Link{Latency: p.callerLink().Latency + to.callerLink().Latency, Bandwidth: gigabit})
}

func (p *peer) callerLink() split.Link {
	return split.Link{Latency: p.conn.RoundTrip().Seconds() / 2}
}
