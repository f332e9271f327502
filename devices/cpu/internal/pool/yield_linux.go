package pool

import "golang.org/x/sys/unix"

// yieldCore lets another thread, of any process, have this core.
func yieldCore() { unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }
