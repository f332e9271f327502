package models_test

import (
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/gguf"
	"github.com/weft/weft/internal/llm/cache"
	"github.com/weft/weft/internal/llm/modelfile"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/synth"
)

func openSpec(t *testing.T, spec synth.Spec) *models.Model {
	t.Helper()
	path := filepath.Join(t.TempDir(), "m.gguf")
	check(t, spec.WriteFile(path))
	m, err := models.Open(path, models.Options{})
	check(t, err)
	t.Cleanup(func() { m.Close() })
	return m
}

func load(t *testing.T, m *models.Model, limits nn.Limits) (*devices.Loaded, *nn.Network) {
	t.Helper()
	network, err := m.Build(limits)
	check(t, err)
	device, err := cpu.New(cpu.Options{Threads: 1})
	check(t, err)
	t.Cleanup(func() { device.Close() })
	program, err := devices.Load(device, network.Graph)
	check(t, err)
	t.Cleanup(program.Free)
	return program, network
}

func withKeys(spec synth.Spec, keys func(k models.Keys)) synth.Spec {
	spec.Shape = spec.With(func(_ models.Shape, k models.Keys) { keys(k) })
	return spec
}

func variants() map[string]plain {
	llama, phi, moe, gemma := synth.Tiny("llama"), synth.Tiny("phi3"), synth.Tiny("qwen3moe"), synth.Tiny("gemma3")
	tied, scaled, divisors := llama, llama, []float32{1, 1, 2, 4, 8, 8, 8, 8}
	tied.Tied, scaled.Values = true, map[string][]float32{"rope_freqs.weight": divisors}
	return map[string]plain{
		"llama": {Spec: llama}, "tied": {Spec: tied}, "mixtral": {Spec: synth.Tiny("mixtral")},
		"qwen2": {Spec: synth.Tiny("qwen2")}, "qwen3": {Spec: synth.Tiny("qwen3")}, "gpt2": {Spec: synth.Tiny("gpt2")},
		"scaled rope":    {Spec: scaled, Rope: nn.Rope{Divisors: divisors}},
		"sliding window": {Spec: withKeys(llama, func(k models.Keys) { k.Int("attention.sliding_window", 7) }), Windows: [2]int{7, 7}},
		"gemma3":         {Spec: gemma, Rope: nn.Rope{Base: 1e6}, Windows: [2]int{24, 0}},
		"windows by a list": {
			Spec: withKeys(gemma, func(k models.Keys) { k.Bools("attention.sliding_window_pattern", false, true) }),
			Rope: nn.Rope{Base: 1e6}, Windows: [2]int{0, 24},
		},
		"equal heads by a list": {Spec: withKeys(llama, func(k models.Keys) { k.Ints("attention.head_count_kv", 2, 2) })},
		"qwen3moe":              {Spec: moe, Rope: nn.Rope{Base: 1e6}},
		"raw expert weights": {
			Spec: withKeys(moe, func(k models.Keys) { k.Bool("expert_weights_norm", false) }), Rope: nn.Rope{Base: 1e6}, RawExpertWeights: true,
		},
		"phi3": {Spec: phi, Rope: nn.Rope{Dims: 12, Gain: 1.2, Divisors: phi.Values["rope_factors_short.weight"]}},
		"long rope": {
			Spec: withKeys(phi, func(k models.Keys) { k.Int("rope.scaling.original_context_length", 64) }),
			Rope: nn.Rope{Dims: 12, Gain: 1.2, Divisors: phi.Values["rope_factors_long.weight"]},
		},
	}
}

func text(seed, length int) []int32 {
	tokens := make([]int32, length)
	for i := range tokens {
		tokens[i] = int32((i*i*31 + i + seed*101) % 512)
	}
	return tokens
}

