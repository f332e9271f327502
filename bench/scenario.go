package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A scenario arranges its own processes, where a benchCase has each engine time itself.
type scenario struct {
	name string
	run  scenarioRun
}

type scenarioRun func(context.Context, rig) ([]comparison, error)

// onPreset runs a scenario on a preset's shapes in place of the rig's model. With 0 layers it has them all.
func onPreset(preset string, layers int64, run scenarioRun) scenarioRun {
	return func(ctx context.Context, r rig) ([]comparison, error) {
		models, err := generateModels(r.modelDir, preset, layers, []string{"Q4_K_M"})
		if err != nil {
			return nil, err
		}
		r.model = models[0]
		results, err := run(ctx, r)
		return on(r.model, results...), err
	}
}

var scenarios = []scenario{
	{"warm-start", warmStart},
	{"cold-load", coldLoad},
	{"recovery", func(ctx context.Context, r rig) ([]comparison, error) { return recovery(ctx, r, 256, r.rounds) }},
	{"recovery-8192", longRecovery},
	{"recovery-8192-recurrent", onRecurrentModel(longRecovery)},
	{"mirror-cost", func(ctx context.Context, r rig) ([]comparison, error) { return mirrorCost(ctx, r, 1024) }},
	// This prompt is long enough for snapshots to fall within it.
	{"mirror-cost-recurrent", onRecurrentModel(func(ctx context.Context, r rig) ([]comparison, error) { return mirrorCost(ctx, r, 3072) })},
	{"joining-worker", joiningWorker},
	{"long-context", longContext},
	{"ggml-device", func(ctx context.Context, r rig) ([]comparison, error) { return ggmlDevice(ctx, r, false) }},
	{"ggml-device-8192", func(ctx context.Context, r rig) ([]comparison, error) { return ggmlDevice(ctx, r, true) }},
	{"pipelined-prefill", pipelinedPrefill},
	{"tensor-parallel", tensorParallel},
	{"speculation", func(ctx context.Context, r rig) ([]comparison, error) { return speculation(ctx, r, nil) }},
	{"speculation-slow-links", func(ctx context.Context, r rig) ([]comparison, error) {
		return speculation(ctx, r, new(2*time.Millisecond))
	}},
	{"draft-head", draftHead},
	{"slow-links", slowLinks},
	{"experts-past-memory", expertsPastMemory},
	{"unequal-workers", unequalWorkers},
	{"clients", func(ctx context.Context, r rig) ([]comparison, error) { return manyClients(ctx, r, r.sharing(2)) }},
	{"clients-apart", func(ctx context.Context, r rig) ([]comparison, error) { return manyClients(ctx, r, r.apart(2)) }},
	{"copies", copies},
	{"second-turn", secondTurn},
	{"evicted-chat", evictedChat},
	{"short-request", shortRequest},
	{"second-server", secondServer},
	{"soak", soak},
	{"gpu", sameGPU},
	{"gpu-8b", onPreset("llama-3.1-8b", 0, sameGPU)},
	{"gpu-experts", gpuExperts},
}

func scenarioNames() (names []string) {
	for _, s := range scenarios {
		names = append(names, s.name)
	}
	return names
}

// takeScenarios divides names into scenarios and the rest.
func takeScenarios(names []string) (taken []scenario, rest []string) {
	for _, name := range names {
		if i := slices.Index(scenarioNames(), name); i >= 0 {
			taken = append(taken, scenarios[i])
		} else {
			rest = append(rest, name)
		}
	}
	return taken, rest
}

// A rig is what a scenario runs on. Its scratch folder starts empty.
type rig struct {
	weft
	peer     llama
	ik       ikLlama // its folder may be empty
	gpu      gpuNames
	modelDir string
	model    string
	cores    []int
	rounds   int
	touch    int // bytes of memory, before each timed start
}

// runScenarios adds each one's results on each model to rep.
func runScenarios(ctx context.Context, selected []scenario, o options, ours weft, rep *report) error {
	if len(selected) == 0 {
		return nil
	}
	models, err := generateModels(o.modelDir, densePreset, 0, o.scenarioMixes)
	if err != nil {
		return err
	}
	r := rig{weft: weft{ours.bin, filepath.Join(ours.scratch, "scenario")}, peer: llama{o.llamaBin}, ik: ikLlama{o.ikBin}, gpu: o.gpu, modelDir: o.modelDir, cores: o.cores, rounds: o.rounds, touch: int(o.touchGiB) << 30}
	for _, r.model = range append(models, o.models...) {
		for _, s := range selected {
			l := label{trial{model: r.model}.modelName(), s.name}
			log.Printf("%s, %s", l.Model, l.Case)
			results, err := s.run(ctx, r)
			if err != nil {
				return fmt.Errorf("%s, %s: %w", l.Model, l.Case, err)
			}
			for _, c := range results {
				if c.model != "" {
					l.Model = trial{model: c.model}.modelName()
				}
				rep.Scenarios = append(rep.Scenarios, c.row(l))
			}
			if err := os.RemoveAll(r.scratch); err != nil {
				return err
			}
		}
	}
	return nil
}

