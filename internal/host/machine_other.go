//go:build !linux

package host

import (
	"os"
	"runtime"
)

// UsableCores counts each of the processor's threads as a core on this system.
func UsableCores() []int {
	cores := make([]int, runtime.NumCPU())
	for i := range cores {
		cores[i] = i
	}
	return cores
}

// ID is the machine's name. It is empty if it is not known.
func ID() string {
	name, _ := os.Hostname()
	return name
}

// YieldCore gives way only to other goroutines on this system.
func YieldCore() { runtime.Gosched() }
