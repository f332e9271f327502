package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/net/protocol"
)

// stateShares has each state tensor of the whole graph, by name.
type stateShares map[string]*sharedState

// sharedState is a state tensor with the buffers that hold it. Those may overlap.
type sharedState struct {
	node   *graph.Node
	stride int64   // the bytes after which the shares repeat
	shares []share // in the order of from
}

// share is a buffer that has the bytes from one offset to another, of every stride.
type share struct {
	holding
	from, to int64
}

func (p *Program) sharesOf(d *deployment) stateShares {
	all := stateShares{}
	for _, n := range p.graph.Nodes() {
		if n.Op() == graph.OpState {
			all[n.Name()] = &sharedState{node: n, stride: n.MaxBytes()}
		}
	}
	for _, part := range d.plan.Parts {
		for _, n := range statesOf(part) {
			if h, held := p.holdings.at(home{d.peerNamed(part.Device.Worker), part.Device.Name, n.Name()}); held {
				all.add(h)
			}
		}
	}
	for _, s := range all {
		for i := range s.shares {
			s.shares[i].to = cmp.Or(s.shares[i].to, s.stride)
		}
		slices.SortStableFunc(s.shares, func(a, b share) int { return cmp.Compare(a.from, b.from) })
	}
	return all
}

// add takes a whole tensor, or a share that split has named as in "cache[2:0-4]".
func (all stateShares) add(h holding) {
	if s := all[h.name]; s != nil {
		s.shares = append(s.shares, share{holding: h})
		return
	}
	var axis, from, to int64
	cut := max(strings.LastIndex(h.name, "["), 0)
	s := all[h.name[:cut]]
	if _, err := fmt.Sscanf(h.name[cut:], "[%d:%d-%d]", &axis, &from, &to); err != nil || s == nil {
		return
	}
	shape := s.node.Shape().Max()
	s.stride = s.node.MaxBytes()
	for _, length := range shape[axis+1:] {
		s.stride /= length
	}
	s.shares = append(s.shares, share{h, from * s.stride / shape[axis], to * s.stride / shape[axis]})
}

// locate deals data out to the workers that hold the ranges. Of several copies of a byte it takes all, or one.
func (all stateShares) locate(ranges []graph.StateRange, data []byte, allCopies bool) (map[*peer][]extent, error) {
	extents := map[*peer][]extent{}
	for _, r := range ranges {
		s := all[r.Name]
		if s == nil || r.Offset < 0 || r.Size < 0 || r.Offset > s.node.MaxBytes()-r.Size {
			return nil, fmt.Errorf("the program has no state %q with %d bytes at offset %d", r.Name, r.Size, r.Offset)
		}
		if r.Size > int64(len(data)) {
			return nil, errors.New("the ranges of state are longer than the data")
		}
		if !s.locate(extents, r.Offset, data[:r.Size], allCopies) {
			return nil, fmt.Errorf("%w: no worker holds all of %q", graph.ErrStateLost, r.Name)
		}
		data = data[r.Size:]
	}
	if len(data) > 0 {
		return nil, errors.New("the ranges of state are shorter than the data")
	}
	return extents, nil
}

// locate adds the extents of one range, and reports whether the shares cover the tensor.
func (s *sharedState) locate(extents map[*peer][]extent, offset int64, data []byte, allCopies bool) bool {
	end, covered := offset+int64(len(data)), int64(0)
	for _, h := range s.shares {
		first := max(h.from, covered)
		if h.from > covered {
			return false
		} else if allCopies {
			first = h.from
		}
		for step := offset / s.stride; step*s.stride < end; step++ {
			base := step * s.stride
			if from, to := max(base+first, offset), min(base+h.to, end); from < to {
				at := protocol.Range{Handle: h.handle, Offset: step*(h.to-h.from) + from - base - h.from, Size: to - from}
				extents[h.peer] = append(extents[h.peer], extent{at, data[from-offset : to-offset]})
			}
		}
		covered = max(covered, h.to)
	}
	return covered == s.stride
}
