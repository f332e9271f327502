package split

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
)

// FitError says that weights, state and scratch exceed the free memory of the
// devices that may hold them. It matches [devices.ErrOutOfMemory].
type FitError struct {
	Need    int64
	Devices []Device
}

// Free is the free memory of the devices in all.
func (e *FitError) Free() (total int64) {
	for _, d := range e.Devices {
		total += d.FreeMemory
	}
	return total
}

func (e *FitError) Error() string {
	each := make([]string, len(e.Devices))
	for i, d := range e.Devices {
		each[i] = d.String() + " " + size(d.FreeMemory)
	}
	message := fmt.Sprintf("it needs %s and %s is free (%s)", size(e.Need), size(e.Free()), strings.Join(each, ", "))
	if e.Need <= e.Free() {
		message += ", but in fragments too small for whole tensors and each device's scratch"
	}
	return message
}

// Is makes the error match [devices.ErrOutOfMemory].
func (e *FitError) Is(target error) bool { return target == devices.ErrOutOfMemory }

func size(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }

func splitLabel(index int, d Device) string { return fmt.Sprintf("split %d on %s", index, d) }

const byNeighbours = "with its neighbours"

// reasonFor joins the distinct reasons of a split's nodes.
func (p *planner) reasonFor(nodes []*graph.Node) string {
	var reasons []string
	for _, n := range nodes {
		if why := p.why[n.Index()]; why != "" && !slices.Contains(reasons, why) {
			reasons = append(reasons, why)
		}
	}
	if len(reasons) == 0 {
		return byNeighbours
	}
	return strings.Join(reasons, "; ")
}

func (p *planner) names(set []int) string {
	names := make([]string, len(set))
	for i, d := range set {
		names[i] = p.table[d].String()
	}
	return strings.Join(names, ", ")
}
