package worker

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/weft/weft/internal/net/protocol"
)

// These keep the answer within a frame. Past them, a planner sees less to share.
const (
	maxLayoutsShown = 8
	maxWeightsShown = 1 << 16
)

// heldByOthers tells l's client what it could share with the worker's other clients.
func (l *lease) heldByOthers(ctx context.Context, key protocol.GraphKey) *protocol.Shared {
	w := l.worker
	w.mu.Lock()
	leases, plans := slices.Collect(maps.Values(w.leases)), slices.Collect(maps.Values(w.plans))
	w.mu.Unlock()

	shared := &protocol.Shared{Devices: map[string]protocol.SharedDevice{}}
	seen := map[*sealedWeight]bool{}
	for _, other := range leases {
		if other == l {
			continue
		}
		for _, b := range other.allBuffers() {
			if b.sealed != nil && !seen[b.sealed] && len(seen) < maxWeightsShown && b.device.lends(b.sealed) {
				seen[b.sealed] = true
				d := shared.Devices[b.device.name]
				d.Weights = append(d.Weights, protocol.SharedWeight{Fingerprint: protocol.FingerprintOf(b.sealed.key.hash), Size: b.size})
				shared.Devices[b.device.name] = d
			}
		}
	}
	for _, p := range plans {
		if p.lease == l || p.layout == nil || p.layout.Key != key {
			continue
		}
		shared.Layouts = append(shared.Layouts, p.layout.Data)
		if !l.hears(ctx, p.lease) {
			continue
		}
		for _, part := range p.parts {
			d := shared.Devices[part.device.name]
			d.PlanBytes = max(d.PlanBytes, part.bytes())
			shared.Devices[part.device.name] = d
		}
	}
	slices.SortFunc(shared.Layouts, bytes.Compare)
	shared.Layouts = slices.CompactFunc(shared.Layouts, bytes.Equal)
	shared.Layouts = shared.Layouts[:min(len(shared.Layouts), maxLayoutsShown)]
	return shared
}

// hears reports whether another lease's client is alive. One that was killed keeps its
// lease for a while, and must not be taken for a second server by the one that replaces it.
func (l *lease) hears(ctx context.Context, other *lease) bool {
	const silence = 10 * protocol.BeatInterval
	for ctx.Err() == nil && other.ctx.Err() == nil {
		heard := *other.heard.Load()
		if time.Since(heard) > silence {
			break
		}
		if heard.After(l.began) {
			return true
		}
		time.Sleep(protocol.BeatInterval / 10)
	}
	return false
}

func (l *lease) allBuffers() []*buffer {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Values(l.buffers))
}

// lends reports whether a client that asked for the weight now would get this copy.
func (d *device) lends(weight *sealedWeight) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.weights[weight.key] == weight && d.hardware == weight.key.hardware
}

// bytes is the memory that a part computes with: weights, state and work.
func (part *part) bytes() int64 {
	total := part.charged
	for _, n := range part.graph.Nodes() {
		if n.Resident() {
			total += n.MaxBytes()
		}
	}
	return total
}
