package host

import (
	"cmp"
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/windows"
)

var kernel32 = windows.NewLazySystemDLL("kernel32.dll")

// Describe counts the physical cores of this process's processor group.
func Describe() Machine {
	// SYSTEM_LOGICAL_PROCESSOR_INFORMATION
	var entries [1024]struct {
		mask         uintptr
		relationship uint32
		_            [2]uint64
	}
	const relationProcessorCore = 0
	size, cores := uint32(unsafe.Sizeof(entries)), 0
	ok, _, _ := kernel32.NewProc("GetLogicalProcessorInformation").Call(uintptr(unsafe.Pointer(&entries)), uintptr(unsafe.Pointer(&size)))
	for _, entry := range entries {
		if ok != 0 && entry.mask != 0 && entry.relationship == relationProcessorCore {
			cores++
		}
	}
	return Machine{
		Processor: cmp.Or(os.Getenv("PROCESSOR_IDENTIFIER"), runtime.GOARCH),
		Cores:     min(cmp.Or(cores, runtime.NumCPU()), runtime.NumCPU()),
	}
}

// ReadMemory reports physical memory.
func ReadMemory() Memory {
	// MEMORYSTATUSEX
	var status struct {
		length, _        uint32
		total, available int64
		_                [5]uint64
	}
	status.length = uint32(unsafe.Sizeof(status))
	_, _, _ = kernel32.NewProc("GlobalMemoryStatusEx").Call(uintptr(unsafe.Pointer(&status)))
	return Memory{Total: status.total, Available: status.available}
}

// InstalledMemory is the main memory that the system has.
func InstalledMemory() int64 { return ReadMemory().Total }
