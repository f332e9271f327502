package pool

import (
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

func currentCore() int32 {
	core := int32(nowhere)
	_, _, _ = unix.RawSyscall(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&core)), 0, 0)
	return core
}

// leave moves this thread to a core that is not taken, if it may use one, and
// leaves it free to move again. It returns the core that the thread is then on.
func (s seats) leave() int32 {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var allowed unix.CPUSet
	if unix.SchedGetaffinity(0, &allowed) != nil {
		return currentCore()
	}
	free := allowed
	for i := range s {
		if core := s[i].Load(); core != nowhere {
			free.Clear(int(core))
		}
	}
	if unix.SchedSetaffinity(0, &free) == nil {
		defer func() { _ = unix.SchedSetaffinity(0, &allowed) }() // it held a moment ago
	}
	return currentCore()
}
