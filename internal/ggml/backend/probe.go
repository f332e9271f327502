package backend

import (
	"context"
	"errors"
	"maps"
	"math"
	"net"
	"os"
	"slices"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/quant"
)

// ProbeVersion changes whenever [Probe] would answer otherwise.
const ProbeVersion = 2

// outcome is what a server made of a graph.
type outcome int

const (
	right outcome = iota
	wrong
	crashed
	tooSlow
)

// prober tries small graphs on a server, beside weft's own CPU. It keeps its first error.
type prober struct {
	connect   func(context.Context) (net.Conn, error)
	reference devices.Device
	ops       map[graph.Op][]graph.Type // all that have a lowering
	server    *Device                   // nil after a crash
	found     Support
	err       error
}

// Probe finds what a server's back end computes rightly, since the protocol cannot ask.
// A server aborts at a kernel that it lacks, so connect must start a fresh one each time.
func Probe(ctx context.Context, connect func(context.Context) (net.Conn, error)) (_ *Support, err error) {
	reference, err := cpu.New(cpu.Options{Threads: 1})
	if err != nil {
		return nil, err
	}
	p := &prober{connect: connect, reference: reference, ops: lowerable(func(graph.Type) bool { return true })}
	defer func() {
		p.hangUp()
		err = errors.Join(err, reference.Close())
	}()
	if p.try(ctx, Support{}, func(t *trial) { t.op(graph.OpCopy, graph.F32) }) != right && p.err == nil {
		return nil, errors.New("its back end cannot even copy a tensor, so it is of no use alone")
	}
	p.findOps(ctx)
	for _, h := range forEachCache(slices.Concat(commonHeads, otherHeads)) {
		if group := p.leastGroup(ctx, h); group > 0 {
			p.found.Attention = append(p.found.Attention, flashKernel{h, group})
		}
	}
	for _, kind := range recurrences {
		if p.try(ctx, Support{Recurrences: []recurrence{kind}}, func(t *trial) { t.linear(kind) }) == right {
			p.found.Recurrences = append(p.found.Recurrences, kind)
		}
	}
	p.found.AnyLayout = p.try(ctx, Support{Attention: p.found.Attention, AnyLayout: true}, (*trial).oddLayouts) == right
	if p.err != nil {
		return nil, p.err
	}
	return &p.found, nil
}

func (p *prober) findOps(ctx context.Context) {
	p.found.Ops = map[graph.Op][]graph.Type{}
	slow := map[graph.Type]bool{} // a quantised type's kernels share its decoder, so one wait is enough
	for _, op := range slices.Sorted(maps.Keys(p.ops)) {
		for _, typ := range p.ops[op] {
			if slow[typ] {
				continue
			}
			got := p.try(ctx, Support{}, func(t *trial) { t.op(op, typ) })
			if slow[typ] = got == tooSlow && typ.Quantized(); got == right {
				p.found.Ops[op] = append(p.found.Ops[op], typ)
			}
		}
	}
}

// leastGroup finds the least group of heads, a power of two, that flash attention takes, or 0.
func (p *prober) leastGroup(ctx context.Context, h head) (least int64) {
	const greatest = 32
	try := func(group int64) outcome {
		return p.try(ctx, Support{Attention: []flashKernel{{h, 1}}}, func(t *trial) { t.flash(h, group) })
	}
	if got := try(1); got == right {
		return 1
	} else if got != crashed {
		return 0
	}
	for group := int64(greatest); group > 1 && try(group) == right; group /= 2 {
		least = group
	}
	return least
}

// try runs a graph on a server that is taken to have every operation, and the kernels of s.
func (p *prober) try(ctx context.Context, s Support, build func(*trial)) outcome {
	fresh := p.server == nil
	if p.err == nil && fresh {
		p.err = p.open(ctx)
	}
	if p.err != nil {
		return wrong
	}
	s.Ops, p.server.support = p.ops, &s
	switch agrees, err := p.compare(ctx, build); {
	case agrees:
		return right
	case errors.Is(err, devices.ErrLost):
		if p.hangUp(); errors.Is(err, os.ErrDeadlineExceeded) {
			p.found.Doubtful = true
			return tooSlow
		} else if !fresh { // an earlier graph may be to blame
			return p.try(ctx, s, build)
		}
		return crashed
	case !errors.Is(err, devices.ErrUnsupported):
		p.err = err
	}
	return wrong
}

func (p *prober) compare(ctx context.Context, build func(*trial)) (agrees bool, err error) {
	t := newTrial(p.server.required)
	build(t)
	g, err := t.Build()
	if err != nil {
		return false, err
	}
	want, err := runOnce(ctx, p.reference, g)
	if err != nil {
		return false, err
	}
	got, err := runOnce(ctx, p.server, g)
	return err == nil && slices.EqualFunc(got, want, agree), err
}

func (p *prober) open(ctx context.Context) error {
	conn, err := p.connect(ctx)
	if err != nil {
		return err
	}
	if p.server, err = Open(conn, Options{Name: "the probed server", Patience: DefaultPatience}); err == nil {
		p.server.conn.compiling = 0 // that time is for a real run, which compiles many kernels
	}
	return err
}

func (p *prober) hangUp() {
	if p.server != nil {
		_ = p.server.Close() // it holds nothing that matters
		p.server = nil
	}
}

func runOnce(ctx context.Context, d devices.Device, g *graph.Graph) ([]graph.Data, error) {
	loaded, err := devices.Load(d, g)
	if err != nil {
		return nil, err
	}
	defer loaded.Free()
	return loaded.Run(ctx, nil)
}

// agree allows for activations that were rounded otherwise, and for nothing like a missing kernel.
func agree(got, want graph.Data) bool {
	const allowed = 0.05 // of the length of the result
	if want.Type == graph.I32 {
		return slices.Equal(got.Bytes, want.Bytes)
	}
	decoded := func(d graph.Data) []float32 {
		values := make([]float32, int64(len(d.Bytes))/d.Type.BlockBytes()*d.Type.BlockLen())
		quant.Decode(d.Type, values, d.Bytes)
		return values
	}
	var off, length float64
	wanted := decoded(want)
	for i, x := range decoded(got) {
		if y := wanted[i]; !math.IsInf(float64(y), 0) {
			off, length = math.Hypot(off, float64(x-y)), math.Hypot(length, float64(y))
		} else if x != y {
			return false
		}
	}
	return off <= allowed*length
}
