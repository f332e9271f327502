package cluster_test

import (
	"bytes"
	"context"
	"path/filepath"
	"reflect"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/cache"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/schedule"
	"github.com/weft/weft/internal/llm/spill"
	"github.com/weft/weft/internal/llm/synth"
	"github.com/weft/weft/split"
)

func networkOfSpec(t *testing.T, spec synth.Spec, limits nn.Limits) *nn.Network {
	t.Helper()
	path := filepath.Join(t.TempDir(), "model.gguf")
	if err := spec.WriteFile(path); err != nil {
		t.Fatal(err)
	}
	m := must(models.Open(path, models.Options{}))
	t.Cleanup(func() { m.Close() })
	return must(m.Build(limits))
}

func compileNetwork(t *testing.T, c *cluster.Cluster, network *nn.Network) *cluster.Program {
	t.Helper()
	p := must(c.Compile(t.Context(), network.Graph))
	t.Cleanup(func() { p.Close() })
	return p
}

// inBlock returns the inputs for tokens at a position of a text whose page and slot have the given index.
func inBlock(network *nn.Network, index int32, position int, tokens []int32) cluster.Inputs {
	place := cache.Placement{Position: position, Pages: []int32{index}}
	if network.State.Slots > 0 {
		place.Loads, place.Stores = slices.Repeat([]int32{graph.LoadPrevious}, len(tokens)), slices.Repeat([]int32{graph.StoreNone}, len(tokens))
		if place.Loads[0], place.Stores[len(tokens)-1] = index, index; position == 0 {
			place.Loads[0] = graph.LoadZeros
		}
	}
	var b nn.Batch
	b.Pick(len(tokens)-1, nn.PickOptions{})
	b.Add(tokens, place)
	return b.Inputs(network)
}

func TestStateThatIsReadAndWrittenElsewhereGivesTheSameBits(t *testing.T) {
	workers := startWorkers(t, 2, 1)
	for _, parallel := range []split.Parallel{split.Layers, split.Tensor} {
		for _, name := range []string{"llama", "qwen35moe", "deepseek2"} {
			t.Run(name+" by "+parallel.String(), func(t *testing.T) {
				network := networkOfSpec(t, synth.Tiny(name), nn.Limits{Context: 192})
				c := joinWith(t, cluster.Config{Spread: true, Parallel: parallel}, workers...)
				from, to := compileNetwork(t, c, network), compileNetwork(t, c, network)
				ranges := func(index int32) []graph.StateRange {
					return network.State.Ranges(cache.Block{Pool: cache.PagePool, Index: index}, cache.Block{Pool: cache.SlotPool, Index: index})
				}
				data := make([]byte, network.State.BlockBytes(cache.PagePool)+network.State.BlockBytes(cache.SlotPool))
				run := from.Start(t.Context(), inBlock(network, 1, 0, []int32{5, 6, 7, 8}))
				if err := from.ReadState(t.Context(), ranges(1), data); err != nil {
					t.Fatal(err)
				}
				must(run.Wait())
				if err := to.WriteState(t.Context(), ranges(2), data); err != nil {
					t.Fatal(err)
				}
				want := must(from.Run(t.Context(), inBlock(network, 1, 4, []int32{9})))
				if got := must(to.Run(t.Context(), inBlock(network, 2, 4, []int32{9}))); !reflect.DeepEqual(got, want) {
					t.Error("the block that was written gives other outputs")
				}
				if got := must(to.Run(t.Context(), inBlock(network, 1, 4, []int32{9}))); reflect.DeepEqual(got, want) {
					t.Error("a block that was not written gives the same outputs")
				}
			})
		}
	}
}

