//go:build cuda

package cuda

import (
	"context"
	"maps"
	"slices"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cuda/internal/driver"
	"github.com/weft/weft/graph"
)

// lowering is how the device computes one operation.
type lowering struct {
	types   []graph.Type // as devices.OperandType gives them
	enqueue func(*queue, *step)
	scratch func(*device, *step) int64 // nil if it needs none
}

var (
	onlyF32    = []graph.Type{graph.F32}
	floatTypes = []graph.Type{graph.F32, graph.F16, graph.BF16}
)

var lowerings = func() map[graph.Op]lowering {
	all := map[graph.Op]lowering{
		graph.OpCopy:          {append(slices.Clone(weightTypes), graph.I32), (*queue).copy, nil},
		graph.OpConcat:        {onlyF32, (*queue).concat, nil},
		graph.OpGetRows:       {weightTypes, (*queue).getRows, nil},
		graph.OpSetRows:       {floatTypes, (*queue).setRows, nil},
		graph.OpGather:        {onlyF32, (*queue).gather, nil},
		graph.OpRoPE:          {onlyF32, (*queue).rope, nil},
		graph.OpArgmax:        {onlyF32, (*queue).selectBest, selectionScratch},
		graph.OpTopK:          {onlyF32, (*queue).selectBest, selectionScratch},
		graph.OpMatMul:        {weightTypes, (*queue).multiply, productScratch},
		graph.OpMatMulExperts: {weightTypes, (*queue).multiply, productScratch},
		graph.OpMix:           {onlyF32, (*queue).mix, nil},
		graph.OpSteer:         {onlyF32, (*queue).steer, nil},
		graph.OpRound:         {onlyF32, (*queue).round, nil},
		graph.OpSinkhorn:      {onlyF32, (*queue).sinkhorn, nil},
	}
	maps.Copy(all, extraLowerings)
	maps.Copy(all, pagedLowerings)
	maps.Copy(all, recurrentLowerings)
	for _, op := range mapKinds {
		all[op] = lowering{onlyF32, (*queue).mapElements, nil}
	}
	for _, op := range reduceKinds {
		all[op] = lowering{onlyF32, (*queue).reduceRows, nil}
	}
	return all
}()

// features is every option but paged experts, which stay in the host's files.
var features = []graph.Feature{
	graph.FeatureLargeHeads, graph.FeatureValueSize, graph.FeatureLatent, graph.FeatureSharedCache, graph.FeatureSinks,
	graph.FeatureSoftCap, graph.FeatureLast, graph.FeatureBidirectionalWindow, graph.FeatureIndexMatrix,
}

func (s *step) op() graph.Op {
	if s.product != nil {
		return s.product.node.Op()
	}
	return s.node.Op()
}

// modulesOf lists the modules beyond the basic one that a step may launch from.
func (d *device) modulesOf(s *step) []string {
	switch op := s.op(); {
	case extraLowerings[op].types != nil:
		return []string{extraModule}
	case recurrentLowerings[op].types != nil:
		return []string{recurrentModule}
	case pagedLowerings[op].types != nil:
		return pagedModules(s)
	case s.product == nil:
		return nil
	}
	return d.productModules(s)
}

// queue puts one run's work on a program's stream, and keeps the first error.
// It is used on the thread.
type queue struct {
	*program
	params      []int64
	afterKernel bool // the latest work is a kernel, not a copy
	err         error
}

func (p *program) enqueue(ctx context.Context, s *stage, params []int64) error {
	q := &queue{program: p, params: params}
	for _, step := range s.steps {
		if q.err == nil {
			q.err = ctx.Err()
		}
		switch {
		case q.err != nil:
			return q.err
		case q.extents(step.node).Elements() == 0:
		case step.isPort():
			q.transfer(step)
		default:
			lowerings[step.op()].enqueue(q, step)
		}
	}
	if q.err != nil || !s.waits {
		return q.err
	}
	return cu.MemcpyDtoHAsync(unsafe.Pointer(&p.pinned[0]), p.work, 4, p.stream)
}

func (q *queue) transfer(port *step) {
	host, size := unsafe.Pointer(&q.pinned[port.staged]), devices.Span(port.node, q.params)
	if q.afterKernel = false; port.node.Op() == graph.OpInput {
		q.err = cu.MemcpyHtoDAsync(q.address(port.node), host, size, q.stream)
	} else {
		q.err = cu.MemcpyDtoHAsync(host, q.address(port.node), size, q.stream)
	}
}

func launch[Args kernelArgs](q *queue, k kernel, g driver.Geometry, args Args) {
	if q.err != nil {
		return
	}
	var f cu.Function
	if f, q.err = q.device.kernels.function(k); q.err != nil {
		return
	}
	g.Early = q.device.build.overlaps && q.afterKernel && !portable(k.module)
	q.afterKernel = true
	q.err = launchError(k.name, driver.Launch(f, g, q.stream, unsafe.Pointer(&args)))
}

// line is a launch of blocks in one dimension.
func line(blocks, threads, shared int64) driver.Geometry {
	return driver.Geometry{Grid: [2]int64{blocks, 1}, Block: [2]int64{threads, 1}, Shared: shared}
}

func (q *queue) extents(n *graph.Node) graph.Extents { return n.Shape().At(q.params) }

// address is null for no node.
func (q *queue) address(n *graph.Node) cu.DevicePtr {
	if n == nil {
		return 0
	}
	return q.addresses[n.Root().Index()] + cu.DevicePtr(n.Offset())
}

func (q *queue) scratch(s *step) cu.DevicePtr { return q.work + cu.DevicePtr(arenaOffset+s.scratch) }

func (q *queue) fault(s *step) fault { return fault{q.work, int64(s.node.Index())} }
