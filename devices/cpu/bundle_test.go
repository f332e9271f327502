package cpu_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu/internal/tier"
	"github.com/weft/weft/graph"
)

// tangle builds products, norms and functions of two operands, which mostly read
// recent results, so that many fuse and the arena reuses memory at once. If apart,
// an output after each node keeps it from fusing and from losing its memory early.
func tangle(seed uint64, apart bool) *graph.Graph {
	const n = 256
	g := &grower{Rand: rand.New(rand.NewPCG(seed, 2)), b: graph.NewBuilder()}
	rows := pick[int64](g, 1, 3, 10)
	constant := func(t graph.Type, shape ...int64) *graph.Tensor {
		return g.b.Constant(g.name(), random(g.Uint64(), t, shape...))
	}
	chosen := g.b.Constant("chosen", graph.Ints([]int32{1, 0, 1, 1, 0, 1, 1, 1, 0, 0}[:rows], 1, rows))
	all := []*graph.Tensor{constant(graph.F32, n, 1, rows).Scale(1, 0)}
	recent := func() *graph.Tensor { return all[max(len(all)-1-pick(g, 0, 0, 1, 1, 2, 3), 0)] }
	x, types := all[0], []graph.Type{graph.Q4_0, graph.Q8_0, graph.Q4_K, graph.F16}
	typ, experts := pick(g, types...), g.IntN(3) == 0
	for range 10 {
		var y *graph.Tensor
		switch typ = pick(g, typ, typ, typ, pick(g, types...)); g.IntN(7) {
		case 0, 1, 2:
			if x = pick(g, x, x, recent()); experts {
				y = g.b.MatMulExperts(constant(typ, n, n, 2), x, chosen)
			} else {
				y = g.b.MatMul(constant(typ, n, n), x)
			}
		case 3:
			y = recent().RMSNorm(nil, 1e-5)
			x = y
		case 4:
			y = recent().Add(pick(g, constant(graph.F32, n), recent().Slice(2, 0, 1)))
		default:
			y = g.b.Apply(pick(g, graph.OpSwiGLU, graph.OpSub), graph.Attrs{}, recent(), recent())
		}
		if all = append(all, y); apart {
			g.b.Output(fmt.Sprint("apart", len(all)), y)
		}
	}
	g.b.Output("y", all[len(all)-1].Concat(recent(), 0).Concat(pick(g, all...), 0))
	return must(g.b.Build())
}

func FuzzFusionChangesNoBit(f *testing.F) {
	for seed := range uint64(300) {
		f.Add(seed)
	}
	d := open(f, tier.Best(), 2)
	f.Fuzz(func(t *testing.T, seed uint64) {
		result := func(apart bool) []float32 {
			p := must(devices.Load(d, tangle(seed, apart)))
			defer p.Free()
			out := must(p.Run(t.Context(), nil))
			return out[len(out)-1].Floats()
		}
		if slices.Compare(result(false), result(true)) != 0 {
			t.Error("the nodes give other results together than apart")
		}
	})
}

// stopwatch is ports that note which nodes ran as one.
type stopwatch struct {
	fixedPorts
	steps []string
	times []time.Time
}

func (s *stopwatch) Computed(nodes []*graph.Node, start, end time.Time) {
	var ops []string
	for _, n := range nodes {
		ops = append(ops, string(n.Op()))
	}
	s.steps, s.times = append(s.steps, strings.Join(ops, " ")), append(s.times, start, end)
}

func TestATimerHearsOfEveryNodeAndOfWhatFused(t *testing.T) {
	b := graph.NewBuilder()
	weight := func(name string) *graph.Tensor { return b.Constant(name, random(1, graph.Q4_0, 64, 64)) }
	x := b.Constant("x", random(2, graph.F32, 64)).ReLU()
	h := x.RMSNorm(nil, 1e-5)
	b.Output("y", x.Add(b.MatMul(weight("down"), b.MatMul(weight("gate"), h).SwiGLU(b.MatMul(weight("up"), h)))))
	p, s := must(devices.Load(open(t, tier.Best(), 2), must(b.Build()))), &stopwatch{times: []time.Time{time.Now()}}
	must(0, p.Compute(t.Context(), nil, s))

	if want := []string{"relu", "rms_norm matmul matmul swiglu", "matmul add"}; !slices.Equal(s.steps, want) {
		t.Errorf("the steps are %q, want %q", s.steps, want)
	}
	if !slices.IsSortedFunc(append(s.times, time.Now()), time.Time.Compare) {
		t.Errorf("the times are out of order: %v", s.times)
	}
}
