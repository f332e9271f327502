package main

import (
	"context"
	"slices"
	"strings"
	"testing"
)

func TestReportComparesMediansAndTheWorstMemory(t *testing.T) {
	run := func(prefill, decode float64, peak int64) sample {
		return sample{Prefill: prefill, Decode: decode, WeightBytes: 900e6, StateBytes: 100e6, HeapPeak: 50e6, WorkersPeak: peak}
	}
	var r report
	r.add(trial{benchCase: cases[0], model: "dir/m.gguf"}, map[string][]sample{
		"weft":    {run(60, 9, 1000e6), run(500, 22, 1300e6), run(50, 24, 1000e6)},
		llamaName: {run(100, 30, 0), run(100, 15, 0), run(100, 10, 0)},
		ikName:    {run(50, 20, 0), run(50, 20, 0), run(50, 12, 0)},
	})

	for _, row := range []string{
		"| m | one-worker | decode | 22.0 | 20.0 | ik_llama.cpp | 1.10 | 0.45–2.00 | 1.05 | yes |",
		"| m | one-worker | prefill | 60.0 | 100.0 | llama.cpp | 0.60 | 0.50–5.00 | 1.30 | **no** |",
		"| m | one-worker | prefill | 60.0 | 50.0 | ik_llama.cpp | 1.20 | 1.00–10.00 | 1.00 | yes |",
		"| m | one-worker | 1300 | 1250 | 50 | 200 | **no** |",
	} {
		if !strings.Contains(r.markdown(), row) {
			t.Errorf("no row %q in\n%s", row, r.markdown())
		}
	}
	if r.missed() != 2 {
		t.Errorf("missed %d targets, want 2", r.missed())
	}
}

func TestThePeerIsCreditedWithItsBestSetting(t *testing.T) {
	got, err := bestRates([]byte(`[{"n_gen":0,"avg_ts":90},{"n_gen":32,"avg_ts":21},{"n_gen":0,"avg_ts":95},{"n_gen":32,"avg_ts":20}]`))
	if want := (sample{Prefill: 95, Decode: 21}); err != nil || got != want {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
	if _, err := bestRates([]byte(`[]`)); err == nil {
		t.Error("an empty result passed as a rate of zero")
	}
}

// turnTaker is an engine whose rate is the number of its turn.
type turnTaker struct {
	name  string
	turns *float64
}

func (e turnTaker) String() string { return e.name }

func (e turnTaker) measure(context.Context, trial) (sample, error) {
	*e.turns++
	return sample{Decode: *e.turns}, nil
}

func TestEnginesTakeTurnsToGoFirst(t *testing.T) {
	turns := new(float64)
	samples, err := alternate(t.Context(), trial{}, 2, turnTaker{"a", turns}, turnTaker{"b", turns})
	ours, peer := samples["a"], samples["b"]
	if err != nil || !slices.Equal(ours, []sample{{Decode: 1}, {Decode: 4}}) || !slices.Equal(peer, []sample{{Decode: 2}, {Decode: 3}}) {
		t.Errorf("got %v and %v, %v; want turns 1, 4 and 2, 3", ours, peer, err)
	}
}

func TestAPeerWithoutTheGPUIsRefused(t *testing.T) {
	gpu := gpuNames{"cuda:0", "CUDA0"}
	for listed, want := range map[string]bool{
		"Available devices:\n  CUDA0: a card (8192 MiB, 8000 MiB free)\n":   true,
		"Available devices:\n  Vulkan0: a card (8192 MiB, 8000 MiB free)\n": false,
		"Available devices:\n  (none)\n":                                    false,
	} {
		if err := gpu.checkPeer(listed); (err == nil) != want {
			t.Errorf("%q gives %v", listed, err)
		}
	}
}
