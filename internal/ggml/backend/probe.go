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

// prober tries small graphs on a server, beside weft's own CPU. It keeps its first error.
type prober struct {
	connect   func(context.Context) (net.Conn, error)
	reference devices.Device
	server    *Device // nil after a crash
	timeouts  int
	err       error
}

// Probe finds what a server's back end computes rightly, since the protocol cannot ask.
// A server aborts at a kernel that it lacks, so connect must start a fresh one each time.
func Probe(ctx context.Context, connect func(context.Context) (net.Conn, error)) (_ *Support, err error) {
	reference, err := cpu.New(cpu.Options{Threads: 1})
	if err != nil {
		return nil, err
	}
	p := &prober{connect: connect, reference: reference}
	defer func() {
		p.hangUp()
		err = errors.Join(err, reference.Close())
	}()
	all := lowerable(func(graph.Type) bool { return true })
	works := func(s Support, build func(*trial)) bool {
		s.Ops = all
		return p.works(ctx, &s, build)
	}
	if !works(Support{}, func(t *trial) { t.op(graph.OpCopy, graph.F32) }) && p.err == nil {
		return nil, errors.New("its back end cannot even copy a tensor, so it is of no use alone")
	}
	found := &Support{Ops: map[graph.Op][]graph.Type{}}
	slow := map[graph.Type]bool{} // a quantised type's kernels share its decoder, so one wait is enough
	for _, op := range slices.Sorted(maps.Keys(all)) {
		for _, typ := range all[op] {
			if timeouts := p.timeouts; !slow[typ] && works(Support{}, func(t *trial) { t.op(op, typ) }) {
				found.Ops[op] = append(found.Ops[op], typ)
			} else if p.timeouts > timeouts && typ.Quantized() {
				slow[typ] = true
			}
		}
	}
	for _, h := range forEachCache(slices.Concat(commonHeads, otherHeads)) {
		group := leastWorking(func(group int64) bool {
			return works(Support{Attention: []flashKernel{{h, 1}}}, func(t *trial) { t.flash(h, group) })
		})
		if group > 0 {
			found.Attention = append(found.Attention, flashKernel{h, group})
		}
	}
	for _, kind := range recurrences {
		if works(Support{Recurrences: []recurrence{kind}}, func(t *trial) { t.linear(kind) }) {
			found.Recurrences = append(found.Recurrences, kind)
		}
	}
	found.AnyLayout = works(Support{Attention: found.Attention, AnyLayout: true}, (*trial).oddLayouts)
	if p.err != nil {
		return nil, p.err
	}
	found.Doubtful = p.timeouts > 0
	return found, nil
}

// leastWorking finds the least group of heads, a power of two, that a kernel takes, or 0.
func leastWorking(works func(group int64) bool) int64 {
	const greatest = 32
	if works(1) {
		return 1
	}
	least := int64(0)
	for group := int64(greatest); group > 1 && works(group); group /= 2 {
		least = group
	}
	return least
}

// works reports whether the server, if it is taken to have some support, agrees with the CPU on a graph.
func (p *prober) works(ctx context.Context, s *Support, build func(*trial)) bool {
	fresh := p.server == nil
	agrees, err := p.try(ctx, s, build)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded) && errors.Is(err, devices.ErrLost):
		p.hangUp()
		p.timeouts++
	case errors.Is(err, devices.ErrLost):
		// On a used server, an earlier graph may be to blame.
		if p.hangUp(); !fresh {
			return p.works(ctx, s, build)
		}
	case err != nil && !errors.Is(err, devices.ErrUnsupported):
		p.err = err
	}
	return agrees
}

func (p *prober) try(ctx context.Context, s *Support, build func(*trial)) (agrees bool, err error) {
	if p.err == nil && p.server == nil {
		p.err = p.open(ctx)
	}
	if p.err != nil {
		return false, nil //nolint:nilerr // Probe returns it
	}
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
	p.server.support = s
	got, err := runOnce(ctx, p.server, g)
	return err == nil && slices.EqualFunc(got, want, agree), err
}

func (p *prober) open(ctx context.Context) error {
	conn, err := p.connect(ctx)
	if err == nil {
		// A kernel that takes longer than this to compile would lose the device in a real run.
		p.server, err = Open(conn, Options{Name: "the probed server", Patience: DefaultPatience})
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
