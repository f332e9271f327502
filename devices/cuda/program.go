//go:build cuda

package cuda

import (
	"errors"
	"fmt"
	"sync"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cuda/internal/driver"
	"github.com/weft/weft/graph"
)

// A program's device memory starts with the word where kernels report a bad
// index. Then come attention's counters, the arena and the code books. Its pinned
// memory starts with a copy of that word.
const (
	arrivalsOffset = 256
	arenaOffset    = arrivalsOffset + 4*maxSplitBlocks
	portsOffset    = 256
)

type program struct {
	device   *device
	graph    *graph.Graph
	stages   []*stage
	buffers  []*buffer
	books    bookshelf
	workSize int64

	mu        sync.Mutex
	freed     bool
	stream    cu.Stream
	work      cu.DevicePtr
	pinned    []byte
	addresses []cu.DevicePtr // of roots, by index
	packed    []byte         // for outputs with gaps
}

func (d *device) Prepare(g *graph.Graph, placed map[string]devices.Placement) (devices.Program, error) {
	if err := devices.Check(d.Info(), g, placed); err != nil {
		return nil, err
	}
	p := &program{device: d, graph: g, books: bookshelfOf(g), addresses: make([]cu.DevicePtr, g.Len())}
	if err := p.place(placed); err != nil {
		return nil, err
	}
	if err := d.hold(p.buffers...); err != nil {
		return nil, err
	}
	defer d.release(p.buffers...)

	steps := plan(d, g)
	pinnedSize := int64(portsOffset)
	for _, s := range steps {
		if s.isPort() {
			s.staged, pinnedSize = pinnedSize, pinnedSize+roundUp(s.node.MaxBytes(), arenaAlignment)
		} else if size := lowerings[s.op()].scratch; size != nil {
			s.scratchSize = size(d, s)
		}
	}
	offsets, arenaSize := layOut(g, steps)
	p.stages, p.workSize = stagesOf(steps), arenaOffset+roundUp(arenaSize, arenaAlignment)+int64(len(p.books.data))
	err := d.thread.do(func() error { return p.reserve(steps, max(pinnedSize, int64(len(p.books.data)))) })
	if err = errors.Join(err, p.register()); err != nil {
		p.Free()
		return nil, err
	}
	for i, n := range g.Nodes() {
		if !n.Resident() {
			p.addresses[i] = p.work + cu.DevicePtr(arenaOffset+offsets[i])
		}
	}
	return p, nil
}

func (p *program) place(placed map[string]devices.Placement) error {
	seen := map[*buffer]bool{}
	for i, n := range p.graph.Nodes() {
		if !n.Resident() {
			continue
		}
		b, ok := placed[n.Name()].Buffer.(*buffer)
		if !ok || b.device != p.device {
			return fmt.Errorf("%s is in a buffer that is not on %s", n, p.device.name)
		}
		p.addresses[i] = b.start + cu.DevicePtr(placed[n.Name()].Offset)
		if !seen[b] {
			seen[b], p.buffers = true, append(p.buffers, b)
		}
	}
	return nil
}

// reserve runs on the thread, and gets all that a run will need.
func (p *program) reserve(steps []*step, pinnedSize int64) (err error) {
	for _, s := range steps {
		for _, module := range p.device.modulesOf(s) {
			if _, err := p.device.kernels.module(module); err != nil {
				return err
			}
		}
	}
	if p.stream, err = cu.MakeStream(cu.NonBlocking); err != nil {
		return err
	}
	if p.work, err = p.device.allocZeros(p.workSize, p.stream); err != nil {
		return err
	}
	if err = cu.OutOfMemory; pinnedSize <= p.device.memory {
		p.pinned, err = driver.AllocPinned(pinnedSize)
	}
	if err != nil {
		return fmt.Errorf("pinning %d MiB of host memory for inputs and outputs: %w", pinnedSize>>20, err)
	}
	return p.uploadBooks()
}

func (p *program) register() error {
	d := p.device
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed.Load() {
		return fmt.Errorf("%s is closed: %w", d.name, devices.ErrFreed)
	}
	d.programs[p] = true
	return nil
}

func (p *program) WorkSize() int64 { return p.workSize }

func (p *program) Free() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.freed {
		return
	}
	p.freed = true
	// If the device is lost or closed, all this goes with its context.
	_ = p.device.thread.do(p.release)
	p.device.mu.Lock()
	delete(p.device.programs, p)
	p.device.mu.Unlock()
}

// release runs on the thread, and undoes as much of reserve as was done.
func (p *program) release() error {
	if p.stream == cu.NoStream {
		return nil
	}
	errs := []error{p.stream.Synchronize(), p.stream.Destroy()}
	for _, s := range p.stages {
		errs = append(errs, s.replays.free())
	}
	if p.work != 0 {
		errs = append(errs, cu.MemFree(p.work))
	}
	if p.pinned != nil {
		errs = append(errs, cu.MemFreeHost(unsafe.Pointer(&p.pinned[0])))
	}
	return errors.Join(errs...)
}
