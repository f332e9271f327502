//go:build !linux

package worker

import (
	"os"
	"runtime"
)

func hostID() string {
	name, _ := os.Hostname() // without it, no worker counts as a neighbour
	return name
}

func usableCores() []int {
	cores := make([]int, runtime.NumCPU())
	for i := range cores {
		cores[i] = i
	}
	return cores
}

func yieldCore() {}
