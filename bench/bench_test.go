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
	r.add(trial{benchCase: cases[0], model: "dir/m.gguf"},
		[]sample{run(60, 9, 1000e6), run(500, 18, 1300e6), run(50, 20, 1000e6)},
		[]sample{run(100, 20, 0), run(100, 20, 0), run(100, 10, 0)})

	for _, row := range []string{
		"| m | one-worker | decode | 18.0 | 20.0 | 0.90 | 0.45–2.00 | 0.85 | yes |",
		"| m | one-worker | prefill | 60.0 | 100.0 | 0.60 | 0.50–5.00 | 0.70 | **no** |",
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
type turnTaker struct{ turns *float64 }

func (turnTaker) String() string { return "fake" }

func (e turnTaker) measure(context.Context, trial) (sample, error) {
	*e.turns++
	return sample{Decode: *e.turns}, nil
}

func TestEnginesTakeTurnsToGoFirst(t *testing.T) {
	e := turnTaker{new(float64)}
	ours, peer, err := alternate(t.Context(), trial{}, 2, e, e)
	if err != nil || !slices.Equal(ours, []sample{{Decode: 1}, {Decode: 4}}) || !slices.Equal(peer, []sample{{Decode: 2}, {Decode: 3}}) {
		t.Errorf("got %v and %v, %v; want turns 1, 4 and 2, 3", ours, peer, err)
	}
}
