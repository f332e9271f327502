package schedule

import (
	"context"
	"flag"
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/cache"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/sample"
	"github.com/weft/weft/internal/llm/synth"
	"github.com/weft/weft/internal/worker"
	"github.com/weft/weft/rpc"
	"github.com/weft/weft/split"
)

// kindsOfState names a family for each kind.
var kindsOfState = map[string]string{
	"pages": "llama", "windows": "gemma4-shared", "latent": "deepseek2", "sparse": "deepseek32",
	"compressed": "deepseek4", "delta rule": "qwen3next", "mamba": "nemotron_h",
}

// fleet is an engine on workers in this process.
type fleet struct {
	*Engine
	t       *testing.T
	key     rpc.Key
	cluster *cluster.Cluster
	program *cluster.Program
	workers map[string]*worker.Worker
}

func (r *rig) onWorkers(count int, cfg cluster.Config, drafter Drafter) *fleet {
	t := r.t
	f := &fleet{t: t, key: rpc.NewKey(), workers: map[string]*worker.Worker{}}
	cfg.Key, cfg.Spread, cfg.Timeout = f.key, true, workerPatience
	for i := range count {
		cfg.Join = append(cfg.Join, f.start("w"+strconv.Itoa(i), "127.0.0.1:0"))
	}
	var err error
	f.cluster, err = cluster.Join(t.Context(), cfg)
	check(t, err)
	t.Cleanup(func() { _ = f.cluster.Close() })
	f.program, err = f.cluster.Compile(t.Context(), r.network.Graph)
	check(t, err)
	t.Cleanup(func() { _ = f.program.Close() })
	f.Engine = NewEngine(f.program, r.network, Options{IsEnd: r.tok.IsEnd, Queue: 16, Drafter: drafter, mirrorInterval: time.Millisecond})
	t.Cleanup(f.Close)
	return f
}

// workerPatience keeps a busy machine from losing workers of its own accord.
const workerPatience = 20 * time.Second

// start starts a worker, and returns its address.
func (f *fleet) start(name, address string) string {
	open := func() (devices.Device, error) { return cpu.New(cpu.Options{Threads: 1}) }
	w, err := worker.Start(f.t.Context(), worker.Config{Name: name, Listen: address, Key: f.key, Private: true, Devices: []worker.Opener{open}, LeaseTimeout: workerPatience})
	check(f.t, err)
	f.t.Cleanup(func() { _ = w.Close() })
	f.workers[name] = w
	return w.Address().String()
}

// restart returns once the coordinator has found the new worker.
func (f *fleet) restart(name string, g *graph.Graph) {
	address := f.workers[name].Address().String()
	f.kill(name)
	f.start(name, address)
	for start := time.Now(); time.Since(start) < workerPatience; time.Sleep(10 * time.Millisecond) {
		if plan, err := f.cluster.Plan(f.t.Context(), g); err == nil && len(plan.Parts) == len(f.workers) {
			return
		}
	}
	f.t.Fatal("the worker was not found again")
}

func (f *fleet) kill(name string) {
	check(f.t, f.workers[name].Close())
	delete(f.workers, name)
}

// holders lists the workers that compute with state.
func (f *fleet) holders() (names []string) {
	for _, part := range f.program.Plan().Parts {
		if part.StateBytes > 0 {
			names = append(names, part.Device.Worker)
		}
	}
	return names
}

// awaitMirror returns once the idle engine has had nothing to copy for a while.
func (f *fleet) awaitMirror() {
	for quiet, start := 0, time.Now(); quiet < 20; time.Sleep(2 * time.Millisecond) {
		if quiet++; f.Stats().Unmirrored > 0 {
			quiet = 0
		}
		if time.Since(start) > time.Minute {
			f.t.Fatal("the mirror does not catch up")
		}
	}
}

func (f *fleet) tokens(r Request) (tokens []sample.Token, err error) {
	stream, err := submit(f.t.Context(), f.Engine, r)
	if err != nil {
		return nil, err
	}
	for token, ok := stream.Next(); ok; token, ok = stream.Next() {
		tokens = append(tokens, token)
	}
	_, err = stream.Result()
	return tokens, err
}

var byLayers = cluster.Config{Parallel: split.Layers}