// startWorkers starts a cluster whose workers all have the rig's cores.
func (r rig) startWorkers(ctx context.Context, running *servers, count int) (seed string, err error) {
	return r.startCluster(ctx, running, r.sharing(count)...)
}

// sharing is hosts that all have all of the rig's cores.
func (r rig) sharing(count int) []host { return slices.Repeat([]host{{cores: r.cores}}, count) }

// apart is hosts of one core each, which is their own if the rig has so many.
func (r rig) apart(count int) []host {
	hosts := make([]host, count)
	for i := range hosts {
		hosts[i].cores = []int{r.cores[i%len(r.cores)]}
	}
	return hosts
}

// shortPrompt is a few tokens, so that loading is most of the time.
const shortPrompt = "Hi there"

// runArgs begins the arguments of a greedy run on every worker.
func (r rig) runArgs(seed string, contextTokens, maxTokens int) []string {
	return []string{
		"run", "--model", r.model, "--join", seed, "--spread", "--parallel", "layers", "--draft", "0", "--cache-dir", r.memoDir(), "--raw", "--temperature", "0",
		"--context", strconv.Itoa(contextTokens), "--max-tokens", strconv.Itoa(maxTokens),
	}
}

// takeTurns runs each step once a round, and rotates which goes first.
func takeTurns(rounds int, steps ...func() error) error {
	for round := range rounds {
		for turn := range steps {
			if err := steps[(round+turn)%len(steps)](); err != nil {
				return err
			}
		}
	}
	return nil
}

// A comparison is weft's figure and a reference's, round by round.
type comparison struct {
	Figure     string    `json:"figure"`
	Against    string    `json:"against"`
	Samples    []float64 `json:"weft_samples"`
	References []float64 `json:"reference_samples"`
	Target     float64   `json:"target"`
	AtLeast    bool      `json:"at_least"` // else the ratio must be at most the target

	model string // if it is not the rig's
}

// on marks comparisons as those of another model than the rig's.
func on(model string, results ...comparison) []comparison {
	for i := range results {
		results[i].model = model
	}
	return results
}

// A scenarioRow holds a comparison's medians.
type scenarioRow struct {
	label
	comparison
	Weft      float64 `json:"weft"`
	Reference float64 `json:"reference"`
	Ratio     float64 `json:"ratio"`
	Least     float64 `json:"least_ratio"` // of any one round
	Most      float64 `json:"most_ratio"`
	Met       bool    `json:"met"`
}

func (c comparison) row(l label) scenarioRow {
	var ratios []float64
	for i, ours := range c.Samples {
		ratios = append(ratios, ours/c.References[i])
	}
	r := scenarioRow{label: l, comparison: c, Weft: median(c.Samples), Reference: median(c.References), Least: slices.Min(ratios), Most: slices.Max(ratios)}
	r.Ratio = r.Weft / r.Reference
	if r.Met = r.Ratio <= c.Target; c.AtLeast {
		r.Met = r.Ratio >= c.Target
	}
	return r
}

// fourDigits keeps all of a greater number's whole digits, rather than give it an exponent.
func fourDigits(x float64) string {
	if x >= 1000 {
		return fmt.Sprintf("%.0f", x)
	}
	return fmt.Sprintf("%.4g", x)
}

func scenarioTable(rows []scenarioRow) string {
	verdict, bound := map[bool]string{true: "yes", false: "**no**"}, map[bool]string{true: "≥", false: "≤"}
	var b strings.Builder
	b.WriteString("| model | case | figure | weft | reference | which is | ratio | range | rounds | target | met |\n|---|---|---|--:|--:|---|--:|--:|--:|--:|---|\n")
	for _, r := range rows {
		fmt.Fprintf(&b, "| %s | %s | %s | %s | %s | %s | %.3g | %.2g–%.2g | %d | %s %g | %s |\n",
			r.Model, r.Case, r.Figure, fourDigits(r.Weft), fourDigits(r.Reference), r.Against, r.Ratio, r.Least, r.Most, len(r.Samples), bound[r.AtLeast], r.Target, verdict[r.Met])
	}
	return b.String()
}
