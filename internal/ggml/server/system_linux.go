package server

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// forbidCoreDump sets the one limit at which Linux does not pipe a core to a crash
// reporter either. If that is refused, the watchdog's limit of 0 remains.
func forbidCoreDump(pid int) {
	_ = unix.Prlimit(pid, unix.RLIMIT_CORE, &unix.Rlimit{Cur: 1, Max: 1}, nil)
}

// loadedCode lists the files that a process runs, the GPU's driver among them.
func loadedCode(pid int) (paths []string) {
	maps, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid)) // the files beside the program remain
	for line := range strings.Lines(string(maps)) {
		if fields, path, ok := strings.Cut(line, " /"); ok && strings.Contains(fields, " r-x") {
			paths = append(paths, "/"+strings.TrimSpace(path))
		}
	}
	return paths
}
