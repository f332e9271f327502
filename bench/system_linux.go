package main

import (
	"os"

	"golang.org/x/sys/unix"
)

const freeze = unix.SIGSTOP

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
