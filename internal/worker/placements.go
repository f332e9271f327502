package worker

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/net/protocol"
)

// tenant is a weight or state in a buffer.
type tenant struct {
	node   *graph.Node
	offset int64
}

// placements turns the handles of g's weights and state into the lease's buffers.
// The device checks that each is placed, and inside its buffer.
func (l *lease) placements(d *device, hardware devices.Device, g *graph.Graph, byName map[string]protocol.Placement) (map[string]devices.Placement, error) {
	placed := make(map[string]devices.Placement, len(byName))
	tenants := map[*buffer][]tenant{}
	for name, at := range byName {
		b, err := l.buffer(at.Handle)
		if err == nil && b.device != d {
			err = fmt.Errorf("its buffer is on %s, not %s", b.device.name, d.name)
		} else if err == nil && b.hardware != hardware {
			err = fmt.Errorf("%w, and its buffer with it", devices.ErrLost)
		}
		if err != nil {
			return nil, fmt.Errorf("tensor %.256q: %w", name, err)
		}
		if n := g.Lookup(name); n != nil && n.Resident() {
			if n.Op() == graph.OpState && b.sealed != nil {
				return nil, fmt.Errorf("%s: %w: state needs memory of its own", n, devices.ErrSealed)
			}
			placed[name] = devices.Placement{Buffer: b.Buffer, Offset: at.Offset}
			tenants[b] = append(tenants[b], tenant{n, at.Offset})
		}
	}
	for _, list := range tenants {
		if err := checkSharing(list); err != nil {
			return nil, err
		}
	}
	return placed, nil
}

// checkSharing lets weights overlap each other, as tied ones do, but not state:
// writing to it would silently change the other tensor.
func checkSharing(tenants []tenant) error {
	if len(tenants) > maxTensorsInBuffer {
		return fmt.Errorf("%d tensors are placed in one buffer, and the limit is %d", len(tenants), maxTensorsInBuffer)
	}
	slices.SortFunc(tenants, func(a, b tenant) int { return cmp.Compare(a.offset, b.offset) })
	furthest := tenants[0]
	for _, t := range tenants[1:] {
		overlap := furthest.node.MaxBytes() - (t.offset - furthest.offset)
		if overlap > 0 && (t.node.Op() == graph.OpState || furthest.node.Op() == graph.OpState) {
			return fmt.Errorf("%s overlaps %s: state needs memory of its own", t.node, furthest.node)
		}
		if t.node.MaxBytes() > overlap {
			furthest = t
		}
	}
	return nil
}
