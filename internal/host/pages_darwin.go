package host

import "golang.org/x/sys/unix"

// Allocator hands out zeroed pages outside the Go heap, which cost nothing until
// they are touched.
type Allocator struct{}

// Alloc returns size bytes, which must be more than 0.
func (*Allocator) Alloc(size int) ([]byte, error) {
	return unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
}

// Free gives a block back to the system.
func (*Allocator) Free(block []byte) { _ = unix.Munmap(block) }

// Close has nothing to release on this system.
func (*Allocator) Close() {}
