// Bench runs weft and its peers in alternation, on the same cores and the same
// files, and holds weft's medians to targets. It needs Linux and taskset.
//
//	go run ./bench --llama-bin ~/llama.cpp/build/bin --model real-Q8_0.gguf
//	go run ./bench --llama-bin ~/llama.cpp/build/bin --case warm-start,cold-load,recovery
//
// The tables go to standard output as Markdown. A missed target is exit 1.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"github.com/spf13/pflag"
)

type options struct {
	llamaBin, ikBin  string
	weftBin          string
	modelDir         string
	generate, models []string
	scenarioMixes    []string
	cases            []string
	cores            []int
	rounds           int
	touchGiB         uint16
	work             workload
	gpu              gpuNames
	jsonPath         string
}

// A workload is what one run asks of either engine.
type workload struct {
	PromptTokens int `json:"prompt_tokens"`
	DecodeTokens int `json:"decode_tokens"`
	Depth        int `json:"depth"`
}

func main() {
	log.SetFlags(0)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if len(os.Args) > 1 && os.Args[1] == bareCommand {
		err = bareEnd(ctx, os.Args[2:])
	} else {
		err = run(ctx, parseFlags())
	}
	stop()
	if err != nil {
		log.Fatal("bench: ", err)
	}
}

func parseFlags() options {
	var o options
	cache, _ := os.UserCacheDir() // empty if there is none
	pflag.StringVar(&o.llamaBin, "llama-bin", os.Getenv("LLAMA_BIN"), "`folder` with llama-bench, llama-completion, llama-server and ggml-rpc-server, built for this CPU with RPC on (or $LLAMA_BIN)")
	pflag.StringVar(&o.ikBin, "ik-bin", os.Getenv("IK_BIN"), "`folder` with the llama-bench and llama-server of ik_llama.cpp, a second peer for one worker (or $IK_BIN)")
	pflag.StringVar(&o.weftBin, "weft-bin", "", "`folder` with coordinator and worker (default: build this checkout)")
	pflag.StringVar(&o.modelDir, "model-dir", filepath.Join(cmp.Or(cache, os.TempDir()), "weft-bench"), "`folder` that keeps the generated models")
	pflag.StringSliceVar(&o.generate, "generate", []string{"Q8_0", "Q4_0", "Q4_K_M"}, "`mixes` of the generated Llama-3.2-1B model to run; empty for none; the cases from warm-start on use only Q4_0 unless this is given")
	pflag.StringArrayVar(&o.models, "model", nil, "a GGUF `file` to run as well; may be repeated")
	pflag.StringSliceVar(&o.cases, "case", []string{"one-worker", "two-workers"}, "`cases` to run, of "+strings.Join(append(caseNames(), scenarioNames()...), ", "))
	pflag.IntSliceVar(&o.cores, "cores", []int{0, 1}, "the `CPUs` that every process is held to, with a thread for each")
	pflag.IntVar(&o.rounds, "rounds", 3, "runs of each engine for each figure")
	pflag.IntVar(&o.work.PromptTokens, "prompt-tokens", 512, "tokens to prefill")
	pflag.IntVar(&o.work.DecodeTokens, "max-tokens", 32, "tokens to decode")
	pflag.IntVar(&o.work.Depth, "depth", 0, "tokens already in the cache")
	pflag.Uint16Var(&o.touchGiB, "touch-memory", 0, "use and free this many `GiB` before each timed start or load of either side, on a virtual machine that gives free memory back to its host")
	pflag.StringVar(&o.gpu.ours, "gpu", "cuda:0", "weft's `device` in the gpu cases, which need a --weft-bin that was built for it")
	pflag.StringVar(&o.gpu.peers, "llama-gpu", "CUDA0", "the same `device`, as llama-server --list-devices names it")
	pflag.StringVar(&o.jsonPath, "json", "", "also write every sample to this `file`")
	pflag.Parse()
	if o.scenarioMixes = []string{"Q4_0"}; pflag.CommandLine.Changed("generate") {
		o.scenarioMixes = o.generate
	}
	return o
}

func (o options) check() error {
	switch {
	case runtime.GOOS != "linux":
		return errors.New("it needs Linux, for taskset and /proc")
	case o.llamaBin == "":
		return errors.New("give --llama-bin, the folder of a llama.cpp built with -DGGML_NATIVE=ON -DGGML_RPC=ON")
	case o.rounds < 1 || o.work.PromptTokens < 1 || o.work.DecodeTokens < 1 || o.work.Depth < 0:
		return errors.New("--rounds, --prompt-tokens and --max-tokens must be at least 1, and --depth at least 0")
	case len(o.generate)+len(o.models) == 0 || len(o.cases) == 0:
		return errors.New("there is nothing to run: give a --case, and a --model or --generate")
	}
	for _, path := range append([]string{filepath.Join(o.llamaBin, "llama-bench")}, o.models...) {
		if _, err := os.Stat(path); err != nil {
			return err
		}
	}
	return nil
}

func run(ctx context.Context, o options) error {
	if err := o.check(); err != nil {
		return err
	}
	timed, others := takeScenarios(o.cases)
	selected, err := selectCases(others, len(o.cores))
	if err != nil {
		return err
	}
	scratch, err := os.MkdirTemp("", "weft-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	ours, err := newWeft(ctx, o.weftBin, scratch)
	if err != nil {
		return err
	}
	rep := report{Version: 2, CPU: cpuName(), Cores: o.cores, Rounds: o.rounds, Workload: o.work, TouchedGiB: o.touchGiB}
	for _, c := range selected {
		if err := runCase(ctx, c, o, ours, &rep); err != nil {
			// What was measured before the failure is still worth having.
			return errors.Join(err, rep.write(o.jsonPath))
		}
	}
	if err := errors.Join(runScenarios(ctx, timed, o, ours, &rep), rep.write(o.jsonPath)); err != nil {
		return err
	}
	if n := rep.missed(); n > 0 {
		return fmt.Errorf("targets missed: %d", n)
	}
	return nil
}

func runCase(ctx context.Context, c benchCase, o options, ours weft, rep *report) error {
	preset, mixes, given := densePreset, o.generate, o.models
	if c.preset != "" {
		preset, mixes, given = c.preset, c.mixes, nil
	}
	if c.preset != "" && mixes == nil {
		mixes = []string{"Q4_K_M"}
	}
	models, err := generateModels(o.modelDir, preset, c.layers, mixes)
	if err != nil {
		return err
	}
	engines := []engine{ours, llama{o.llamaBin}}
	if c.workers == 1 && o.ikBin != "" {
		engines = append(engines, ikLlama{o.ikBin})
	}
	for _, model := range append(models, given...) {
		t := trial{benchCase: c, model: model, cores: o.cores, work: o.work}
		samples, err := alternate(ctx, t, o.rounds, engines...)
		if err != nil {
			return fmt.Errorf("%s, %s: %w", t.modelName(), c.name, err)
		}
		rep.add(t, samples)
	}
	return nil
}

// alternate has the engines take turns, so that drift in the machine's speed falls on all.
func alternate(ctx context.Context, t trial, rounds int, engines ...engine) (map[string][]sample, error) {
	samples := map[string][]sample{}
	var steps []func() error
	for _, e := range engines {
		steps = append(steps, func() error {
			s, err := e.measure(ctx, t)
			log.Printf("%s, %s: %s prefill %.1f, decode %.1f", t.modelName(), t.name, e, s.Prefill, s.Decode)
			samples[e.String()] = append(samples[e.String()], s)
			return err
		})
	}
	return samples, takeTurns(rounds, steps...)
}