func TestAnIdlePrefixSurvivesTheLossOfEachWorker(t *testing.T) {
	for kind, family := range kindsOfState {
		t.Run(kind, func(t *testing.T) {
			r := newRig(t, synth.Tiny(family), nn.Limits{Context: 512, Batch: 64, CacheTokens: 2048})
			request := Request{Prompt: prompt(330), MaxTokens: 5, IgnoreEnd: true}
			want := r.alone(request)
			for victim := range 2 {
				f := r.onWorkers(2, byLayers, nil)
				generate(t, f.Engine, request)
				f.awaitMirror()
				before := f.Stats().PromptTokens
				f.kill("w" + strconv.Itoa(victim))
				got, err := f.tokens(request)
				if check(t, err); !reflect.DeepEqual(got, want) {
					t.Errorf("got %v, want %v", got, want)
				}
				// The run that finds the worker gone is counted too.
				if computed := f.Stats().PromptTokens - before; computed > 2*10 || f.program.Stats().Recoveries != 1 {
					t.Errorf("%d tokens were computed again, after %d recoveries", computed, f.program.Stats().Recoveries)
				}
			}
		})
	}
}

func TestWithNoMirrorALossComputesTheTextAgain(t *testing.T) {
	r := tiny(t, nn.Limits{Context: 512})
	request := Request{Prompt: prompt(330), MaxTokens: 5, IgnoreEnd: true}
	f := r.onWorkers(2, cluster.Config{Parallel: split.Layers, NoMirror: true}, nil)
	first := generate(t, f.Engine, request)
	f.awaitMirror()
	f.kill(f.holders()[0])
	if second := generate(t, f.Engine, request); second.Cached != 0 || !slices.Equal(second.Tokens, first.Tokens) || f.program.MirrorShares() != nil {
		t.Errorf("got %+v after %+v", second, first)
	}
}

func TestSharedTensorsAreRestoredWhereTheirSharesStayTheSame(t *testing.T) {
	r := tiny(t, nn.Limits{Context: 512})
	request := Request{Prompt: prompt(330), MaxTokens: 5, IgnoreEnd: true}
	f := r.onWorkers(2, cluster.Config{Parallel: split.Tensor}, nil)
	first := generate(t, f.Engine, request)
	for _, cached := range []int{320, 0} {
		if f.awaitMirror(); cached > 0 {
			f.restart("w0", r.network.Graph)
		} else {
			f.kill("w0")
		}
		if again := generate(t, f.Engine, request); again.Cached != cached || !slices.Equal(again.Tokens, first.Tokens) {
			t.Errorf("got %+v after %+v, want %d tokens from the cache", again, first, cached)
		}
	}
}

// knownDrafter drafts the answers that it was given, with a wrong token now and then.
type knownDrafter struct {
	mu    sync.Mutex
	draft func([]int32, int) []int32
}

func (d *knownDrafter) Draft(_ context.Context, text []int32, most int) []int32 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.draft(text, most)
}

var strikeSeeds = flag.Int("strike-seeds", 1, "how many seeds to try for each kind of state")

// The seed fixes the requests, the victims and the amount of work after which each falls. How far the
// mirror has got by then is left to the machine. Tokens come with log-probabilities, so this compares bits.
func TestTokensDoNotDependOnWhenAWorkerOrAMirrorIsLost(t *testing.T) {
	for kind, family := range kindsOfState {
		t.Run(kind, func(t *testing.T) {
			reference := newRig(t, synth.Tiny(family), nn.Limits{Context: 1024, Steer: true})
			for seed := range uint64(*strikeSeeds) {
				strikeAtRandom(t, synth.Tiny(family), reference, seed+uint64(len(kind))<<32)
			}
		})
	}
}

