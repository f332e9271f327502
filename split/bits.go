package split

import (
	"maps"
	"slices"
)

// arithmetic is equal for devices that give the same bits: the CPUs of one tier.
// No such promise is made of two accelerators, so each stands alone.
func (d Device) arithmetic() string {
	if d.Kind == "cpu" {
		return "cpu " + d.Tier
	}
	return d.String() + " " + d.Tier
}

// SameBits reports whether two plans of one graph give the same results, bit for bit.
func SameBits(a, b *Plan) bool {
	switch {
	case a.Parallel != b.Parallel:
		return false
	case a.Parallel == Tensor:
		return slices.EqualFunc(a.Parts, b.Parts, func(x, y Part) bool {
			return x.Device.arithmetic() == y.Device.arithmetic() && slices.Equal(residentNames(x), residentNames(y))
		})
	}
	return maps.EqualFunc(a.devicesByTask(), b.devicesByTask(), func(x, y *Device) bool { return x.arithmetic() == y.arithmetic() })
}

// residentNames lists a part's weights and state. A share's name says which share it is.
func residentNames(part Part) (names []string) {
	for _, n := range part.Graph.Nodes() {
		if n.Resident() {
			names = append(names, n.Name())
		}
	}
	return names
}

// devicesByTask gives the device of each task of a plan by layers, by its node's index.
func (p *Plan) devicesByTask() map[int]*Device {
	where := map[int]*Device{}
	for _, s := range p.Splits {
		for _, task := range s.Nodes {
			where[task.Index()] = &p.Parts[s.Part].Device
		}
	}
	return where
}
