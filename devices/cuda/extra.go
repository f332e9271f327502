//go:build cuda

package cuda

import "github.com/weft/weft/graph"

// extraLowerings are the operations whose kernels are in extra.cu.
var extraLowerings = map[graph.Op]lowering{
	graph.OpScatter:         {onlyF32, (*queue).scatter, nil},
	graph.OpIm2Col:          {onlyF32, (*queue).slide, nil},
	graph.OpCol2Im:          {onlyF32, (*queue).slide, nil},
	graph.OpMaxPool:         {onlyF32, (*queue).slide, nil},
	graph.OpAvgPool:         {onlyF32, (*queue).slide, nil},
	graph.OpClamp:           {onlyF32, (*queue).clamp, nil},
	graph.OpQuantizeRows:    {[]graph.Type{graph.Q4_0, graph.Q8_0}, (*queue).quantizeRows, nil},
	graph.OpMaskedAttention: {onlyF32, (*queue).attendMasked, nil},
}

func (q *queue) scatter(s *step) {
	args := q.operation(s)
	args.limit, args.depth = args.extents[0], q.extents(s.reads[0])[0]
	// Each of a row's threads reads all its indices, so only long results get many.
	args.extents[0] = min(args.limit, max(32, min(args.limit/args.depth, 1<<16)))
	launch(q, kernel{extraModule, "scatter"}, q.device.eachElement(args.extents), args)
}

// slide computes the operations on windows of images.
func (q *queue) slide(s *step) {
	p, from, name := s.node.Patches(), q.extents(s.reads[0]), string(s.op())
	lengths := from[:2]
	switch s.op() {
	case graph.OpCol2Im:
		lengths = from[1:3]
	case graph.OpMaxPool, graph.OpAvgPool:
		name = "pool"
	}
	along := func(axis int) sweepArgs {
		return sweepArgs{p.Kernel[axis], p.Strides[axis], p.Padding[axis], p.Dilation[axis], lengths[axis]}
	}
	args := windowsArgs{q.operation(s), along(0), along(1)}
	args.op.kind, args.op.bias = flag(s.op() == graph.OpMaxPool), s.node.Attrs().Bias
	launch(q, kernel{extraModule, name}, q.device.eachElement(args.op.extents), args)
}

func (q *queue) clamp(s *step) {
	args := q.operation(s)
	launch(q, kernel{extraModule, "clamp_elements"}, q.device.eachElement(args.extents), args)
}

func (q *queue) quantizeRows(s *step) { q.writeRows(s, kernel{extraModule, "quantize_rows"}) }

func (q *queue) attendMasked(s *step) {
	const warps = 8
	const threads, shared = 32 * warps, 128 + 4*32*warps*warps
	e, keys := q.extents(s.node), q.extents(s.reads[1])
	args := maskedArgs{op: q.operation(s), group: e[1] / keys[2]}
	args.op.depth, args.op.limit, args.op.scale = keys[0], keys[1], s.node.Attrs().Scale
	if len(s.reads) > 3 {
		args.mask = q.view(s.reads[3])
	}
	launch(q, kernel{extraModule, "attend_masked"}, line(min(e.Rows(), q.device.mostBlocks()), threads, shared), args)
}
