//go:build cuda

package cuda_test

import (
	"bytes"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/devices/cuda"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/cache"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/sample"
	"github.com/weft/weft/internal/llm/schedule"
	"github.com/weft/weft/internal/llm/synth"
	"github.com/weft/weft/internal/worker"
	"github.com/weft/weft/rpc"
	"github.com/weft/weft/split"
)

// kindsOfState names a family for each kind.
var kindsOfState = map[string]string{
	"tiled pages": "qwen35", "windows": "gemma4-shared", "latent": "deepseek2", "sparse": "deepseek32",
	"compressed": "deepseek4", "mamba": "nemotron_h",
}

// patience keeps a busy machine from losing workers of its own accord.
const patience = time.Minute

// fleet is a model that is cut by layers over workers with a GPU each.
type fleet struct {
	t       *testing.T
	network *nn.Network
	program *cluster.Program
	workers []*worker.Worker
}

// onGPUs starts a worker for each compute capability.
func onGPUs(t *testing.T, network *nn.Network, capabilities ...int) *fleet {
	f := &fleet{t: t, network: network}
	config := cluster.Config{Key: rpc.NewKey(), Spread: true, Parallel: split.Layers, Timeout: patience}
	for i, capability := range capabilities {
		poseAs(capability)
		open := func() (devices.Device, error) { return cuda.Open(0) }
		w := must(worker.Start(t.Context(), worker.Config{
			Name: fmt.Sprint("gpu", i), Listen: "127.0.0.1:0", Key: config.Key, Devices: []worker.Opener{open}, Private: true, LeaseTimeout: patience,
		}))
		t.Cleanup(func() { w.Close() })
		f.workers, config.Join = append(f.workers, w), append(config.Join, w.Address().String())
	}
	c := must(cluster.Join(t.Context(), config))
	t.Cleanup(func() { c.Close() })
	f.program = must(c.Compile(t.Context(), network.Graph))
	t.Cleanup(func() { f.program.Close() })
	if parts := f.program.Plan().Parts; len(parts) != len(capabilities) {
		t.Fatalf("the plan has %d parts", len(parts))
	}
	return f
}

func (f *fleet) engine() *schedule.Engine {
	e := schedule.NewEngine(f.program, f.network, schedule.Options{})
	f.t.Cleanup(e.Close)
	return e
}

// answer's tokens come with their log-probabilities, so comparing them compares bits.
func answer(t *testing.T, e *schedule.Engine, text []int32, length int) (tokens []sample.Token, result schedule.Result) {
	stream := must(e.Submit(t.Context(), schedule.Request{Prompt: slices.Clone(text), MaxTokens: length, TopLogProbs: 2}))[0]
	for token, ok := stream.Next(); ok; token, ok = stream.Next() {
		tokens = append(tokens, token)
	}
	return tokens, must(stream.Result())
}

// logitsOfRows runs tokens, of which the last are drafts, and gives the best logits after each.
func logitsOfRows(t *testing.T, p schedule.Program, network *nn.Network, state *cache.Sequence, tokens []int32, drafts int) [][]byte {
	var b nn.Batch
	b.Add(tokens, state.Reserve(tokens[:len(tokens)-drafts], drafts))
	for row := range tokens {
		b.Pick(row, nn.PickOptions{})
	}
	return slices.Collect(slices.Chunk(must(p.Run(t.Context(), b.Inputs(network)))[nn.OutputCandidateLogits].Bytes, 4*nn.Candidates))
}

// Each step has a token, two drafts that are right and two that must be undone.
func TestDraftsOnAGPUChangeNoBit(t *testing.T) {
	onAGPU(t, func(t *testing.T) {
		gpu, text := must(cuda.Open(0)), prompt(9)
		t.Cleanup(func() { gpu.Close() })
		for kind, family := range kindsOfState {
			t.Run(kind, func(t *testing.T) {
				network := networkOf(t, synth.Tiny(family), nn.Limits{Context: 64, Batch: 16, Drafts: 4})
				var got, want [][]byte
				program, state := load(t, gpu, network.Graph), cache.New(network.State).NewSequence()
				for i := range text {
					want = append(want, logitsOfRows(t, program, network, state, text[i:i+1], 0)...)
				}
				program, state = load(t, gpu, network.Graph), cache.New(network.State).NewSequence()
				for right := range slices.Chunk(text, 3) {
					got = append(got, logitsOfRows(t, program, network, state, append(right, 1, 2), 4)[:len(right)]...)
					state.Commit(right[1:])
					state.Undo()
				}
				for i := range want {
					if !bytes.Equal(got[i], want[i]) {
						t.Errorf("the logits after token %d differ", i)
					}
				}
			})
		}
	})
}

