package arch

import (
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/model"
	"github.com/weft/weft/internal/llm/synth"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, spec synth.Spec) *model.Model {
	t.Helper()
	path := filepath.Join(t.TempDir(), "m.gguf")
	check(t, spec.WriteFile(path))
	m, err := model.Open(path, model.Options{})
	check(t, err)
	t.Cleanup(func() { m.Close() })
	return m
}

func load(t *testing.T, m *model.Model, limits Limits) *devices.Loaded {
	t.Helper()
	network, err := Build(m, limits)
	check(t, err)
	device, err := cpu.New(cpu.Options{Threads: 1})
	check(t, err)
	t.Cleanup(func() { device.Close() })
	program, err := devices.Load(device, network.Graph)
	check(t, err)
	t.Cleanup(program.Free)
	return program
}

func variants() map[string]synth.Spec {
	specs := map[string]synth.Spec{}
	for _, name := range synth.Decoders() {
		specs[name] = synth.Tiny(name)
	}
	tied, windowed, scaled := specs["llama"], specs["llama"], specs["llama"]
	tied.Tied, windowed.Windows, scaled.Rope.Divisors = true, []int64{7}, []float32{1, 1, 2, 4, 8, 8, 8, 8}
	specs["tied"], specs["sliding window"], specs["scaled rope"] = tied, windowed, scaled
	long, raw := specs["phi3"], specs["qwen3moe"]
	long.Rope.ShortContext, long.Windows, raw.RawExpertWeights = 64, []int64{7}, true
	specs["long rope"], specs["raw expert weights"] = long, raw
	return specs
}

// Two sequences take turns row by row, cross a page, and use pages out of order.
func TestEachArchitectureMatchesThePlainReference(t *testing.T) {
	const rows = 2 * (graph.PageSize + 6)
	var tokens, positions, sequences [rows]int32
	for i := range int32(rows) {
		tokens[i], positions[i], sequences[i] = (i*i*31+i)%512, i/2, i%2
	}
	picked, targets := []int32{0, 9, rows - 2, rows - 1}, []int32{40, 41, 300, 301}
	inputs := map[string]graph.Data{
		InputTokens: graph.Ints(tokens[:]), InputPositions: graph.Ints(positions[:]), InputSequences: graph.Ints(sequences[:]),
		InputPages: graph.Ints([]int32{3, 0, 1, 2}, 2, 2), InputPicked: graph.Ints(picked),
		InputFull: graph.Ints([]int32{3, 2}), InputTargets: graph.Ints(targets, 1, 4),
	}
	for name, spec := range variants() {
		t.Run(name, func(t *testing.T) {
			m := open(t, spec)
			m.Config.RawExpertWeights = spec.RawExpertWeights // GGUF has no key for it
			out, err := load(t, m, Limits{Context: 100, Batch: rows, Sequences: 2, Score: true}).Run(t.Context(), inputs)
			check(t, err)
			var want [rows][]float64
			for sequence := range 2 {
				r, err := newReference(m, 100)
				check(t, err)
				for row := sequence; row < rows; row += 2 {
					want[row] = r.next(tokens[row])
				}
			}
			wantClose(t, "logits", out[OutputLogits].Floats(), slices.Concat(want[rows-1], want[rows-2]))
			for i, row := range picked {
				wantHead(t, out, i, want[row], targets[i])
			}
		})
	}
}

func wantHead(t *testing.T, out []graph.Data, i int, logits []float64, target int32) {
	t.Helper()
	best := slices.Sorted(slices.Values(logits))
	slices.Reverse(best)
	var total float64
	for _, logit := range logits {
		total += math.Exp(logit)
	}
	var ofCandidates []float64
	for _, id := range out[OutputCandidates].Ints()[i*Candidates:][:Candidates] {
		ofCandidates = append(ofCandidates, logits[id])
	}
	got := out[OutputCandidateLogits].Floats()[i*Candidates:][:Candidates]
	wantClose(t, "best logits", got, best[:Candidates])
	wantClose(t, "candidates' logits", got, ofCandidates)
	wantClose(t, "log-sum-exp", out[OutputLogSumExp].Floats()[i:i+1], []float64{math.Log(total)})
	wantClose(t, "log-probability", out[OutputLogProbs].Floats()[i:i+1], []float64{logits[target] - math.Log(total)})
}

func wantClose(t *testing.T, what string, got []float32, want []float64) {
	t.Helper()
	const tolerance = 0.01 // the logits' deviation is 3; a key may round the other way
	if len(got) != len(want) {
		t.Fatalf("%s: got %d values, want %d", what, len(got), len(want))
	}
	for i := range want {
		if !(math.Abs(float64(got[i])-want[i]) <= tolerance) {
			t.Fatalf("%s[%d] is %g, want %g", what, i, got[i], want[i])
		}
	}
}

func TestEveryArchitectureThatOpensCanBeBuilt(t *testing.T) {
	if got := slices.Sorted(maps.Keys(architectures)); !slices.Equal(got, model.Architectures()) {
		t.Errorf("graphs for %v, and files of %v", got, model.Architectures())
	}
}

func TestAModelThatContradictsItselfIsRefused(t *testing.T) {
	for cause, damage := range map[string]func(*model.Model){
		`"blk.1.ffn_up.weight" is missing`: func(m *model.Model) { delete(m.Tensors, "blk.1.ffn_up.weight") },
		"has no place":                     func(m *model.Model) { m.Config.Layers = 1 },
		"do not fit":                       func(m *model.Model) { m.Config.Heads = 8 },
		"vocabulary of 600":                func(m *model.Model) { m.Config.Vocab = 600 },
		"set --context from 1 to 50":       func(m *model.Model) { m.Config.Context = 50 },
	} {
		m := open(t, synth.Tiny("llama"))
		damage(m)
		if _, err := Build(m, Limits{Context: 100}); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got the error %v, want one that says %q", err, cause)
		}
	}
}

func TestAChatGraphKeepsLogitsForOneRow(t *testing.T) {
	m := open(t, synth.Tiny("llama"))
	network, err := Build(m, Limits{})
	check(t, err)
	if l := network.Limits; l.Context != 1024 || l.Batch != DefaultBatch || l.Sequences != 1 || network.CheckPredicts() != nil {
		t.Errorf("got the limits %+v, and %v", l, network.CheckPredicts())
	}
	for name, rows := range map[string]int64{"blk.0.out": DefaultBatch, "blk.1.ffn_norm": 1, "output": 1} {
		if got := network.Graph.Lookup(name).Shape().Max().Rows(); got != rows {
			t.Errorf("%s has room for %d rows, want %d", name, got, rows)
		}
	}
}

func TestBERTMatchesThePlainReference(t *testing.T) {
	const rows = graph.PageSize + 6
	var tokens, positions, sequences [rows]int32
	for i := range int32(rows) {
		tokens[i], positions[i] = (i*i*31+i)%512, i
	}
	for _, pooling := range []model.Pooling{model.MeanPooling, model.FirstPooling} {
		spec := synth.Tiny("bert")
		spec.Pooling = pooling
		m := open(t, spec)
		picked := (&Network{Pooling: pooling}).PooledRow(rows)
		out, err := load(t, m, Limits{}).Run(t.Context(), map[string]graph.Data{
			InputTokens: graph.Ints(tokens[:]), InputPositions: graph.Ints(positions[:]), InputSequences: graph.Ints(sequences[:]),
			InputPages: graph.Ints([]int32{1, 0}), InputPicked: graph.Ints([]int32{int32(picked)}),
		})
		check(t, err)
		r, err := newReference(m, rows)
		check(t, err)
		got, want := out[OutputVectors].Floats(), r.embed(tokens[:])
		for i := range got {
			got[i], want[i] = 24*got[i], 24*want[i] // to the deviation of logits
		}
		wantClose(t, "vector", got, want)
	}
}

func TestAnEmbeddingModelTakesAServersLimitsAndRefusesToPredict(t *testing.T) {
	network, err := Build(open(t, synth.Tiny("bert")), Limits{Context: 8192, Batch: 64, CacheType: graph.Q8_0, Steer: true})
	check(t, err)
	if l := network.Limits; l.Context != 512 || l.Batch != 512 || network.Dimensions != 64 {
		t.Errorf("got %d dimensions and the limits %+v", network.Dimensions, l)
	}
	if err := network.CheckPredicts(); err == nil || !strings.Contains(err.Error(), "embedding model") {
		t.Errorf("got the error %v", err)
	}
}
