package runner

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/models"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/schedule"
	"github.com/weft/weft/internal/llm/synth"
	"github.com/weft/weft/internal/worker"
	"github.com/weft/weft/split"
)

// pair is two workers that each hold a model. Its runners do not scale by themselves.
type pair struct {
	*cluster.Cluster
	t       *testing.T
	workers []*worker.Worker
}

func newPair(t *testing.T, memory int64) *pair {
	if runtime.NumCPU() < 2 {
		t.Skip("a copy needs a core of its own")
	}
	p, cfg := &pair{t: t}, cluster.Config{Parallel: split.Layers, Timeout: time.Minute}
	for i := range 2 {
		w, err := worker.Start(t.Context(), worker.Config{
			Name: "w" + strconv.Itoa(i), Listen: "127.0.0.1:0", Private: true, Memory: memory, LeaseTimeout: time.Minute,
			Devices: []worker.Opener{func() (devices.Device, error) { return cpu.New(cpu.Options{Threads: 1}) }},
		})
		check(t, err)
		t.Cleanup(func() { _ = w.Close() })
		p.workers, cfg.Join = append(p.workers, w), append(cfg.Join, w.Address().String())
	}
	var err error
	p.Cluster, err = cluster.Join(t.Context(), cfg)
	check(t, err)
	t.Cleanup(func() { _ = p.Close() })
	return p
}

func (p *pair) load(architecture string, seed uint64) *Runner {
	spec, path := synth.Tiny(architecture), filepath.Join(p.t.TempDir(), "m.gguf")
	spec.Seed = seed
	check(p.t, spec.WriteFile(path))
	m, err := models.Open(path, models.Options{})
	check(p.t, err)
	r, err := New(m, Options{Limits: nn.Limits{Context: 256, CacheTokens: 8192, Sequences: 4}, Queue: 4})
	check(p.t, err)
	p.t.Cleanup(r.Close)
	check(p.t, r.Load(p.t.Context(), p.Cluster))
	return r
}

func (p *pair) loadTwice() *Runner {
	r := p.load("llama", 1)
	check(p.t, r.addCopy(p.t.Context()))
	return r
}

func (p *pair) workerOf(c Copy) *worker.Worker {
	return p.workers[slices.IndexFunc(p.workers, func(w *worker.Worker) bool { return w.Name() == c.Program.Plan().Parts[0].Device.Worker })]
}

func (p *pair) used() (total int64) {
	workers, err := p.Workers(p.t.Context())
	check(p.t, err)
	for _, w := range workers {
		total += w.Devices[0].Memory - w.Devices[0].FreeMemory
	}
	return total
}

func ask(t *testing.T, r *Runner, prompts ...[]int32) []schedule.Result {
	t.Helper()
	var requests []schedule.Request
	for _, prompt := range prompts {
		requests = append(requests, schedule.Request{Prompt: prompt, MaxTokens: 2, IgnoreEnd: true})
	}
	results, err := r.compute(t.Context(), requests...)
	check(t, err)
	return results
}

func TestEachChatReturnsToTheCopyThatHasIt(t *testing.T) {
	r := newPair(t, 0).loadTwice()
	first, second := slices.Repeat([]int32{50}, 200), slices.Repeat([]int32{60}, 200)
	ask(t, r, first, second)
	for _, c := range r.Copies() {
		if c.PromptTokens < 200 {
			t.Fatalf("a copy computed only %d tokens", c.PromptTokens)
		}
	}
	for _, prompt := range [][]int32{second, first, second} {
		if got := ask(t, r, prompt)[0].Cached; got < 192 {
			t.Errorf("it found %d tokens", got)
		}
	}
}

func TestAnIdleCopyGivesItsMemoryBackAndItsWorkStillCounts(t *testing.T) {
	p := newPair(t, 256<<20)
	r := p.loadTwice()
	if err := r.addCopy(t.Context()); !errors.Is(err, cluster.ErrNoCopy) {
		t.Fatalf("a third copy on two workers: %v", err)
	}
	ask(t, r, []int32{50}, []int32{60})
	before, both := r.Stats(), p.used()
	if r.shrink(time.Now()); len(r.Copies()) != 2 {
		t.Fatal("a copy went before it was idle")
	}
	r.shrink(time.Now().Add(copyIdle))
	if after := r.Stats(); len(r.Copies()) != 1 || p.used() >= both || after.GeneratedTokens != before.GeneratedTokens || 2*after.Pages != before.Pages {
		t.Errorf("%d copies hold %d bytes of %d, with %+v after %+v", len(r.Copies()), p.used(), both, after, before)
	}
	ask(t, r, []int32{50})
}

func TestAnotherModelTakesACopysMemory(t *testing.T) {
	size := newPair(t, 0).load("llama", 1).Bytes()
	p := newPair(t, size*5/4)
	r := p.loadTwice()
	other := p.load("llama", 2)
	if len(r.Copies()) != 1 || len(other.Program().Plan().Parts) != 1 {
		t.Errorf("there are %d copies, and the other model is in %d parts", len(r.Copies()), len(other.Program().Plan().Parts))
	}
	ask(t, r, []int32{50}, []int32{60})
	ask(t, other, []int32{50})
	if err := r.addCopy(t.Context()); !errors.Is(err, cluster.ErrNoCopy) {
		t.Errorf("a copy beside the other model: %v", err)
	}
}

func TestWithEveryCopyLostRequestsFailAndDoNotGoRound(t *testing.T) {
	p := newPair(t, 0)
	r := p.loadTwice()
	for _, w := range p.workers {
		check(t, w.Close())
	}
	request := schedule.Request{Prompt: []int32{50}, MaxTokens: 2}
	if _, err := r.compute(t.Context(), request, request); !Unavailable(err) || len(r.Copies()) != 1 || r.Stats().Waiting != 0 {
		t.Errorf("got %v, with %d copies and %+v", err, len(r.Copies()), r.Stats())
	}
}

func TestEmbeddingsAreTheSameFromAnyCopyAndAcrossItsLoss(t *testing.T) {
	p := newPair(t, 0)
	r, texts := p.load("bert", 1), [][]int32{{5, 6}, {7}, {8, 9, 10}, {11}}
	want, err := r.Embed(t.Context(), texts)
	check(t, err)
	check(t, r.addCopy(t.Context()))
	for range 2 {
		if got, err := r.Embed(t.Context(), texts); err != nil || !slices.EqualFunc(got, want, slices.Equal) {
			t.Fatalf("got %v and %v, want %v", got, err, want)
		}
		if copies := r.Copies(); len(copies) > 1 {
			check(t, p.workerOf(copies[0]).Close())
		}
	}
	if len(r.Copies()) != 1 || r.Recoveries() != 1 {
		t.Errorf("there are %d copies after %d recoveries", len(r.Copies()), r.Recoveries())
	}
}

func TestNoCopyIsMadeOfAFileThatHasChanged(t *testing.T) {
	p := newPair(t, 0)
	r := p.load("llama", 1)
	spec, other := synth.Tiny("llama"), filepath.Join(t.TempDir(), "other.gguf")
	spec.Seed = 2
	check(t, spec.WriteFile(other))
	content, err := os.ReadFile(other)
	check(t, err)
	check(t, os.WriteFile(r.Model.Path, content, 0o600))
	if err := r.addCopy(t.Context()); !errors.Is(err, graph.ErrSourceChanged) || len(r.Copies()) != 1 {
		t.Errorf("got %v, and %d copies", err, len(r.Copies()))
	}
	ask(t, r, []int32{50})
}
