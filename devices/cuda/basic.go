//go:build cuda

package cuda

import (
	"math/bits"
	"slices"

	"gorgonia.org/cu"

	"github.com/weft/weft/devices/cuda/internal/driver"
	"github.com/weft/weft/graph"
)

// In the order of basic.cu's Map and Reduce.
var (
	mapKinds = []graph.Op{
		graph.OpAdd, graph.OpSub, graph.OpMul, graph.OpDiv, graph.OpScale,
		graph.OpReLU, graph.OpGELU, graph.OpSiLU, graph.OpTanh, graph.OpGELUErf,
		graph.OpSqrt, graph.OpExp, graph.OpErf, graph.OpStep, graph.OpSigmoid, graph.OpSoftplus, graph.OpSwiGLU,
	}
	reduceKinds = []graph.Op{graph.OpSum, graph.OpMean, graph.OpLogSumExp, graph.OpSoftmax, graph.OpRMSNorm, graph.OpLayerNorm}
)

func powerOfTwo(atLeast int64) int64 { return 1 << bits.Len64(uint64(atLeast-1)) }

// mostBlocks bounds the grid of a kernel that loops over its work.
func (d *device) mostBlocks() int64 { return 64 * d.multiprocessors }

func (q *queue) view(n *graph.Node) view {
	v := view{q.address(n), n.Strides()}
	for axis, d := range n.Shape() {
		if d == 1 {
			v.strides[axis] = 0
		}
	}
	return v
}

// operation describes a step whose work has the shape of its result.
func (q *queue) operation(s *step) operationArgs {
	n := s.node
	args := operationArgs{
		out: q.view(n), extents: q.extents(n), fault: q.fault(s),
		fromType: int32(s.reads[0].Type()), toType: int32(n.Type()),
	}
	views := []*view{&args.a, &args.b, &args.c}
	for i, to := range views[:min(len(views), len(s.reads))] {
		*to = q.view(s.reads[i])
	}
	return args
}

// eachElement is the launch of a kernel that visits each element of e, which has some.
func (d *device) eachElement(e graph.Extents) driver.Geometry {
	const threads = 256
	width, most := min(threads, powerOfTwo(e[0])), d.mostBlocks()
	down := min(divideUp(e.Rows(), threads/width), most)
	across := min(divideUp(e[0], width), divideUp(most, down))
	return driver.Geometry{Grid: [2]int64{across, down}, Block: [2]int64{width, threads / width}}
}

// overElements launches a basic kernel that visits each element of args.extents.
func (q *queue) overElements(name string, args operationArgs) {
	if e := graph.Extents(args.extents); e.Elements() > 0 {
		launch(q, kernel{basicModule, name}, q.device.eachElement(e), args)
	}
}

func (q *queue) round(s *step) { q.overElements("round_elements", q.operation(s)) }

func (q *queue) mix(s *step) {
	args := q.operation(s)
	args.depth = q.extents(s.reads[0])[1]
	q.overElements("mix", args)
}

func (q *queue) steer(s *step) {
	const threads = 256
	places := s.reads[graph.SteerPlaces]
	args := steeringArgs{q.operation(s), q.view(places), q.view(s.reads[graph.SteerChanges]), q.extents(places)[1], s.node.Attrs().Start}
	args.op.limit = q.extents(s.reads[graph.SteerMasks])[1]
	launch(q, kernel{basicModule, "mask_logits"}, q.device.eachElement(args.op.extents), args)
	if args.edits > 0 {
		launch(q, kernel{basicModule, "edit_logits"}, line(min(divideUp(args.edits, threads), q.device.mostBlocks()), threads, 0), args)
	}
}

func (q *queue) mapElements(s *step) {
	args, attrs := q.operation(s), s.node.Attrs()
	args.kind, args.scale, args.bias = int32(slices.Index(mapKinds, s.op())), attrs.Scale, attrs.Bias
	q.overElements("map_elements", args)
}

func (q *queue) copy(s *step) {
	args, t := q.operation(s), s.node.Type()
	if args.fromType != args.toType {
		q.decodeElements("convert_rows", args)
		return
	}
	args.extents[0], args.limit = args.extents[0]/t.BlockLen(), t.BlockBytes()
	q.overElements("copy_blocks", args)
}

