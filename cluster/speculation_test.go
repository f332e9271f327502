package cluster_test

import (
	"context"
	"slices"
	"sync"
	"testing"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/cache"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/schedule"
	"github.com/weft/weft/internal/llm/synth"
	"github.com/weft/weft/split"
)

func TestAnAbandonedRunStopsOnTheWorkersAndIsNoFailure(t *testing.T) {
	var once sync.Once
	stuck := startWorker(t, 0, 1, func(run context.Context, compute func() error) error {
		once.Do(func() { <-run.Done() })
		return compute()
	})
	p := compile(t, join(t, stuck, startWorker(t, 1, 1, nil)), lookup())
	first, second := p.Start(t.Context(), ids(1)), p.Start(t.Context(), ids(2))
	first.Abandon()
	if out, err := first.Wait(); out != nil || err != nil {
		t.Errorf("the abandoned run gave %v, %v", out, err)
	}
	if out, err := second.Wait(); err != nil || out[0].Floats()[0] != 6 {
		t.Errorf("the next run gave %v, %v", out, err)
	}
	second.Abandon() // too late, and harmless
}

func TestAnAbandonedRunLosesNoMirroredBlock(t *testing.T) {
	s := newShelf(t, withMemory(8, 4)...)
	inputs := cluster.Inputs{"row": graph.Floats(make([]float32, shelfWidth), shelfWidth, 1), "block": graph.Ints([]int32{1})}
	for range 20 {
		run := s.mirror.Start(t.Context(), inputs, blocks(1))
		run.Abandon()
		if _, err := run.Wait(); err != nil || len(s.mirror.TakeLost()) > 0 {
			t.Fatalf("the run lost its block, with the error %v", err)
		}
	}
}

// fallible drafts a text, with every sixth token wrong.
type fallible []int32

func (f fallible) Draft(_ context.Context, tokens []int32, most int) []int32 {
	drafts := slices.Clone(f[min(len(tokens), len(f)):min(len(tokens)+most, len(f))])
	for i := range drafts {
		if (len(tokens)+i)%6 == 0 {
			drafts[i] ^= 1
		}
	}
	return drafts
}

func TestDraftsThroughAPipelineChangeNoToken(t *testing.T) {
	for _, name := range []string{"llama", "qwen35moe"} {
		spec := synth.Tiny(name)
		spec.Layers = 4
		network := networkOfSpec(t, spec, nn.Limits{Context: 192, Drafts: 4})
		answer := func(workers int, drafter schedule.Drafter) ([]int32, schedule.Result) {
			p := compileNetwork(t, join(t, startWorkers(t, workers, 1)...), network)
			engine := schedule.NewEngine(p, network, schedule.Options{Drafter: drafter})
			defer engine.Close()
			text := []int32{5, 77}
			stream := must(engine.Submit(t.Context(), schedule.Request{Prompt: slices.Clone(text), MaxTokens: 150}))[0]
			for token, ok := stream.Next(); ok; token, ok = stream.Next() {
				text = append(text, token.ID)
			}
			return text, must(stream.Result())
		}
		want, _ := answer(1, fallible(nil))
		if got, result := answer(2, fallible(want)); !slices.Equal(got, want) || result.Accepted == 0 || result.Accepted == result.Drafted {
			t.Errorf("%s gave %v, with %+v, want %v", name, got, result, want)
		}
	}
}

func TestADraftHeadDraftsAlikeOnAnyCutAndLeavesThePipelineWhole(t *testing.T) {
	spec := synth.Tiny("glm4moe")
	spec.Layers, spec.DraftHead = 4, true
	network := networkOfSpec(t, spec, nn.Limits{Context: 64, Drafts: 1, DraftHead: true})
	draft := func(parallel split.Parallel, workers int) (int32, *split.Plan) {
		p := compileNetwork(t, joinWith(t, cluster.Config{Spread: true, Parallel: parallel}, startWorkers(t, workers, 1)...), network)
		var b nn.Batch
		b.Add(someTokens, cache.Placement{Pages: []int32{0}})
		b.Draft(b.Pick(len(someTokens)-1, nn.PickOptions{}))
		return nn.Ints(must(p.Run(t.Context(), b.Inputs(network)))[nn.OutputDrafts].Bytes).At(0), p.Plan()
	}
	want, _ := draft(split.Layers, 1)
	if got, plan := draft(split.Layers, 2); got != want || len(plan.Splits) != 2 {
		t.Errorf("by layers it drafts %d in %d splits, want %d in 2", got, len(plan.Splits), want)
	}
	if got, plan := draft(split.Tensor, 2); got != want || plan.Parallel != split.Tensor {
		t.Errorf("by %s it drafts %d, want %d", plan.Parallel, got, want)
	}
}
