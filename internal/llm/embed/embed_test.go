package embed

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/arch"
	"github.com/weft/weft/internal/llm/model"
	"github.com/weft/weft/internal/llm/synth"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// watched counts runs, and lets a test act before each.
type watched struct {
	Program
	runs   int
	before func(run int) error
}

func (w *watched) Run(ctx context.Context, inputs map[string]graph.Data) ([]graph.Data, error) {
	if w.runs++; w.before != nil {
		if err := w.before(w.runs); err != nil {
			return nil, err
		}
	}
	return w.Program.Run(ctx, inputs)
}

func load(t *testing.T, pooling model.Pooling) (*Embedder, *watched) {
	t.Helper()
	spec, path := synth.Tiny("bert"), filepath.Join(t.TempDir(), "m.gguf")
	spec.Pooling = pooling
	check(t, spec.WriteFile(path))
	m, err := model.Open(path, model.Options{})
	check(t, err)
	defer m.Close()
	network, err := arch.Build(m, arch.Limits{})
	check(t, err)
	device, err := cpu.New(cpu.Options{Threads: 1})
	check(t, err)
	t.Cleanup(func() { device.Close() })
	loaded, err := devices.Load(device, network.Graph)
	check(t, err)
	t.Cleanup(loaded.Free)
	program := &watched{Program: loaded}
	e, err := New(program, network)
	check(t, err)
	return e, program
}

func textsOf(lengths ...int) (texts [][]int32) {
	for i, length := range lengths {
		text := make([]int32, length)
		for j := range text {
			text[j] = int32((i*37 + j*j*11 + j) % 512)
		}
		texts = append(texts, text)
	}
	return texts
}

func TestAVectorDoesNotDependOnItsBatchOrOnOtherCallers(t *testing.T) {
	// One run is full of rows, one of texts that waste most of a page, and one has a single text.
	texts := textsOf(slices.Concat([]int{1, 64, 65, 382}, slices.Repeat([]int{65}, 7), slices.Repeat([]int{2}, 25), []int{512})...)
	for _, pooling := range []model.Pooling{model.MeanPooling, model.FirstPooling} {
		e, program := load(t, pooling)
		together, err := e.Embed(t.Context(), texts)
		check(t, err)
		if len(together) != len(texts) || program.runs != 3 || slices.Equal(together[4], together[5]) {
			t.Fatalf("%d texts gave %d vectors in %d runs, or two equal ones", len(texts), len(together), program.runs)
		}
		var callers sync.WaitGroup
		for i := range texts {
			callers.Go(func() {
				if alone, err := e.Embed(t.Context(), texts[i:i+1]); err != nil || !slices.Equal(alone[0], together[i]) {
					t.Errorf("pooling %d: text %d has another vector alone (%v)", pooling, i, err)
				}
			})
		}
		callers.Wait()
	}
}

func TestLostStateCostsARetryButNotForEver(t *testing.T) {
	e, program := load(t, model.MeanPooling)
	texts := textsOf(300, 300)
	want, err := e.Embed(t.Context(), texts)
	check(t, err)
	program.before = func(run int) error {
		if run == 4 || run > 5 {
			return graph.ErrStateLost
		}
		return nil
	}
	if got, err := e.Embed(t.Context(), texts); err != nil || !slices.EqualFunc(got, want, slices.Equal) {
		t.Errorf("the vectors differ after a loss (%v)", err)
	}
	if _, err := e.Embed(t.Context(), texts); !errors.Is(err, graph.ErrStateLost) {
		t.Errorf("got the error %v from endless losses", err)
	}
}

func TestACallerThatWaitsForItsTurnCanGiveUp(t *testing.T) {
	e, program := load(t, model.MeanPooling)
	program.before = func(int) error {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if _, err := e.Embed(ctx, textsOf(3)); !errors.Is(err, context.Canceled) {
			t.Errorf("got the error %v", err)
		}
		return nil
	}
	_, err := e.Embed(t.Context(), textsOf(3))
	check(t, err)
}

func TestABadTextIsRefusedBeforeAnyWork(t *testing.T) {
	e, program := load(t, model.MeanPooling)
	for cause, text := range map[string][]int32{"has 0 tokens": nil, "has 513 tokens": make([]int32, 513), "token -1": {-1}, "token 512": {512}} {
		_, err := e.Embed(t.Context(), append(textsOf(512), text))
		if !errors.Is(err, ErrBadText) || !strings.Contains(err.Error(), "text 1") || !strings.Contains(err.Error(), cause) || program.runs != 0 {
			t.Errorf("got the error %v after %d runs, want one that says %q", err, program.runs, cause)
		}
	}
	if _, err := New(program, &arch.Network{}); err == nil {
		t.Error("a network that predicts text was accepted")
	}
}
