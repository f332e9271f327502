package cpu_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu/internal/tier"
	"github.com/weft/weft/graph"
)

// grower builds a random graph, with operands that have odd layouts.
type grower struct {
	*rand.Rand
	b      *graph.Builder
	rows   graph.Dim
	leaves int
}

func pick[T any](g *grower, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g *grower) dim() graph.Dim  { return pick(g, 1, 1, 2, 3, 7, g.rows) }
func (g *grower) long() graph.Dim { return pick(g, g.dim(), 17, 64, 100, 2100) }
func (g *grower) name() string    { g.leaves++; return fmt.Sprint("t", g.leaves) }

func (g *grower) leaf(t graph.Type, dims ...graph.Dim) *graph.Tensor {
	if slices.Contains(dims, g.rows) || g.IntN(3) == 0 {
		return g.b.Input(g.name(), t, dims...)
	}
	return g.b.Weight(g.name(), nil, t, dims...)
}

// operand is a leaf, or a view whose strides may be 0, overlap or leave gaps.
func (g *grower) operand(t graph.Type, dims ...graph.Dim) *graph.Tensor {
	if g.IntN(2) == 0 {
		return g.leaf(t, dims...)
	}
	offset := g.Int64N(3)
	span, strides := offset+1, make([]int64, len(dims))
	for axis, d := range dims {
		count, stride := d.Max(), pick(g, 0, 1, span, span+1)
		if axis == 0 && (t.Quantized() || g.IntN(4) > 0) {
			count, stride = count/t.BlockLen(), 1
		}
		span, strides[axis] = span+max(count-1, 1)*stride, stride*t.BlockBytes()
	}
	return g.leaf(t, graph.Dim(span*t.BlockLen())).View(offset*t.BlockBytes(), dims, strides)
}

func (g *grower) anyMatrix(dims ...graph.Dim) *graph.Tensor {
	t := pick(g, slices.DeleteFunc(graph.Types(), func(t graph.Type) bool { return t == graph.I32 })...)
	if t.Quantized() {
		dims[0] = graph.Dim(t.BlockLen() * pick[int64](g, 1, 3))
	}
	return g.operand(t, dims...)
}

func (g *grower) source() *graph.Tensor {
	switch g.IntN(13) {
	case 0:
		w := g.anyMatrix(g.long(), pick(g, g.dim(), 16, 35), pick[graph.Dim](g, 1, 1, 2))
		x := g.operand(graph.F32, w.Shape()[0], pick(g, g.dim(), 20), pick[graph.Dim](g, 1, 2)*w.Shape()[2], g.dim())
		return g.b.MatMul(w, x).Add(g.b.MatMul(w, x))
	case 1:
		return g.anyMatrix(g.long(), g.dim()).GetRows(g.operand(graph.I32, g.dim(), pick(g, 1, g.dim())))
	case 2:
		cols, count := g.long(), g.dim()
		table := g.operand(pick(g, graph.F32, graph.F16, graph.BF16), cols, g.dim())
		return table.SetRows(g.operand(graph.F32, cols, count), g.operand(graph.I32, count)).Copy(graph.F32)
	case 3:
		return g.attention()
	case 4:
		return g.anyMatrix(g.long(), g.dim(), g.dim()).Copy(graph.F32)
	case 5:
		w, used, rows := g.anyMatrix(g.long(), pick[graph.Dim](g, 1, 16, 35), pick[graph.Dim](g, 2, 3)), pick[graph.Dim](g, 1, 3), g.dim()
		x, chosen := g.operand(graph.F32, w.Shape()[0], pick(g, 1, used), rows), g.operand(graph.I32, used, rows)
		return g.b.MatMulExperts(w, x, chosen).SwiGLU(g.b.MatMulExperts(w, x, chosen)).Mix(g.operand(graph.F32, used, rows))
	case 6:
		rows, edits := g.dim(), g.dim()
		return g.operand(graph.F32, g.long(), rows).Steer(graph.Steering{
			Masks: g.operand(graph.I32, 67, g.dim()), MaskOfRow: g.operand(graph.I32, rows),
			Places: g.operand(graph.I32, 2, edits), Changes: g.operand(graph.F32, 2, edits), Start: pick[int64](g, 0, 0, 32),
		})
	case 7:
		return g.maskedAttention()
	case 8:
		cols, count := pick[graph.Dim](g, 32, 96), g.dim()
		table := g.operand(pick(g, graph.Q4_0, graph.Q8_0), cols, g.dim())
		return table.QuantizeRows(g.operand(graph.F32, cols, count).Tanh(), g.operand(graph.I32, count)).Copy(graph.F32)
	case 9:
		return g.image()
	case 10:
		return g.causalConv()
	case 11:
		return g.linearAttention()
	}
	return g.operand(graph.F32, g.long(), g.dim(), g.dim(), g.dim())
}

func (g *grower) attention() *graph.Tensor {
	size, kvHeads, rows := pick[graph.Dim](g, 2, 3, 16, 32, 40, 512), pick[graph.Dim](g, 1, 2), g.dim()
	positions := g.b.Input("position"+g.name(), graph.I32, rows)
	cache, window := graph.F16, pick[int64](g, 0, 0, 1, 3, 300)
	if size%32 == 0 {
		cache = pick(g, cache, graph.Q8_0)
	}
	valueSize := pick(g, size, size, 0, 32, graph.MaxHeadSize)
	a := graph.Attention{
		Queries: g.operand(graph.F32, size, kvHeads*pick[graph.Dim](g, 1, 3, 25), rows).
			RoPE(positions, g.operand(graph.F32, pick(g, 1, size/2)), g.IntN(2) == 0),
		Keys:      g.operand(graph.F32, size, kvHeads, rows),
		Cache:     g.b.KVCache(g.name(), cache, int64(size), int64(valueSize), int64(kvHeads), 2),
		Positions: positions, Sequences: g.operand(graph.I32, rows), Pages: g.operand(graph.I32, 9, g.dim()),
		Scale: 1, Window: window, Bidirectional: g.IntN(2) == 0,
		SoftCap: pick[float32](g, 0, 0, 5),
	}
	if valueSize == 0 {
		a.Latent = pick(g, int64(size), min(int64(size), 32))
	} else {
		a.Values = g.operand(graph.F32, valueSize, kvHeads, rows)
	}
	a.Sinks = pick(g, nil, g.operand(graph.F32, a.Queries.Shape()[1]))
	if !a.Bidirectional {
		a.Last = pick(g, nil, positions.Copy(graph.F32).Scale(1, 9).Round())
	}
	y := g.b.Attention(a)
	a.Keys, a.Values = nil, nil
	return pick(g, y, g.b.Attention(a))
}

// slots is mostly LoadPrevious or StoreNone after a first row that uses slot 0.
func (g *grower) slots(rows graph.Dim) *graph.Tensor {
	return g.b.Input("slots"+g.name(), graph.I32, rows)
}

func (g *grower) causalConv() *graph.Tensor {
	channels, kernel, rows := pick[graph.Dim](g, 1, 17, 2100), pick[graph.Dim](g, 2, 4, 5), g.dim()
	return g.b.CausalConv(graph.CausalConv{
		X: g.operand(graph.F32, channels, rows), Weights: g.operand(graph.F32, kernel, channels),
		State: g.b.State(g.name(), graph.F32, channels, kernel-1, 3), Loads: g.slots(rows), Stores: g.slots(rows),
	})
}

func (g *grower) linearAttention() *graph.Tensor {
	size, valueSize, keyHeads, rows := pick[graph.Dim](g, 1, 7, 200), pick[graph.Dim](g, 1, 16, 100), pick[graph.Dim](g, 1, 2), g.dim()
	heads := keyHeads * pick[graph.Dim](g, 1, 3)
	return g.b.LinearAttention(graph.LinearAttention{
		Queries: g.operand(graph.F32, size, keyHeads, rows), Keys: g.operand(graph.F32, size, keyHeads, rows),
		Values: g.operand(graph.F32, valueSize, heads, rows), State: g.b.State(g.name(), graph.F32, valueSize, size, heads, 3),
		Loads: g.slots(rows), Stores: g.slots(rows), Tiled: g.IntN(2) == 0,
		Decay: g.operand(graph.F32, heads, rows), Beta: pick(g, nil, g.operand(graph.F32, heads, rows)),
	})
}

func (g *grower) maskedAttention() *graph.Tensor {
	size, kvHeads, rows, batch := pick[graph.Dim](g, 1, 3, 32, 600), pick[graph.Dim](g, 1, 2), g.dim(), pick[graph.Dim](g, 1, 2)
	heads, slots := kvHeads*pick[graph.Dim](g, 1, 3, 25), pick(g, g.dim(), 17, 300)
	return g.b.MaskedAttention(g.operand(graph.F32, size, rows, heads, batch),
		g.operand(graph.F16, size, slots, kvHeads, batch), g.operand(graph.F16, pick(g, size, 1, 19), slots, kvHeads, batch),
		pick(g, nil, g.operand(graph.F16, slots, rows, pick(g, 1, heads), pick(g, 1, batch))), 1)
}

func (g *grower) image() *graph.Tensor {
	pair := func(choices ...int64) [2]int64 { return [2]int64{pick(g, choices...), pick(g, choices...)} }
	width, height := pick[graph.Dim](g, 1, 5, 13), pick[graph.Dim](g, 1, 4, 9)
	x := g.operand(graph.F32, width, height, pick[graph.Dim](g, 1, 3), g.dim())
	p := graph.Patches{Kernel: pair(1, 2, 3), Strides: pair(0, 1, 2, 1<<31-1), Padding: pair(0, 1)}
	if g.IntN(2) == 0 {
		return pick(g, x.MaxPool, x.AvgPool)(p)
	}
	p.Padding, p.Dilation = pair(0, 1, 7), pair(1, 3)
	windows := x.Im2Col(p, 1).Shape()
	return g.operand(graph.F32, windows[:]...).Add(x.Im2Col(p, 1)).Col2Im(p, width, height)
}

func (g *grower) extend(x *graph.Tensor) *graph.Tensor {
	shape := x.Shape()
	switch g.IntN(9) {
	case 0:
		shape[g.IntN(graph.MaxRank)] = 1
		y := g.operand(graph.F32, shape[:]...)
		return pick(g, x.Add, x.Sub, x.Mul, x.Div)(y).Add(y.Sub(x))
	case 1:
		return x.Permute(g.Perm(graph.MaxRank)...)
	case 2:
		return x.Concat(x, g.IntN(graph.MaxRank))
	case 3:
		return x.Gather(x.TopK(1 + g.Int64N(min(shape[0].Max(), 50))))
	case 4:
		shape[0] = g.dim()
		return x.Gather(g.operand(graph.I32, shape[:]...))
	case 5:
		return x.LayerNorm(g.operand(graph.F32, shape[0]), nil, 0).RMSNorm(nil, 0).SwiGLU(x)
	case 6:
		return x.Scatter(g.operand(graph.I32, shape[:]...), g.dim())
	case 7:
		return x.Clamp(g.operand(graph.F32, 2)).Scale(100, 0).Round().Copy(graph.F32)
	}
	return pick(g, x.ReLU, x.GELU, x.GELUErf, x.SiLU, x.Tanh, x.Sqrt, x.Exp, x.Erf, x.Step, x.Sigmoid, x.Softplus, x.Sum, x.Mean, x.LogSumExp, x.Softmax)()
}

// contents is mostly small indices or modest numbers, and at times any bits.
func (g *grower) contents(n *graph.Node, size int64) []byte {
	data := random(g.Uint64(), n.Type(), size/n.Type().BlockBytes()*n.Type().BlockLen()).Bytes
	if n.Type() == graph.I32 {
		indices, start := make([]int32, size/4), g.Int32N(560)
		for i := range indices {
			if indices[i] = g.Int32N(60) / 59; n.Name()[0] == 'p' {
				indices[i] += start + int32(i)
			} else if n.Name()[0] == 's' && i > 0 {
				indices[i] = pick[int32](g, -1, -1, -1, -1, -1, -1, 1, 2, -2)
			}
		}
		data = graph.Ints(indices).Bytes
	}
	if len(data) > 0 && g.IntN(12) == 0 {
		copy(data[g.IntN(len(data)):], bytes.Repeat([]byte{pick[byte](g, 0xff, 0x7f, 0x80)}, 4))
	}
	return data
}

type recorder struct {
	fixedPorts
	sent []byte
}

func (r *recorder) Send(_ *graph.Node, data []byte) error {
	r.sent = append(r.sent, data...)
	return nil
}

// computeRandom returns the outputs of the seed's graph, or nil if it is refused.
func computeRandom(t *testing.T, d devices.Device, seed uint64) []byte {
	g := &grower{Rand: rand.New(rand.NewPCG(seed, 0)), b: graph.NewBuilder()}
	g.rows = g.b.Param("rows", 5)
	x := g.source()
	for range g.IntN(3) {
		x = g.extend(x)
	}
	g.b.Output("y", x)
	built, err := g.b.Build()
	params := []int64{g.Int64N(6)}
	if err != nil || built.CheckParams(params) != nil {
		return nil
	}
	placed, ports := map[string]devices.Placement{}, &recorder{fixedPorts: fixedPorts{}}
	for _, n := range built.Nodes() {
		if n.Op() == graph.OpInput {
			ports.fixedPorts[n.Name()] = graph.Data{Bytes: g.contents(n, n.Shape().At(params).Bytes(n.Type()))}
		} else if n.Resident() {
			buffer := must(d.Alloc(n.MaxBytes()))
			defer buffer.Free()
			must(buffer.WriteAt(g.contents(n, n.MaxBytes()), 0))
			placed[n.Name()] = devices.Placement{Buffer: buffer}
		}
	}
	p := must(d.Prepare(built, placed))
	defer p.Free()
	if err := p.Compute(t.Context(), params, ports); err != nil && !errors.Is(err, devices.ErrIndex) {
		t.Fatal(err)
	}
	return ports.sent
}

func FuzzAnyValidGraphComputesAlikeOnAnyThreads(f *testing.F) {
	for seed := range uint64(500) {
		f.Add(seed)
	}
	var pairs [][2]devices.Device
	for _, kernels := range tier.Supported() {
		pairs = append(pairs, [2]devices.Device{open(f, kernels, 1), open(f, kernels, 3)})
	}
	f.Fuzz(func(t *testing.T, seed uint64) {
		pair := pairs[seed%uint64(len(pairs))]
		one, several := graph.Data{Bytes: computeRandom(t, pair[0], seed)}, graph.Data{Bytes: computeRandom(t, pair[1], seed)}
		if slices.Compare(one.Floats(), several.Floats()) != 0 { // which takes any two NaNs as equal
			t.Error("one thread and three disagree")
		}
	})
}