func strikeAtRandom(t *testing.T, spec synth.Spec, reference *rig, seed uint64) {
	rng := rand.New(rand.NewPCG(seed, 15))
	var requests []func() Request
	var want [][]sample.Token
	var work int64
	texts := [][]int32{otherPrompt(0, 100), otherPrompt(1, 490), otherPrompt(2, 200)}
	for i := range 6 {
		request := randomRequest(rng, texts[i]) // the later ones go on from the earlier
		tokens, text := reference.alone(request()), slices.Clone(request().Prompt)
		for _, token := range tokens {
			text = append(text, token.ID)
		}
		work += int64(len(tokens))
		requests, want, texts = append(requests, request), append(want, tokens), append(texts, text)
	}
	r := newRig(t, spec, nn.Limits{Context: 1024, Batch: 20 + rng.IntN(90), Sequences: 1 + rng.IntN(3), Drafts: 4, CacheTokens: 64 * 40, Steer: true})
	f := r.onWorkers(4, byLayers, &knownDrafter{draft: oracle(rand.New(rand.NewPCG(seed, 1)), &texts)})
	var clients sync.WaitGroup
	for i := range 3 {
		clients.Go(func() {
			for _, turn := range []int{i, i + 3} {
				if got, err := f.tokens(requests[turn]()); err != nil || !reflect.DeepEqual(got, want[turn]) {
					t.Errorf("seed %d, request %d gave %v and the error %v, want %v", seed, turn, got, err, want[turn])
				}
			}
		})
	}
	// One falls among the prompts, and two among the answers.
	moments := []Stats{{PromptTokens: 1 + rng.Int64N(700)}, {GeneratedTokens: rng.Int64N(work / 2)}, {GeneratedTokens: rng.Int64N(work * 3 / 4)}}
	for i, at := range moments {
		for s := f.Stats(); !t.Failed() && (s.PromptTokens < at.PromptTokens || s.GeneratedTokens < at.GeneratedTokens); s = f.Stats() {
			time.Sleep(200 * time.Microsecond)
		}
		victims := slices.DeleteFunc([]string{"w0", "w1", "w2", "w3"}, func(name string) bool {
			return f.workers[name] == nil || i == 0 && !slices.Contains(f.holders(), name)
		})
		f.kill(victims[rng.IntN(len(victims))])
	}
	clients.Wait()
	if got, err := f.tokens(requests[4]()); err != nil || !reflect.DeepEqual(got, want[4]) || f.program.Stats().Recoveries == 0 {
		t.Errorf("seed %d ended with %v and the error %v after %d recoveries, want %v", seed, got, err, f.program.Stats().Recoveries, want[4])
	}
}

// laggingMirror is a mirror that has only what it was told of some calls ago. It does not
// touch the state, so it shows how much is computed again, and not whether that is enough.
type laggingMirror struct {
	copied map[cache.Block]bool
	queue  [][]cache.Block
	lag    int
}

func (m *laggingMirror) start(_ context.Context, _ cluster.Inputs, writes []cache.Block) pending {
	for _, b := range writes {
		m.copied[b] = false
		for i := range m.queue {
			m.queue[i] = slices.DeleteFunc(m.queue[i], func(other cache.Block) bool { return other == b })
		}
	}
	return nil
}

func (m *laggingMirror) want(blocks []cache.Block) ([]cache.Block, bool) {
	if m.queue = append(m.queue, slices.Clone(blocks)); len(m.queue) > m.lag {
		for _, b := range m.queue[0] {
			m.copied[b] = true
		}
		m.queue = m.queue[1:]
	}
	return slices.DeleteFunc(blocks, func(b cache.Block) bool { return m.copied[b] }), true
}

func (m *laggingMirror) takeLost() (lost []cache.Block) {
	for b, copied := range m.copied {
		if !copied {
			lost = append(lost, b)
		}
	}
	return lost
}

func TestOnlyTheTailIsComputedAgainWhereverTheLossFalls(t *testing.T) {
	for family, mostRepeated := range map[string]int{"llama": 4 * 64, "gemma4": 4 * 64, "deepseek4": 4 * 64, "qwen35": 512 + 4*64} {
		t.Run(family, func(t *testing.T) {
			spec := synth.Tiny(family)
			spec.Context = 2560
			r := newRig(t, spec, nn.Limits{Context: 2560, Batch: 64, Drafts: 3, CacheTokens: 4608, Steer: true})
			request := Request{Prompt: prompt(1412), MaxTokens: 900, IgnoreEnd: true, Sampling: sample.Options{Biases: map[int32]float32{10: 50}}}
			d, m := r.harness(1), &laggingMirror{copied: map[cache.Block]bool{}, lag: 2}
			d.tellMirror(m)
			for i := range 6 { // idle prefixes fill the room that windows and snapshots have
				d.answer(Request{Prompt: otherPrompt(1+i, 140), MaxTokens: 1})
			}
			s, started, losses := d.submit(request), len(d.history), 0
			for next := 1312; d.tick(); {
				for ; started < len(d.history); started++ {
					m.start(t.Context(), nil, d.history[started].batch.Writes())
				}
				if d.tellMirror(m); s.state.Len() < next {
					continue
				}
				had := s.state.Len()
				d.lose(graph.ErrStateLost)
				d.salvage(m)
				if s.resume(); had-s.state.Len() > mostRepeated || s.state.Len() == had {
					t.Errorf("a loss at %d tokens went back to %d", had, s.state.Len())
				}
				next, losses = had+450, losses+1
			}
			if len(d.tokens[s]) != 900 || losses != 3 || s.result.Accepted == 0 {
				t.Errorf("%d tokens, of which %d were drafted, after %d losses: %v", len(d.tokens[s]), s.result.Accepted, losses, d.errs[s])
			}
		})
	}
}
