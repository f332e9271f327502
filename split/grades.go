package split

import (
	"cmp"
	"slices"
)

// Planning goes by classes of speed and not by the measured figures, because
// noise that moved layers between runs would make them miss their caches.
const (
	// alike is the share of a class's best speed that its members reach.
	alike = 0.7
	// alikeIfSameMake is that share for devices of one make, which differ mostly
	// in how busy they were when they measured themselves.
	alikeIfSameMake = 1.0 / 3
)

// gradeDevices numbers the classes from 0, the fastest, with accelerators before
// CPUs, and gives each device its class's speed.
func gradeDevices(table []Device, all []int) (grade []int, speed []float64) {
	isCPU := func(d int) int { return boolToInt(table[d].Kind == "cpu") }
	bandwidth := evenOutMakes(table)
	order := slices.SortedStableFunc(slices.Values(all), func(a, b int) int {
		return cmp.Or(isCPU(a)-isCPU(b), cmp.Compare(bandwidth[b], bandwidth[a]))
	})
	grade, speed = make([]int, len(table)), make([]float64, len(table))
	head, class := order[0], 0
	for _, d := range order {
		if isCPU(d) != isCPU(head) || bandwidth[d] < alike*bandwidth[head] {
			head, class = d, class+1
		}
		grade[d], speed[d] = class, max(bandwidth[head], 1)
	}
	return grade, speed
}

func evenOutMakes(table []Device) []float64 {
	bandwidth := make([]float64, len(table))
	for i, d := range table {
		bandwidth[i] = d.Bandwidth
		for _, other := range table {
			if sameMake(d, other) && d.Bandwidth >= alikeIfSameMake*other.Bandwidth {
				bandwidth[i] = max(bandwidth[i], other.Bandwidth)
			}
		}
	}
	return bandwidth
}

func sameMake(a, b Device) bool {
	return a.Description != "" && a.Description == b.Description && a.Tier == b.Tier && a.Threads == b.Threads
}

func boolToInt(b bool) int {
	if b {
		return 1
	}
	return 0
}
