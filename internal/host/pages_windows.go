package host

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

// Allocator hands out zeroed pages outside the Go heap, which cost nothing until
// they are touched.
type Allocator struct{}

// Alloc returns size bytes, which must be more than 0.
func (*Allocator) Alloc(size int) ([]byte, error) {
	address, err := windows.VirtualAlloc(0, uintptr(size), windows.MEM_RESERVE|windows.MEM_COMMIT, windows.PAGE_READWRITE)
	if err != nil {
		return nil, err
	}
	return unsafe.Slice(*(**byte)(unsafe.Pointer(&address)), size), nil
}

// Free gives a block back to the system.
func (*Allocator) Free(block []byte) {
	_ = windows.VirtualFree(uintptr(unsafe.Pointer(&block[0])), 0, windows.MEM_RELEASE)
}

// Close has nothing to release on this system.
func (*Allocator) Close() {}
