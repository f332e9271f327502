//go:build cuda

package cuda

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"gorgonia.org/cu"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/host"
)

type device struct {
	card
	build   build
	thread  *thread
	kernels *kernels // for the thread alone
	staging chan *staging
	memory  int64
	closed  atomic.Bool

	mu       sync.Mutex // also guards each buffer's users
	programs map[*program]bool
}

func newDevice(c card) (*device, error) {
	t, err := startThread(c)
	if err != nil {
		return nil, err
	}
	d := &device{card: c, build: buildFor(c.capability), thread: t, programs: map[*program]bool{}}
	d.kernels = &kernels{build: d.build, sharedLimit: c.sharedLimit, modules: map[string]cu.Module{}, functions: map[kernel]cu.Function{}}
	d.staging = make(chan *staging, stagingCount)
	if err := t.do(d.start); err != nil {
		t.close()
		return nil, err
	}
	return d, nil
}

func (d *device) start() (err error) {
	if _, d.memory, err = cu.MemInfo(); err != nil {
		return err
	}
	for range stagingCount {
		s, err := newStaging()
		if err != nil {
			return err
		}
		d.staging <- s
	}
	// A driver that cannot compile the kernels should say so now.
	_, err = d.kernels.module(basicModule)
	return err
}

func (d *device) Info() devices.Info {
	info := devices.Info{
		Name: d.name, Kind: "cuda", Description: d.String(), Tier: d.build.target, Memory: d.memory, Unified: d.integrated,
		Ops: map[graph.Op][]graph.Type{}, Features: slices.Clone(features),
	}
	// A device that is lost or closed has no free memory.
	_ = d.thread.do(func() (err error) {
		if info.FreeMemory, _, err = cu.MemInfo(); err == nil && d.integrated {
			// The driver counts the system's file cache as taken, though it would make way.
			info.FreeMemory = max(info.FreeMemory, min(host.ReadMemory().Available, d.memory))
		}
		return err
	})
	for op, l := range lowerings {
		info.Ops[op] = slices.Clone(l.types)
	}
	return info
}

func (d *device) Close() error {
	d.mu.Lock()
	wasClosed := d.closed.Swap(true)
	programs := slices.Collect(maps.Keys(d.programs))
	d.mu.Unlock()
	if wasClosed {
		return nil
	}
	for _, p := range programs {
		p.Free()
	}
	// Pinned memory goes with the context, so no copy may be using it.
	for range stagingCount {
		<-d.staging
	}
	close(d.staging)
	d.thread.close()
	return nil
}
