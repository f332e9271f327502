package main

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/weft/weft/internal/suggest"
)

// A benchCase is one arrangement of processes, the same for both engines.
type benchCase struct {
	name    string
	workers int  // llama.cpp runs one worker in its own process, and more as rpc-servers
	apart   bool // each worker has its own share of the cores, like separate machines
	targets []target

	workerFlags []string
	preset      string   // if set, it runs generated models of these shapes, and no other
	mixes       []string // of those; Q4_K_M if there are none
	layers      int64    // if set, the preset is cut to so many
}

// A target is the least ratio of weft's rate to a peer's.
type target struct {
	phase phase
	ratio float64
	peer  string
}

const (
	llamaName  = "llama.cpp"
	ikName     = "ik_llama.cpp"
	fasterPeer = "" // whichever has the higher median
)

var cases = []benchCase{
	{name: "one-worker", workers: 1, targets: []target{{decode, 1.05, fasterPeer}, {prefill, 1.3, llamaName}, {prefill, 1, ikName}}},
	{name: "small-model", workers: 1, targets: []target{{decode, 1.1, fasterPeer}}, preset: "smollm2-135m", mixes: []string{"Q8_0", "Q4_0", "Q4_K_M"}},
	{
		name: "low-bits", workers: 1, targets: []target{{decode, 1.1, ikName}, {prefill, 1.1, ikName}},
		preset: densePreset, mixes: []string{"IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"},
	},
	{name: "two-workers", workers: 2, targets: []target{{decode, 1, llamaName}}},
	{name: "two-workers-apart", workers: 2, apart: true, targets: []target{{decode, 1, llamaName}}},
	// No worker could hold half of the 18.6 GB. Caches would only fill the disk.
	{
		name: "experts", workers: 3, targets: []target{{decode, 1, llamaName}},
		preset: "qwen3-30b-a3b", workerFlags: []string{"--memory", "8GiB", "--cache-size", "0"},
	},
	// Each keeps whole periods of its kinds of layer, in about 3 GB.
	family("qwen3.5", "qwen3.5-35b-a3b", 4),
	family("gemma-4", "gemma-4-26b-a4b", 6),
	family("gpt-oss", "gpt-oss-20b", 4),
	family("latent-attention", "glm-4.7-flash", 7),
}

// family is a case of one worker on a published model's shapes, cut in depth.
func family(name, preset string, layers int64) benchCase {
	return benchCase{name: name, workers: 1, preset: preset, layers: layers, targets: []target{{decode, 1.3, fasterPeer}, {prefill, 1.3, fasterPeer}}}
}

// The memory limits: a worker's against its weights and state, and the coordinator's heap.
const (
	workerMemoryFactor = 1.15
	workerMemorySlack  = 100e6
	heapLimit          = 200e6
)

type phase string

const (
	prefill phase = "prefill"
	decode  phase = "decode"
)

func caseNames() []string {
	var names []string
	for _, c := range cases {
		names = append(names, c.name)
	}
	return names
}

func selectCases(names []string, cores int) ([]benchCase, error) {
	var selected []benchCase
	for _, name := range names {
		i := slices.Index(caseNames(), name)
		if i < 0 {
			return nil, fmt.Errorf("unknown case %q: %s", name, suggest.Hint(name, append(caseNames(), scenarioNames()...)))
		}
		if c := cases[i]; c.apart && cores < c.workers {
			return nil, fmt.Errorf("case %s needs %d --cores", name, c.workers)
		}
		selected = append(selected, cases[i])
	}
	return selected, nil
}

// A trial is a case on one model.
type trial struct {
	benchCase
	model string
	cores []int
	work  workload
}

func (t trial) modelName() string { return strings.TrimSuffix(filepath.Base(t.model), ".gguf") }

// promptTokens is 0 if the case has no target for prefill.
func (t trial) promptTokens() int {
	if slices.ContainsFunc(t.targets, func(goal target) bool { return goal.phase == prefill }) {
		return t.work.PromptTokens
	}
	return 0
}

func (t trial) hosts() []host {
	hosts := slices.Repeat([]host{{cores: t.cores, flags: t.workerFlags}}, t.workers)
	if t.apart {
		share := len(t.cores) / t.workers
		for i := range hosts {
			hosts[i].cores = t.cores[i*share : (i+1)*share]
		}
	}
	return hosts
}

// An engine starts its processes, runs a trial once, and stops them.
type engine interface {
	fmt.Stringer
	measure(ctx context.Context, t trial) (sample, error)
}

// A sample is one run. Its JSON names are those of `coordinator bench --json`.
type sample struct {
	Prefill     float64 `json:"prefill_tokens_per_second,omitempty"`
	Decode      float64 `json:"decode_tokens_per_second"`
	LoadSeconds float64 `json:"load_seconds,omitempty"`
	WeightBytes int64   `json:"weight_bytes,omitempty"`
	StateBytes  int64   `json:"state_bytes,omitempty"`
	SentBytes   int64   `json:"sent_bytes,omitempty"`
	HeapPeak    int64   `json:"heap_peak_bytes,omitempty"`
	WorkersPeak int64   `json:"workers_peak_bytes,omitempty"` // peak resident memory, summed over the workers
}

func (s sample) rate(p phase) float64 {
	if p == prefill {
		return s.Prefill
	}
	return s.Decode
}
