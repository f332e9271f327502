package main

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const freeze = unix.SIGSTOP

// sleepUntil is exact to microseconds, where Go's timers can be a millisecond late.
func sleepUntil(due time.Time) {
	const timerSlack = 50 * time.Microsecond // Linux adds it to every sleep
	for left := time.Until(due); left > 0; left = time.Until(due) {
		if left > timerSlack {
			wait := unix.NsecToTimespec((left - timerSlack).Nanoseconds())
			_ = unix.Nanosleep(&wait, nil) // if it is interrupted, the loop sleeps again
		}
	}
}

// touchMemory uses and frees size bytes. Some virtual machines hand free memory
// back to their host within seconds, and its next use then costs ten times more.
func touchMemory(size int) error {
	if size == 0 {
		return nil
	}
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return os.NewSyscallError("mmap", err)
	}
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE) // small pages are only slower
	for at := 0; at < size; at += os.Getpagesize() {
		memory[at] = 1
	}
	return unix.Munmap(memory)
}

func dropFromPageCache(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return errors.Join(file.Sync(), unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED))
}
