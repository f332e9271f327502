package cpu

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu/internal/matmul"
	"github.com/weft/weft/devices/cpu/internal/pool"
	"github.com/weft/weft/devices/cpu/internal/tier"
	"github.com/weft/weft/devices/cpu/internal/vector"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/host"
)

const maxThreads = 1024

// Options configures a device. The zero value suits most machines.
type Options struct {
	// Threads is the most threads that compute at once. 0 means one for each
	// physical core that the process may use.
	Threads int
	// Tier names the kernels: "generic" on any processor; "avx2", "avxvnni", "avx512"
	// or "amx" on x86-64; "armv8" or "neon" on 64-bit Arm. Empty means the value of
	// WEFT_CPU, or else the one that suits the processor best.
	Tier string
}

// Device is the processor and main memory. It implements [devices.Device].
type Device struct {
	tier      tier.Tier
	vector    *vector.Kernels
	pool      *pool.Pool
	scratch   []*scratch // by thread
	turns     *turns     // whose holder may use pool and scratch, and repack weights
	disk      disk
	processor string
	capacity  int64

	mu       sync.Mutex // guards what follows, and the like in buffers and programs
	pages    host.Allocator
	held     int64
	buffers  map[*buffer]struct{}
	programs map[*program]struct{}
	closed   bool
}

// scratch is one thread's memory for the length of a chunk of work.
type scratch struct {
	block     [blockLen]float32
	results   [16 << 10]float32 // of an expert, on their way to their rows
	attention attentionScratch
	entry     entryScratch
	conv      convScratch
	delta     vector.Delta
	best      [graph.MaxTopK]candidate
	gathered  [4 * blockLen]byte
	matmul    *matmul.Scratch
}

var errClosed = fmt.Errorf("the device is closed: %w", devices.ErrFreed)

// New starts a device, which the caller must close.
func New(o Options) (*Device, error) {
	if o.Threads < 0 || o.Threads > maxThreads {
		return nil, fmt.Errorf("cannot use %d threads: give 1 to %d, or 0 for one on each core", o.Threads, maxThreads)
	}
	t, err := tier.Select(o.Tier)
	if err != nil {
		return nil, err
	}
	machine := host.Describe()
	d := &Device{
		tier:      t,
		vector:    vector.For(t),
		scratch:   make([]*scratch, cmp.Or(o.Threads, machine.Cores)),
		turns:     newTurns(),
		processor: machine.Processor,
		capacity:  host.ReadMemory().Total,
		buffers:   map[*buffer]struct{}{},
		programs:  map[*program]struct{}{},
	}
	for i := range d.scratch {
		d.scratch[i] = &scratch{matmul: new(matmul.Scratch)}
	}
	d.pool = pool.New(len(d.scratch))
	return d, nil
}

// Info describes the device, with its free memory as of now.
func (d *Device) Info() devices.Info {
	available := host.ReadMemory().Available
	d.mu.Lock()
	defer d.mu.Unlock()
	return devices.Info{
		Name:        "cpu",
		Kind:        "cpu",
		Description: d.processor,
		Tier:        d.tier.String(),
		Threads:     len(d.scratch),
		Memory:      d.capacity,
		// The system still counts pages as available until they are touched.
		FreeMemory: min(available, d.capacity-d.held),
		Ops:        supportedOps(),
		Features:   graph.Features(),
	}
}

// Pause returns once no node is being computed, and holds every run at its next
// node until [Device.Resume]. A held run still ends with its context.
func (d *Device) Pause() { d.turns.pause() }

// Resume lets runs continue after any number of calls of [Device.Pause].
func (d *Device) Resume() { d.turns.resume() }

// Close ends runs in progress, and frees every program and buffer.
func (d *Device) Close() error {
	d.mu.Lock()
	wasClosed := d.closed
	d.closed = true
	programs, buffers := slices.Collect(maps.Keys(d.programs)), slices.Collect(maps.Keys(d.buffers))
	d.pages.Close()
	d.mu.Unlock()
	if wasClosed {
		return nil
	}
	d.turns.close()
	d.pool.Close()
	d.disk.close()
	for _, p := range programs {
		p.Free()
	}
	for _, b := range buffers {
		b.Free()
	}
	return nil
}

// reserve returns zeroed memory. The caller holds d.mu.
func (d *Device) reserve(size int64) ([]byte, error) {
	switch {
	case d.closed:
		return nil, errClosed
	case size > d.capacity-d.held:
		return nil, fmt.Errorf("%w: %d bytes are needed, and the cpu has %d of %d left", devices.ErrOutOfMemory, size, d.capacity-d.held, d.capacity)
	case size == 0:
		return nil, nil
	}
	block, err := d.pages.Alloc(int(size))
	if err != nil {
		return nil, fmt.Errorf("%w: the system refused %d bytes: %w", devices.ErrOutOfMemory, size, err)
	}
	d.held += size
	return block, nil
}

// release undoes reserve. The caller holds d.mu.
func (d *Device) release(block []byte) {
	if len(block) > 0 {
		d.pages.Free(block)
		d.held -= int64(len(block))
	}
}