// Two sequences share a run, cross a page, and use pages out of order.
func TestLlamaAndItsKinMatchThePlainReference(t *testing.T) {
	const length = graph.PageSize + 6
	for name, p := range variants() {
		t.Run(name, func(t *testing.T) {
			m := openSpec(t, p.Spec)
			program, network := load(t, m, nn.Limits{Context: 100, Batch: 2 * length, Sequences: 2, Score: true})
			var b nn.Batch
			var want [][]float64
			for sequence, pages := range [][]int32{{3, 0}, {1, 2}} {
				r, err := newReference(m, p)
				check(t, err)
				b.Add(text(sequence, length), cache.Placement{Pages: pages})
				for i, token := range text(sequence, length) {
					if logits := r.next(token); i == 4*sequence || i == length-1 {
						b.Pick(sequence*length+i, nn.PickOptions{AllLogits: i == length-1, Target: int32(40 + len(want))})
						want = append(want, logits)
					}
				}
			}
			out, err := program.Run(t.Context(), b.Inputs(network))
			check(t, err)
			wantClose(t, "logits", out[nn.OutputLogits].Floats(), slices.Concat(want[1], want[3]))
			for i, logits := range want {
				wantHead(t, out, i, logits, int32(40+i))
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
	for _, id := range out[nn.OutputCandidates].Ints()[i*nn.Candidates:][:nn.Candidates] {
		ofCandidates = append(ofCandidates, logits[id])
	}
	got := out[nn.OutputCandidateLogits].Floats()[i*nn.Candidates:][:nn.Candidates]
	wantClose(t, "best logits", got, best[:nn.Candidates])
	wantClose(t, "candidates' logits", got, ofCandidates)
	wantClose(t, "log-sum-exp", out[nn.OutputLogSumExp].Floats()[i:i+1], []float64{math.Log(total)})
	wantClose(t, "log-probability", out[nn.OutputLogProbs].Floats()[i:i+1], []float64{logits[target] - math.Log(total)})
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

func TestAModelThatContradictsItselfIsRefused(t *testing.T) {
	for cause, edit := range map[string]func(*gguf.Metadata){
		`"blk.2.attn_norm.weight" is missing`: func(m *gguf.Metadata) { m.SetUint32("llama.block_count", 3) },
		"has no place":                        func(m *gguf.Metadata) { m.SetUint32("llama.block_count", 1) },
		"the configuration makes it [64 128]": func(m *gguf.Metadata) { m.SetUint32("llama.attention.head_count", 8) },
	} {
		wantRefusal(t, edited(t, synth.Tiny("llama"), edit), graph.F32, cause)
	}
	if _, err := openSpec(t, synth.Tiny("llama")).Build(nn.Limits{Context: 2000}); err == nil || !strings.Contains(err.Error(), "set --context from 1 to 1024") {
		t.Errorf("got the error %v", err)
	}
}

func TestAWindowedLayerKeepsOnlyItsWindow(t *testing.T) {
	spec := synth.Tiny("gemma3")
	spec.Context = 1 << 16
	network, err := openSpec(t, spec).Build(nn.Limits{Context: 1 << 16})
	check(t, err)
	if window, full := network.Graph.Lookup("blk.0.cache").MaxBytes(), network.Graph.Lookup("blk.1.cache").MaxBytes(); window > full/64 {
		t.Errorf("a window of 24 positions takes %d bytes, and all 65,536 take %d", window, full)
	}
}

func TestAChatGraphKeepsLogitsForOneRow(t *testing.T) {
	m := openSpec(t, synth.Tiny("llama"))
	network, err := m.Build(nn.Limits{})
	check(t, err)
	if l := network.Limits; l.Context != 1024 || l.Batch != nn.DefaultBatch || l.Sequences != 1 || network.CheckPredicts() != nil {
		t.Errorf("got the limits %+v, and %v", l, network.CheckPredicts())
	}
	for name, rows := range map[string]int64{"blk.0.out": nn.DefaultBatch, "blk.1.ffn_norm": 1, "output": 1} {
		if got := network.Graph.Lookup(name).Shape().Max().Rows(); got != rows {
			t.Errorf("%s has room for %d rows, want %d", name, got, rows)
		}
	}
}

func TestBERTMatchesThePlainReference(t *testing.T) {
	const rows = graph.PageSize + 6
	tokens := text(0, rows)
	for _, pooling := range []modelfile.Pooling{modelfile.MeanPooling, modelfile.FirstPooling} {
		spec := synth.Tiny("bert")
		spec.Pooling = pooling
		m := openSpec(t, spec)
		program, network := load(t, m, nn.Limits{})
		var b nn.Batch
		b.Add(tokens, cache.Placement{Pages: []int32{1, 0}})
		b.Pick(network.PooledRow(rows), nn.PickOptions{})
		out, err := program.Run(t.Context(), b.Inputs(network))
		check(t, err)
		r, err := newReference(m, plain{Spec: spec})
		check(t, err)
		got, want := out[nn.OutputVectors].Floats(), r.embed(tokens)
		for i := range got {
			got[i], want[i] = 24*got[i], 24*want[i] // to the deviation of logits
		}
		wantClose(t, "vector", got, want)
	}
}

func TestAnEmbeddingModelTakesAServersLimitsAndRefusesToPredict(t *testing.T) {
	network, err := openSpec(t, synth.Tiny("bert")).Build(nn.Limits{Context: 8192, Batch: 64, CacheType: graph.Q8_0, Steer: true})
	check(t, err)
	if l := network.Limits; l.Context != 512 || l.Batch != 512 || network.Dimensions != 64 {
		t.Errorf("got %d dimensions and the limits %+v", network.Dimensions, l)
	}
	if err := network.CheckPredicts(); err == nil || !strings.Contains(err.Error(), "embedding model") {
		t.Errorf("got the error %v", err)
	}
}
