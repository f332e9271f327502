package worker

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// hostID is the same for all containers on one running kernel.
func hostID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // without it, no worker counts as a neighbour
	return strings.TrimSpace(string(id))
}

// usableCores names each physical core that the process may use by its first thread.
func usableCores() (cores []int) {
	var allowed unix.CPUSet
	if unix.SchedGetaffinity(0, &allowed) != nil {
		return nil
	}
	for cpu, left := 0, allowed.Count(); left > 0; cpu++ {
		if !allowed.IsSet(cpu) {
			continue
		}
		core := cpu
		if siblings, err := os.ReadFile(fmt.Sprintf("/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu)); err == nil {
			_, _ = fmt.Sscanf(string(siblings), "%d", &core) // else it counts as a core of its own
		}
		cores, left = append(cores, core), left-1
	}
	slices.Sort(cores)
	return slices.Compact(cores)
}

// yieldCore lets another thread, of any process, have this core.
func yieldCore() { unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }
