package worker

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/graph"
)

func fuzzSeeds() [][]byte {
	return [][]byte{
		slices.Clone(lookup), encode(attend), rawView(16, []graph.Dim{4, 2}, 4, 16),
		encode(func(b *graph.Builder) *graph.Tensor {
			x := b.Input("x", graph.F32, 64, b.Param("rows", 3))
			h := b.MatMul(b.Weight("w", nil, graph.Q4_0, 64, 20), x.RMSNorm(b.Weight("g", nil, graph.F32, 64), 1))
			return h.SwiGLU(h).Softmax().Gather(h.TopK(3)).Transpose()
		}),
		encode(func(b *graph.Builder) *graph.Tensor {
			i := b.Input("i", graph.I32, 2)
			x := b.Input("x", graph.F16, 8, 2).Copy(graph.F32).Reshape(4, 2, 2).RoPE(i, b.Weight("f", nil, graph.F32, 2), true)
			s := b.State("s", graph.BF16, 8, 4).Slice(1, 1, 3).SetRows(x.Reshape(8, 2), i)
			return s.GetRows(i).Concat(x.Permute(2, 0, 1).Reshape(8, 2), 1).LayerNorm(nil, nil, 0).Argmax()
		}),
	}
}

// quick reports whether no node is so large that fuzzing would crawl.
func quick(g *graph.Graph) bool {
	var total int64
	for _, n := range g.Nodes() {
		total += n.MaxBytes()
	}
	return total < 256<<10
}

// noise supplies bytes that are mostly zero, so that some indices are in range.
type noise struct {
	*rand.Rand
	t      *testing.T
	params []int64
}

func (n noise) bytes(size int64) []byte {
	data := make([]byte, size)
	for range n.Int64N(min(size, 3) + 1) {
		data[n.Int64N(size)] = byte(n.Uint32() >> n.IntN(32))
	}
	return data
}

func (n noise) size(node *graph.Node) int64 { return node.Shape().At(n.params).Bytes(node.Type()) }

func (n noise) Receive(input *graph.Node) ([]byte, error) { return n.bytes(n.size(input)), nil }

func (n noise) Send(output *graph.Node, data []byte) error {
	if int64(len(data)) != n.size(output) {
		n.t.Errorf("%s has %d bytes, want %d", output, len(data), n.size(output))
	}
	return nil
}

func FuzzWhateverDecodesComputes(f *testing.F) {
	for _, seed := range fuzzSeeds() {
		for values := range uint64(4) {
			f.Add(seed, values)
		}
	}
	device := must(cpu.New(cpu.Options{Threads: 2}))
	defer func() { check(device.Close()) }()
	f.Fuzz(func(t *testing.T, encoded []byte, values uint64) { decodeAndCompute(t, device, encoded, values) })
}

func TestAGraphWithAnyOneByteWrongIsRefusedOrComputes(t *testing.T) {
	device := must(cpu.New(cpu.Options{Threads: 2}))
	defer func() { check(device.Close()) }()
	computed := 0
	for _, seed := range fuzzSeeds() {
		for i, right := range seed {
			// Among them are MessagePack's empty map, empty array, empty string and nil.
			for _, wrong := range []byte{0, 1, right - 1, right + 1, right * 2, 0x7f, 0x80, 0x90, 0xa0, 0xc0, 0xff} {
				if seed[i] = wrong; decodeAndCompute(t, device, seed, uint64(i)) {
					computed++
				}
			}
			seed[i] = right
		}
	}
	if t.Log(computed, "graphs reached the device"); computed < 1000 {
		t.Error("too few to show anything")
	}
}

func decodeAndCompute(t *testing.T, device devices.Device, encoded []byte, values uint64) (computed bool) {
	g, err := graph.Decode(encoded)
	if err != nil || !quick(g) {
		return false
	}
	ports := noise{Rand: rand.New(rand.NewPCG(values, 0)), t: t}
	for _, p := range g.Params() {
		ports.params = append(ports.params, ports.Int64N(p.Max+1))
	}
	at := map[string]devices.Placement{}
	for _, n := range g.Nodes() {
		if n.Resident() {
			b := must(device.Alloc(n.MaxBytes()))
			defer b.Free()
			must(b.WriteAt(ports.bytes(n.MaxBytes()), 0))
			at[n.Name()] = devices.Placement{Buffer: b}
		}
	}
	program := must(device.Prepare(g, at))
	defer program.Free()
	err = program.Compute(t.Context(), ports.params, ports)
	if valid := g.CheckParams(ports.params) == nil; valid && err != nil && !errors.Is(err, devices.ErrIndex) || !valid && err == nil {
		t.Errorf("with the parameters %v: got %v", ports.params, err)
	}
	return true
}
