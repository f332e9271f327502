package main

import (
	"errors"
	"fmt"
	"sync"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
)

const capacity = 256 << 20

// abacus adds and multiplies, element by element, in Go's own memory. One lock
// guards it and all that it holds.
type abacus struct {
	mu   sync.Mutex
	used int64
}

// Info advertises two operations. The planner sends the others elsewhere.
func (a *abacus) Info() devices.Info {
	a.mu.Lock()
	defer a.mu.Unlock()
	return devices.Info{
		Name: "abacus", Kind: "abacus", Description: "an example", Memory: capacity, FreeMemory: capacity - a.used,
		Ops: map[graph.Op][]graph.Type{graph.OpAdd: {graph.F32}, graph.OpMul: {graph.F32}},
	}
}

func (a *abacus) Alloc(size int64) (devices.Buffer, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if size < 0 || size > capacity-a.used {
		return nil, fmt.Errorf("%d bytes: %w", size, devices.ErrOutOfMemory)
	}
	a.used += size
	return &buffer{device: a, size: size, bytes: make([]byte, size)}, nil
}

func (*abacus) Close() error { return nil }

type buffer struct {
	device *abacus
	size   int64
	bytes  []byte // nil once freed
}

func (b *buffer) Size() int64 { return b.size }

func (b *buffer) Free() {
	b.device.mu.Lock()
	defer b.device.mu.Unlock()
	b.device.used -= int64(len(b.bytes))
	b.bytes = nil
}

func (b *buffer) ReadAt(p []byte, offset int64) (int, error) {
	return b.access(offset, len(p), func(part []byte) { copy(p, part) })
}

func (b *buffer) WriteAt(p []byte, offset int64) (int, error) {
	return b.access(offset, len(p), func(part []byte) { copy(part, p) })
}

func (b *buffer) access(offset int64, length int, use func(part []byte)) (int, error) {
	b.device.mu.Lock()
	defer b.device.mu.Unlock()
	if b.bytes == nil {
		return 0, devices.ErrFreed
	}
	if offset < 0 || offset > b.size-int64(length) {
		return 0, errors.New("the range leaves the buffer")
	}
	use(b.bytes[offset:][:length])
	return length, nil
}
