package split

import (
	"fmt"
	"strings"
)

// Parallel is a way to share a graph among devices.
type Parallel int

// The ways.
const (
	// Auto is whichever of the others is predicted to finish a small run sooner; but see Options.Streams.
	Auto Parallel = iota
	// Layers gives each weight whole to one device. Results are those of one device.
	Layers
	// Tensor gives every worker a share of each weight. Sums are then added in
	// another order, so results repeat exactly only under one plan.
	Tensor
)

var parallelNames = [...]string{Auto: "auto", Layers: "layers", Tensor: "tensor"}

func (p Parallel) String() string {
	if p < 0 || int(p) >= len(parallelNames) {
		return fmt.Sprintf("parallel(%d)", int(p))
	}
	return parallelNames[p]
}

// MarshalText returns the way's name.
func (p Parallel) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText reads a way's name, in any letter case.
func (p *Parallel) UnmarshalText(text []byte) error {
	for way, name := range parallelNames {
		if strings.EqualFold(name, string(text)) {
			*p = Parallel(way)
			return nil
		}
	}
	return fmt.Errorf("%.40q is no way to share a model: use auto, layers or tensor", text)
}
