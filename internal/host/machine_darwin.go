package host

import (
	"cmp"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// Describe counts only performance cores where there are two kinds.
func Describe() Machine {
	name, _ := unix.Sysctl("machdep.cpu.brand_string")
	cores := cmp.Or(count("hw.perflevel0.physicalcpu"), count("hw.physicalcpu"), runtime.NumCPU())
	return Machine{Processor: cmp.Or(name, runtime.GOARCH), Cores: cores}
}

// ReadMemory counts free pages and the file cache as available.
func ReadMemory() Memory {
	total, _ := unix.SysctlUint64("hw.memsize")
	pages := count("vm.page_free_count") + count("vm.page_pageable_external_count")
	return Memory{Total: int64(total), Available: int64(pages * os.Getpagesize())}
}

func count(name string) int {
	n, _ := unix.SysctlUint32(name)
	return int(n)
}

// InstalledMemory is the main memory that the system has.
func InstalledMemory() int64 { return ReadMemory().Total }