func (q *queue) concat(s *step) {
	out, axis := q.view(s.node), s.node.Attrs().Axis
	for _, part := range s.reads {
		e := q.extents(part)
		q.overElements("copy_blocks", operationArgs{out: out, a: q.view(part), extents: e, limit: 4})
		out.data += cu.DevicePtr(e[axis] * out.strides[axis])
	}
}

func (q *queue) getRows(s *step) {
	args := q.operation(s)
	args.limit = q.extents(s.reads[0])[1]
	q.decodeElements("convert_rows", args)
}

func (q *queue) setRows(s *step) { q.writeRows(s, kernel{basicModule, "set_rows"}) }

func (q *queue) writeRows(s *step, k kernel) {
	const threads, mostClasses = 256, 64
	args := q.operation(s)
	args.a, args.b, args.limit, args.extents = args.b, args.c, args.extents[1], q.extents(s.reads[1])
	if args.extents[1] == 0 {
		return
	}
	g := line(min(divideUp(args.extents[0]/s.node.Type().BlockLen(), threads), q.device.multiprocessors), threads, 0)
	g.Grid[1] = min(args.extents[1], mostClasses)
	launch(q, k, g, args)
}

func (q *queue) gather(s *step) {
	args := q.operation(s)
	args.limit = q.extents(s.reads[0])[0]
	q.overElements("gather", args)
}

func (q *queue) rope(s *step) {
	args := q.operation(s)
	args.limit, args.halves = q.extents(s.reads[2])[0], flag(s.node.Attrs().Halves)
	q.overElements("rope", args)
}

func (q *queue) reduceRows(s *step) {
	args, e := q.operation(s), q.extents(s.reads[0])
	args.extents, args.kind, args.bias = e, int32(slices.Index(reduceKinds, s.op())), s.node.Attrs().Epsilon
	threads := min(1024, roundUp(e[0]/8+1, 32))
	launch(q, kernel{basicModule, "reduce_rows"}, line(min(e.Rows(), q.device.mostBlocks()), threads, 128), args)
}

func (q *queue) sinkhorn(s *step) {
	args, e, most := q.operation(s), q.extents(s.node), q.device.mostBlocks()
	args.depth, args.bias = s.node.Attrs().Count, s.node.Attrs().Epsilon
	if matrices := e[2] * e[3]; e[0] == 4 {
		launch(q, kernel{basicModule, "sinkhorn_4"}, line(min(divideUp(matrices, 32), most), 32, 0), args)
	} else {
		launch(q, kernel{basicModule, "sinkhorn"}, line(min(matrices, most), e[0], 0), args)
	}
}

// A round of selection keeps the best of each piece of this many values.
const selectionPiece = 2 * graph.MaxTopK

// keptKeys is the size of the first round's results, and so the most of any round's.
func keptKeys(s *step) int64 {
	e := s.reads[0].Shape().Max()
	if e[0] <= selectionPiece {
		return 0
	}
	return 8 * e.Rows() * divideUp(e[0], selectionPiece) * s.node.Shape()[0].Max()
}

func selectionScratch(_ *device, s *step) int64 { return 2 * keptKeys(s) }

func (q *queue) selectBest(s *step) {
	count, e := q.extents(s.node)[0], q.extents(s.reads[0])
	args := selectionArgs{op: q.operation(s), count: int32(count), run: int32(powerOfTwo(count))}
	for round := int64(0); ; round++ {
		piece := min(selectionPiece, powerOfTwo(max(e[0], 1)))
		pieces := max(1, divideUp(e[0], piece))
		if pieces == 2 { // one block can take both, and save a round
			piece, pieces = 2*piece, 1
		}
		args.op.extents, args.piece, args.pieces, args.earlier, args.kept = e, int32(piece), int32(pieces), args.kept, 0
		if pieces > 1 {
			args.kept = q.scratch(s) + cu.DevicePtr(round%2*keptKeys(s))
		}
		g := line(min(e.Rows()*pieces, q.device.mostBlocks()), max(32, piece/4), 12*piece)
		if launch(q, kernel{basicModule, "select_best"}, g, args); pieces == 1 {
			return
		}
		e[0] = pieces * count
	}
}
