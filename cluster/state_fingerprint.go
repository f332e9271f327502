package cluster

import (
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/net/protocol"
	"github.com/weft/weft/split"
)

// arithmeticVersion tells apart builds that carry no release. Raise it with any change to the
// bits that a kernel computes, or to the order of the bytes in a state.
const arithmeticVersion = 2

// Fingerprint is equal for programs that compute the same bits and lay out their state alike.
// It covers the operations, the bytes of the weights, the kinds of device and weft's release,
// so it may change with the plan. It leaves out the sizes of the inputs and of the state,
// and where a graph was cut between devices that compute alike.
func (p *Program) Fingerprint() ([sha256.Size]byte, error) {
	d := p.current.Load()
	if known := d.fingerprint.Load(); known != nil {
		return *known, nil
	}
	h := sha256.New()
	fmt.Fprintln(h, arithmeticVersion, protocol.Release())
	describeGraph(h, p.graph)
	weights, kinds := map[string]*graph.Node{}, map[string]bool{}
	for _, part := range d.plan.Parts {
		kinds[d.arithmeticOf(part.Device)] = true
		for _, n := range part.Graph.Nodes() {
			if n.Op() == graph.OpWeight {
				weights[n.Name()] = n
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(weights)) {
		hash, err := p.hashes.of(weights[name])
		if err != nil {
			return [sha256.Size]byte{}, err
		}
		fmt.Fprintf(h, "%q %x\n", name, hash[:])
	}
	if fmt.Fprintln(h, slices.Sorted(maps.Keys(kinds))); len(kinds) > 1 || d.plan.Parallel != split.Layers {
		for _, part := range d.plan.Parts {
			fmt.Fprintln(h, d.arithmeticOf(part.Device))
			describeGraph(h, part.Graph)
		}
	}
	sum := [sha256.Size]byte(h.Sum(nil))
	d.fingerprint.Store(&sum)
	return sum, nil
}

// arithmeticOf is equal for devices that compute the same bits. Only a CPU's tier promises that.
func (d *deployment) arithmeticOf(device split.Device) string {
	text := fmt.Sprintf("%q %q %q", d.peerNamed(device.Worker).welcome.Release, device.Kind, device.Tier)
	if device.Kind != "cpu" {
		text += fmt.Sprintf(" %q %q", device, device.Description)
	}
	return text
}

func describeGraph(w io.Writer, g *graph.Graph) {
	for _, n := range g.Nodes() {
		attrs := n.Attrs()
		if attrs.Shape = slices.Clone(attrs.Shape); n.Op() == graph.OpState || n.Op() == graph.OpInput {
			attrs.Shape = nil
		}
		if n.Paged() { // how many experts are in memory changes no bit
			attrs.Count = 0
		}
		for i, length := range attrs.Shape {
			if index, isParam := length.Param(); isParam {
				attrs.Shape[i] = graph.Dim(-1 - index) // without its maximum
			}
		}
		fmt.Fprintf(w, "%s %q %v", n.Op(), n.Name(), attrs)
		for _, operand := range n.Operands() {
			fmt.Fprint(w, " ", operand.Index())
		}
		fmt.Fprintln(w)
	}
}
