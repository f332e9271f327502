package host

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	hugePage = 2 << 20
	slabSize = 256 << 20
)

// Allocator hands out zeroed pages outside the Go heap, which cost nothing until
// they are touched. It is not safe for concurrent use.
//
// It cuts them one after another from large mappings. Weights smaller than a huge
// page then share huge pages, with none left half empty.
type Allocator struct{ slab []byte }

func wholePages(size int) int { return (size + os.Getpagesize() - 1) &^ (os.Getpagesize() - 1) }

// Alloc returns size bytes, which must be more than 0.
func (a *Allocator) Alloc(size int) ([]byte, error) {
	pages := wholePages(size)
	if pages > len(a.slab) {
		a.Close()
		length := max(slabSize, (pages+hugePage-1)&^(hugePage-1))
		start, err := unix.MmapPtr(-1, 0, nil, uintptr(length), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
		if err != nil {
			return nil, err
		}
		a.slab = unsafe.Slice((*byte)(start), length)
		_ = unix.Madvise(a.slab, unix.MADV_HUGEPAGE) // small pages are only slower
	}
	block := a.slab[:size:size]
	a.slab = a.slab[pages:]
	return block, nil
}

// Free gives a block back to the system.
func (*Allocator) Free(block []byte) {
	if len(block) > 0 && unix.MunmapPtr(unsafe.Pointer(&block[0]), uintptr(wholePages(len(block)))) != nil {
		// The process has too many mappings to split one. Its pages can still go.
		_ = unix.Madvise(block, unix.MADV_DONTNEED)
	}
}

// Close releases what has not been handed out.
func (a *Allocator) Close() {
	a.Free(a.slab)
	a.slab = nil
}
