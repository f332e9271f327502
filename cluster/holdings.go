package cluster

import (
	"context"
	"maps"
	"sync"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/split"
)

// home names a weight or state on one device.
type home struct {
	peer         *peer
	device, name string
}

// holding is a buffer that a program has on a worker.
type holding struct {
	home
	handle protocol.Handle
	size   int64
	onDisk int64 // the part of size that takes no memory
	state  bool
	layout string // see stateLayout
}

// need is a buffer that a plan calls for.
type need struct {
	holding
	node *graph.Node
	// from is where a state is now, if it has a value that must move with it.
	from *holding
}

// stateLayout is equal for devices whose state is interchangeable. All builds of the CUDA
// kernels lay it out alike, and no two GPUs promise the same bits anyway.
func stateLayout(d split.Device) string {
	if d.Kind == "cuda" {
		return d.Kind
	}
	return d.Kind + " " + d.Tier
}

func needs(plan *split.Plan, table deviceTable) (list []need) {
	for _, part := range plan.Parts {
		d := part.Device
		for _, n := range part.Graph.Nodes() {
			if n.Resident() {
				at := home{table.peers[d.Worker], d.Name, n.Name()}
				list = append(list, need{node: n, holding: holding{home: at, size: n.MaxBytes(), onDisk: n.MaxBytes() - n.HeldBytes(), state: n.Op() == graph.OpState, layout: stateLayout(d)}})
			}
		}
	}
	return list
}

func homesOf(list []need) map[home]bool {
	homes := make(map[home]bool, len(list))
	for _, n := range list {
		homes[n.home] = true
	}
	return homes
}

// holdings tracks a program's buffers, which outlive its plans.
type holdings struct {
	mu     sync.Mutex
	all    map[home]holding
	states map[string]holding
}

func newHoldings() *holdings { return &holdings{all: map[home]holding{}, states: map[string]holding{}} }

func (hs *holdings) add(h holding) {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	if hs.all[h.home] = h; h.state {
		hs.states[h.name] = h
	}
}

func (hs *holdings) at(place home) (holding, bool) {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	h, ok := hs.all[place]
	return h, ok
}

// stateOf finds the latest buffer of a state node, wherever it is.
func (hs *holdings) stateOf(n *graph.Node) (holding, bool) {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	h, ok := hs.states[n.Name()]
	return h, ok
}

func (hs *holdings) bytesOn(p *peer, device string) (total int64) {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	for _, h := range hs.all {
		if h.peer == p && h.device == device {
			total += h.size - h.onDisk
		}
	}
	return total
}

func isState(h holding) bool    { return h.state }
func isOnLeaver(h holding) bool { return h.peer.draining.Err() != nil }

// release frees the buffers that match, and forgets those of lost workers.
func (hs *holdings) release(match func(holding) bool) {
	var released []holding
	hs.mu.Lock()
	maps.DeleteFunc(hs.all, func(_ home, h holding) bool {
		if !match(h) && h.peer.ctx.Err() == nil {
			return false
		}
		released = append(released, h)
		if hs.states[h.name] == h {
			delete(hs.states, h.name)
		}
		return true
	})
	hs.mu.Unlock()
	free(released)
}

func free(buffers []holding) {
	handles := map[*peer][]protocol.Handle{}
	for _, h := range buffers {
		handles[h.peer] = append(handles[h.peer], h.handle)
	}
	var calls sync.WaitGroup
	for p, list := range handles {
		// This fails only with the lease, which frees them as well.
		calls.Go(func() { _, _ = p.call(context.Background(), protocol.Request{Free: &protocol.Free{Handles: list}}) })
	}
	calls.Wait()
}

// find returns a buffer of a state tensor on a worker that is not lost.
func (hs *holdings) find(name string) (holding, bool) {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	for _, h := range hs.all {
		if h.state && h.name == name && h.peer.ctx.Err() == nil {
			return h, true
		}
	}
	return holding{}, false
}

func (hs *holdings) addAll(other *holdings) {
	other.mu.Lock()
	all := maps.Clone(other.all)
	other.mu.Unlock()
	for _, h := range all {
		hs.add(h)
	}
}