func TestAReadOfStateWaitsForEarlierRunsAndRefusesWrongRanges(t *testing.T) {
	gate := make(chan struct{})
	network := networkOfSpec(t, synth.Tiny("llama"), nn.Limits{Context: 128})
	var held atomic.Bool
	w := startWorker(t, 0, 1, func(_ context.Context, compute func() error) error {
		if held.Load() {
			<-gate
		}
		return compute()
	})
	p := compileNetwork(t, join(t, w), network)
	ranges, data := network.State.Ranges(cache.Block{}), make([]byte, network.State.BlockBytes(cache.PagePool))
	held.Store(true)
	run := p.Start(t.Context(), inBlock(network, 0, 0, []int32{5}))
	read := make(chan error)
	go func() { read <- p.ReadState(t.Context(), ranges, data) }()
	must(p.Fingerprint())
	close(gate)
	if err := <-read; err != nil || bytes.Count(data, []byte{0}) == len(data) {
		t.Errorf("the read did not see the run: %v", err)
	}
	must(run.Wait())
	first := ranges[0]
	for _, r := range []graph.StateRange{{Name: "none", Size: 1}, {Name: first.Name, Offset: -1, Size: 1}, {Name: first.Name, Offset: 2 * first.Size, Size: 1}, {Name: first.Name, Size: 2}} {
		if p.ReadState(t.Context(), []graph.StateRange{r}, data[:1]) == nil {
			t.Errorf("%v was read into one byte", r)
		}
	}
	if w.stop(); p.ReadState(t.Context(), ranges, data) == nil {
		t.Error("the state of a lost worker was read")
	}
}

func TestTheFingerprintFollowsWhatChangesBits(t *testing.T) {
	workers := startWorkers(t, 2, 1)
	one, two := join(t, workers[0]), join(t, workers...)
	spec, limits := synth.Tiny("llama"), nn.Limits{Context: 128}
	spec.HeadDim = 32
	of := func(c *cluster.Cluster, spec synth.Spec, limits nn.Limits) [32]byte {
		return must(compileNetwork(t, c, networkOfSpec(t, spec, limits)).Fingerprint())
	}
	want := of(one, spec, limits)
	if of(two, spec, nn.Limits{Context: 256, Batch: 7, Sequences: 3}) != want {
		t.Error("the cuts or the limits changed the fingerprint")
	}
	reseeded := spec
	reseeded.Seed++
	for name, got := range map[string][32]byte{
		"weights":    of(one, reseeded, limits),
		"cache type": of(one, spec, nn.Limits{Context: 128, CacheType: graph.Q8_0}),
		"sharing":    of(joinWith(t, cluster.Config{Spread: true, Parallel: split.Tensor}, workers...), spec, limits),
	} {
		if got == want {
			t.Errorf("the fingerprint is the same with other %s", name)
		}
	}
}

func TestAChatResumesFromTheStoreAfterEvictionAndAfterALoss(t *testing.T) {
	for _, name := range []string{"llama", "qwen35moe"} {
		t.Run(name, func(t *testing.T) {
			network, workers := networkOfSpec(t, synth.Tiny(name), nn.Limits{Context: 320, Batch: 64}), startWorkers(t, 2, 1)
			p := compileNetwork(t, join(t, workers...), network)
			engine := schedule.NewEngine(p, network, schedule.Options{Spill: schedule.Spill{Store: must(spill.Open(spill.Options{Size: 1 << 30, RAM: 1 << 30})), State: p}})
			defer engine.Close()
			ask := func(token int32) schedule.Result {
				result := must(engine.Compute(t.Context(), schedule.Request{Task: schedule.Logits, Prompt: slices.Repeat([]int32{token, 9, 8}, 100)}))[0]
				for engine.Stats().Saving {
					time.Sleep(time.Millisecond)
				}
				return result
			}
			want := ask(50).Values
			for _, before := range []func(){func() {}, workers[1].stop} {
				ask(51)
				before()
				if got := ask(50); got.Cached != 256 || !slices.Equal(got.Values, want) {
					t.Errorf("%d tokens were cached, and the logits are the same: %t", got.Cached, slices.Equal(got.Values, want))
				}
			}
		})
	}
}