func TestADraftHeadOnGPUsDraftsAsOnACPUAndChangesNoBit(t *testing.T) {
	onAGPU(t, func(t *testing.T) {
		for _, family := range []string{"qwen35", "deepseek32"} {
			t.Run(family, func(t *testing.T) {
				const length = 6
				spec, text := synth.Tiny(family), prompt(7)
				spec.DraftHead, spec.Optional = true, spec.Optional+`|indexer\.proj\.weight`
				f := onGPUs(t, networkOf(t, spec, nn.Limits{Context: 64, Batch: 16, Drafts: 1, DraftHead: true}), 90, 90)
				host := must(cpu.New(cpu.Options{Threads: 1}))
				t.Cleanup(func() { host.Close() })
				var b nn.Batch
				b.Add(text, cache.New(f.network.State).NewSequence().Reserve(text, 0))
				b.Draft(b.Pick(len(text)-1, nn.PickOptions{}))
				draft := func(p schedule.Program) []int32 {
					return must(p.Run(t.Context(), b.Inputs(f.network)))[nn.OutputDrafts].Ints()
				}
				if got, want := draft(f.program), draft(load(t, host, f.network.Graph)); len(got) == 0 || !slices.Equal(got, want) {
					t.Errorf("the head drafts %v, want %v", got, want)
				}

				// The same graph runs without drafts, since how products are fused depends on its limits.
				plain := *f.network
				plain.Limits.Drafts = 0
				want, _ := answer(t, onGPUs(t, &plain, 90, 90).engine(), text, length)
				if got, result := answer(t, f.engine(), text, length); !reflect.DeepEqual(got, want) || result.Drafted == 0 {
					t.Errorf("got %v, with %+v, want %v", got, result, want)
				}
			})
		}
	})
}

// awaitMirrors returns once the idle engines have had nothing to copy for several of their looks.
func awaitMirrors(t *testing.T, engines []*schedule.Engine) {
	const quietPolls = 150
	for quiet, start := 0, time.Now(); quiet < quietPolls; time.Sleep(10 * time.Millisecond) {
		if quiet++; slices.ContainsFunc(engines, func(e *schedule.Engine) bool { return e.Stats().Unmirrored > 0 }) {
			quiet = 0
		}
		if time.Since(start) > patience {
			t.Fatal("the mirrors do not catch up")
		}
	}
}

// On the stand-in, the GPU that is lost is of another generation than the one that takes over.
func TestTheStateOfALostGPUComesBackFromItsMirror(t *testing.T) {
	onAGPU(t, func(t *testing.T) {
		const length = 2
		text := prompt(2*graph.PageSize + 10) // recurrent state is not mirrored for a shorter one
		var fleets []*fleet
		var engines []*schedule.Engine
		var answers [][]sample.Token
		families := slices.Sorted(maps.Values(kindsOfState))
		for _, family := range families {
			f := onGPUs(t, networkOf(t, synth.Tiny(family), nn.Limits{Context: 192, Batch: 64, CacheTokens: 512}), 86, 90)
			e := f.engine()
			want, _ := answer(t, e, text, length)
			fleets, engines, answers = append(fleets, f), append(engines, e), append(answers, want)
		}
		awaitMirrors(t, engines)
		for i, f := range fleets {
			f.workers[0].Close()
			before := engines[i].Stats().PromptTokens
			got, _ := answer(t, engines[i], text, length)
			if !reflect.DeepEqual(got, answers[i]) {
				t.Errorf("%s: got %v, want %v", families[i], got, answers[i])
			}
			if computed := engines[i].Stats().PromptTokens - before; computed >= graph.PageSize || f.program.Stats().Recoveries != 1 {
				t.Errorf("%s: %d tokens were computed again, after %d recoveries", families[i], computed, f.program.Stats().Recoveries)
			}
		}
	})
}
