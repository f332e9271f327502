package api_test

import (
	"context"
	"fmt"
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/internal/api"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/runner"
	"github.com/weft/weft/internal/worker"
	"github.com/weft/weft/split"
)

// workerPair is two workers that each hold a model, by name.
type workerPair struct {
	config  api.Config
	gates   map[string]*gate
	workers map[string]*worker.Worker
}

// newWorkerPair has the settings of a server with two slots and two places in its queue.
func newWorkerPair(t *testing.T) workerPair {
	if runtime.NumCPU() < 2 {
		t.Skip("a copy needs a core of its own")
	}
	w, cfg := workerPair{gates: map[string]*gate{}, workers: map[string]*worker.Worker{}}, cluster.Config{Parallel: split.Layers, Timeout: patience}
	for _, name := range []string{"w0", "w1"} {
		g := new(gate)
		g.open()
		open := func() (devices.Device, error) {
			d, err := cpu.New(cpu.Options{Threads: 1})
			return gatedDevice{d, g}, err
		}
		started, err := worker.Start(context.Background(), worker.Config{Name: name, Listen: "127.0.0.1:0", Private: true, Devices: []worker.Opener{open}, LeaseTimeout: patience})
		must(t, err)
		t.Cleanup(func() { _ = started.Close() })
		w.gates[name], w.workers[name], cfg.Join = g, started, append(cfg.Join, started.Address().String())
	}
	c, err := cluster.Join(t.Context(), cfg)
	must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	w.config = api.Config{Cluster: c, Queue: 2, Loading: runner.Options{Limits: nn.Limits{Sequences: 2}}}
	return w
}

// crowdOut holds up the first copy, which must be loaded, until a second has been added. It
// returns the two workers' names, with their gates open.
func (w workerPair) crowdOut(t *testing.T, r *rig) (first, second string) {
	first = r.model(0, "parts.0.worker").Str
	w.gates[first].passes.Store(0)
	var streams []*eventStream
	for range 4 {
		streams = append(streams, r.stream(textPath, greedy(4, streamed)))
	}
	eventually(t, "there is a second copy", func() bool { return r.model(0, "copies.#").Int() == 2 })
	eventually(t, "it has answered those that waited", func() bool { return r.model(0, "waiting").Int() == 0 })
	w.gates[first].open()
	for _, s := range streams {
		if s.rest(""); !s.done {
			t.Fatal("a stream broke")
		}
	}
	return first, r.model(0, "parts.1.worker").Str
}

func (w workerPair) hold(passes int64) {
	for _, g := range w.gates {
		g.passes.Store(passes)
	}
}

func TestWaitingClientsGetACopyWithItsOwnSlotsBehindOneQueue(t *testing.T) {
	w := newWorkerPair(t)
	r := newRig(t, setup{Config: w.config})
	want := r.ok(textPath, greedy(12)).Get("choices.0.text").Str
	if first, second := w.crowdOut(t, r); first == second || r.model(0, "parts.#.copy").Raw != "[0,1]" {
		t.Fatalf("the parts are %s", r.model(0, "parts"))
	}
	w.hold(0)
	var streams []*eventStream
	for range 6 {
		streams = append(streams, r.stream(textPath, greedy(12, streamed)))
	}
	if got := r.call(textPath, greedy(12)); got.status != http.StatusTooManyRequests {
		t.Errorf("past four slots and a queue of two, got %d", got.status)
	}
	eventually(t, "both copies are full", func() bool {
		return r.model(0, `[active,waiting,copies.#.active]`).Raw == "[4,2,[2,2]]"
	})
	metrics, bytes := r.ok("/metrics", "").text, int64(0)
	for _, field := range r.model(0, `parts.#.[weight_bytes,state_bytes]|@flatten`).Array() {
		bytes += field.Int()
	}
	_, rest, _ := strings.Cut(metrics, `weft_serve_model_bytes{model="chat"} `)
	held, _ := strconv.ParseFloat(strings.Fields(rest)[0], 64)
	if !strings.Contains(metrics, `weft_serve_model_copies{model="chat"} 2`) || !strings.Contains(metrics, `weft_serve_sequences_running{model="chat"} 4`) || int64(held) < bytes {
		t.Errorf("with %d bytes of weights and state, the metrics are\n%s", bytes, metrics)
	}
	w.hold(1 << 60)
	for _, s := range streams {
		if got := s.rest("choices.0.text"); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestTheStreamsOfACopyThatEndsGoOnWithTheSameTokensAndGrammar(t *testing.T) {
	body := func(seed int) string {
		return fmt.Sprintf(`{"messages":[{"role":"user","content":"hi"}],"seed":%d,"temperature":1,"frequency_penalty":0.5,"max_tokens":60,%s,
			"response_format":{"type":"json_schema","json_schema":{"name":"n","schema":{"type":"array","minItems":12,"maxItems":12,"items":{"enum":[1,22,true]}}}}}`, seed, streamed)
	}
	const content = "choices.0.delta.content"
	for name, end := range map[string]func(*worker.Worker){
		"lost":    func(w *worker.Worker) { _ = w.Close() },
		"leaving": func(w *worker.Worker) { w.Drain(t.Context()) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorkerPair(t)
			r := newRig(t, setup{Config: w.config})
			var want []string
			for seed := range 4 {
				want = append(want, r.stream(chatPath, body(seed)).rest(content))
			}
			first, second := w.crowdOut(t, r)
			w.hold(0)
			var streams []*eventStream
			for seed := range 4 {
				streams = append(streams, r.stream(chatPath, body(seed)))
			}
			before := r.model(0, "generated_tokens").Int()
			w.gates[first].passes.Store(6)
			eventually(t, "the first copy is amid its answers", func() bool { return r.model(0, "generated_tokens").Int() >= before+4 })
			end(w.workers[first])
			w.gates[second].open()
			for i, s := range streams {
				if got := s.rest(content); got != want[i] || !s.done {
					t.Errorf("got %q, want %q", got, want[i])
				}
			}
			if got, want := r.model(0, `[state,recoveries,parts.#.worker]`).Raw, `["ready",1,["`+second+`"]]`; got != want {
				t.Errorf("the model is %s, want %s", got, want)
			}
		})
	}
}

func TestAKeyThatFillsEveryCopyDoesNotKeepAnotherWaiting(t *testing.T) {
	w := newWorkerPair(t)
	alice, bob, _ := usersRig(t, w.config)
	alice.ok(textPath, greedy(1))
	w.crowdOut(t, alice)
	w.hold(0)
	var streams []*eventStream
	for range 6 {
		streams = append(streams, alice.stream(textPath, greedy(100, streamed, `"ignore_eos":true`)))
	}
	short := bob.stream(textPath, greedy(4, streamed)) // within his share of a full queue
	w.hold(20)
	if short.rest(""); !short.done {
		t.Error("Bob's stream broke")
	}
	w.hold(1 << 60)
	for _, s := range streams {
		if s.rest(""); !s.done {
			t.Error("one of Alice's streams broke")
		}
	}
}
